"""Run the paper's experiments, draw them, and judge its claims. --help lists the flags.

python experiments/paper.py --scale=cpu
"""

from canonrep_jax import cli

if __name__ == "__main__":
    raise SystemExit(cli.run("paper"))
