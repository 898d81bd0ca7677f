"""The paper's tables and Figures 1 to 3, with no training. --help lists the flags.

python experiments/theory.py --p=113 --format=csv
"""

from canonrep_jax import cli

if __name__ == "__main__":
    raise SystemExit(cli.run("theory"))
