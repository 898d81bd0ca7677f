"""Print how a run or a sweep stands, and draw its plots anew. --help lists the flags.

python experiments/report.py runs/grid
"""

from canonrep_jax import cli

if __name__ == "__main__":
    raise SystemExit(cli.run("report"))
