"""Lay the curves of run folders over each other, and tabulate them. --help lists the flags.

python experiments/compare.py results/main results/control
"""

from canonrep_jax import cli

if __name__ == "__main__":
    raise SystemExit(cli.run("compare"))
