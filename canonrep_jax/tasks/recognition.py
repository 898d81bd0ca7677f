"""This module is now part of `tasks.hidden_group`."""

from canonrep_jax.tasks.hidden_group import HOW_TO_GIVE, describe, is_reordered, name_of, other_group

__all__ = ["HOW_TO_GIVE", "describe", "is_reordered", "name_of", "other_group"]
