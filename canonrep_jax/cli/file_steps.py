from canonrep_jax.results.file_series import by_step as by_step
