"""This module is now part of `tasks.mask`."""

from canonrep_jax.tasks.mask import PairsOfTask as PairsOfTask
