"""Train networks on Boolean functions, and draw the prediction over the measurement. --help lists the flags.

python experiments/train_boolean.py --experiment=gotu
"""

from canonrep_jax import cli

if __name__ == "__main__":
    raise SystemExit(cli.run("train_boolean"))
