"""Rank weight decay, rival methods and the canonical penalty, on equal terms. --help lists the flags.

python experiments/speedrun.py
"""

from canonrep_jax import cli

if __name__ == "__main__":
    raise SystemExit(cli.run("speedrun"))
