"""Each setting, declared once, and what follows from the declarations. Nothing here imports JAX."""
