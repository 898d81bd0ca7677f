"""Settings as tables and titles show them."""

from collections.abc import Mapping
from typing import Any

from canonrep_jax.settings import hyper
from canonrep_jax.settings.config import DEFAULTS, OPTIONS, named_setting
from canonrep_jax.settings.task_settings import FILES
from canonrep_jax.tasks.spec import FOUND

IN_TITLES = ("task", "length", "frac", "samples", "lam", "weight_decay")
DEPARTURES: tuple[str, ...] = ("answers", "architecture", "positions", "activation", "normalization", "loss")
DEPARTURES += ("split", "train_mask", "label_noise", "lam_from", "lam_until", "cosine_steps")
DEPARTURES += ("embed_init", "optimizer", "hidden_rate", "init_scale", "max_norm_of")


def as_facts(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A table, data and a mask go by their files' names, and a trunk by its folder's."""
    facts = hyper.as_columns(settings)
    for name in (name for name in (*FILES, "init_from") if facts.get(name) is not None):
        value = named_setting(name, facts[name])
        facts[name] = f"{value.name}@{value.step}" if name == "init_from" else str(value)
    return facts


def as_cell(value: Any) -> Any:
    """A set has spaces, since a spreadsheet would read 1,17 as a number."""
    return (" ".join(map(str, value)) or "none") if isinstance(value, list | tuple) else value


def has_positions(settings: Mapping[str, Any]) -> bool:
    """Whether the run measures its accuracy at more than one position."""
    if data := settings.get("data"):
        return named_setting("data", data).answers > 1
    return settings.get("answers") == "all" or bool(settings.get("test_lengths"))


def additions(facts: Mapping[str, Any]) -> list[str]:
    """The settings that a title mentions only where they depart from the paper."""
    departing = [name for name in (*OPTIONS, *DEPARTURES) if facts.get(name) not in (DEFAULTS[name], None)]
    departing += ["structure"] * (facts.get("structure") == FOUND)
    return departing + [name for name in facts if name.startswith(hyper.PREFIX)]
