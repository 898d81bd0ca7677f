"""Train several seeds of a transformer on modular arithmetic. --help lists the flags.

python experiments/grok.py --task=div --frac=0.1
"""

from canonrep_jax import cli

if __name__ == "__main__":
    raise SystemExit(cli.run("grok"))
