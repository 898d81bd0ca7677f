"""Measure the logits of a model that was trained elsewhere. --help lists the flags.

python experiments/analyze.py --logits=logits.npy --task=add --p=113
"""

from canonrep_jax import cli

if __name__ == "__main__":
    raise SystemExit(cli.run("analyze"))
