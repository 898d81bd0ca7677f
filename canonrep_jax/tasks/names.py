"""This module is now part of `tasks.task`."""

from canonrep_jax.tasks.task import SYNONYMS, group_name, is_formula, task_name, title

__all__ = ["SYNONYMS", "group_name", "is_formula", "task_name", "title"]
