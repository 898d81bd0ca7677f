"""Words for a result, or for what sets several apart, taken from the stored settings."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from pandas.api.typing import NAType

from canonrep_jax.config import OPTIONS, Config, names_of_kind
from canonrep_jax.groups.irreps import Irreps
from canonrep_jax.loading import Result
from canonrep_jax.spec import task_of, title

HEADLINE = ("task", "frac", "lam", "weight_decay")
TEMPLATES = {"task": "{}", "p": "p = {}", "frac": "fraction {}", "lam": "λ = {}", "weight_decay": "weight decay {}"}


def _facts(result: Result) -> dict[str, Any]:
    settings = vars(Config()) | result.settings  # a setting newer than the folder had its default
    facts = {name: settings.get(name) for name in (*HEADLINE, *names_of_kind("identity", "model"))}
    facts["task"] = title(settings["task"], facts.pop("p"), settings["table"] and settings["table"]["file"])
    if "optimizer" in result.custom:  # which may ignore it
        facts["weight_decay"] = None
    return facts | {name: piece for name, piece in result.custom.items() if name != "metrics"}


def show(value: Any) -> str:
    if value is None or (isinstance(value, float | NAType) and pd.isna(value)):
        return "auto"
    return f"{value:g}" if isinstance(value, float) else str(value)


def label(facts: Mapping[Any, Any], name: str) -> str:
    """A setting's value. The task of a user's own table goes by the file's name."""
    return facts["table"] if name == "task" and isinstance(facts.get("table"), str) else show(facts.get(name))


def phrase(facts: Mapping[Any, Any], names: Sequence[str]) -> str:
    """A switch that is on goes by its name alone."""
    shown = {name: label(facts, name) for name in names}
    return ", ".join(
        name if text == "True" else TEMPLATES.get(name, name + " {}").format(text)
        for name, text in shown.items()
        if text != "auto"
    )


def describe(results: Sequence[Result]) -> tuple[str, list[str]]:
    """A title of what the results share, and for each a label of how it differs from the others."""
    facts = [_facts(result) for result in results]
    names = list(dict.fromkeys(name for one in facts for name in one))
    differing = [name for name in names if any(one.get(name) != facts[0].get(name) for one in facts)]
    if "task" in differing:  # V* follows from it
        differing = [name for name in differing if name != "modes"]
    options = [name for name in OPTIONS if facts[0][name]]
    shared = [name for name in (*HEADLINE, *options, *results[0].custom) if name not in differing]
    labels = [phrase(one, differing) for one in facts]
    if len(set(labels)) < len(labels):
        labels = [f"{text} ({r.path.name})" if text else r.path.name for text, r in zip(labels, results, strict=True)]
    return phrase(facts[0], shared), labels


def irreps_of(result: Result) -> Irreps:
    return task_of(Config(**result.settings).spec).irreps


def mode_list(irreps: Irreps, modes: Sequence[int]) -> str:
    return ", ".join(str(k) if irreps.cyclic else f"{k} ({irreps.names[k]})" for k in modes)


def grokked(summary: Mapping[str, Any]) -> str:
    """How many seeds grokked, and how many diverged."""
    count = {name: sum(step is not None for step in summary[name]) for name in ("grok_step", "diverged_step")}
    text = f"{count['grok_step']} of {len(summary['seeds'])} seeds grokked"
    return text + (f", {count['diverged_step']} diverged" if count["diverged_step"] else "")
