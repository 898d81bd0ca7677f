"""Time the training step against PyTorch, on this device. --help lists the flags.

python experiments/benchmark.py --json
"""

from canonrep_jax import cli

if __name__ == "__main__":
    raise SystemExit(cli.run("benchmark"))
