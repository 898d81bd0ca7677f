from canonrep_jax.cli.grok import start_jax as start_jax
