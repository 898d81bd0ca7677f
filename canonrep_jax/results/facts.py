"""Settings as tables and titles show them."""

from collections.abc import Mapping, Sequence
from typing import Any

from canonrep_jax.settings import hyper
from canonrep_jax.settings.config import DEFAULTS, OPTIONS, named_setting
from canonrep_jax.settings.origin import Origin
from canonrep_jax.settings.task_settings import FILES
from canonrep_jax.tasks.spec import FOUND

IN_TITLES = ("task", "length", "frac", "samples", "lam", "weight_decay")
DEPARTURES: tuple[str, ...] = ("answers", "architecture", "positions", "activation", "normalization", "loss")
DEPARTURES += ("split", "train_mask", "label_noise", "lam_from", "lam_until", "cosine_steps")
DEPARTURES += ("embed_init", "optimizer", "hidden_rate", "init_scale", "max_norm_of")


def _name(value: Any) -> str:
    return f"{value.name}@{value.step}" if isinstance(value, Origin) else str(value)


def _path(value: Any) -> str:
    return str(value) if isinstance(value, Origin) else value.file


def _path_and_digest(value: Any) -> str:
    return f"{_path(value)} ({value.identity})"


def as_facts(settings: Mapping[str, Any], labels: Mapping[str, str] | None = None) -> dict[str, Any]:
    """A table, data and a mask go by their files' names, and a trunk by its folder's, or else by these `labels`."""
    return hyper.as_columns(settings) | dict(labels or told_apart([settings])[0])


def told_apart(all_settings: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """For each run, a label for each of its files and for its trunk.

    They go by their names. If two different ones share a name, they go by their paths, and if need be with a digest.
    """
    labels: list[dict[str, str]] = [{} for _ in all_settings]
    for name in (*FILES, "init_from"):
        values = {i: named_setting(name, each[name]) for i, each in enumerate(all_settings) if each.get(name)}
        for spell in (_name, _path, _path_and_digest):
            if len({spell(x) for x in values.values()}) == len({(spell(x), x.identity) for x in values.values()}):
                break
        for i, value in values.items():
            labels[i][name] = spell(value)
    return labels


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
