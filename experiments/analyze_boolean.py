"""A Boolean function's spectrum, leap and minimum-degree interpolator, exactly. --help lists the flags.

python experiments/analyze_boolean.py --f="x0*x1" --unseen="x0=-1,x1=-1"
"""

from canonrep_jax import cli

if __name__ == "__main__":
    raise SystemExit(cli.run("analyze_boolean"))
