"""`python -m canonrep_jax` is the `canonrep` command."""

from canonrep_jax import cli

if __name__ == "__main__":
    raise SystemExit(cli.main())
