"""Train every combination of grok.py's settings, here or on a cluster. --help lists the flags.

python experiments/sweep.py --task=add,div --frac=0.1,0.2,0.3 --lam=0,0.01,0.1 --out=runs/grid
"""

from canonrep_jax import cli

if __name__ == "__main__":
    raise SystemExit(cli.run("sweep"))
