"""Words for a result, or for what sets several apart, taken from the stored settings."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from canonrep_jax.config import Config, names_of_kind
from canonrep_jax.loading import Result

HEADLINE = ("task", "frac", "lam", "weight_decay")
TEMPLATES = {"task": "{}", "p": "p = {}", "frac": "fraction {}", "lam": "λ = {}", "weight_decay": "weight decay {}"}


def _facts(result: Result) -> dict[str, Any]:
    settings = vars(Config()) | result.settings  # a setting newer than the folder had its default
    facts = {name: settings.get(name) for name in (*HEADLINE, *names_of_kind("identity", "model"))}
    facts["task"] = f"{settings['task']} mod {facts.pop('p')}"
    if "optimizer" in result.custom:  # which may ignore it
        facts["weight_decay"] = None
    return facts | {name: piece for name, piece in result.custom.items() if name != "metrics"}


def show(value: Any) -> str:
    if isinstance(value, float):
        return "auto" if math.isnan(value) else f"{value:g}"
    return "auto" if value is None else str(value)


def phrase(facts: Mapping[Any, Any], names: Sequence[str]) -> str:
    shown = {name: show(facts.get(name)) for name in names}
    return ", ".join(TEMPLATES.get(name, name + " {}").format(text) for name, text in shown.items() if text != "auto")


def describe(results: Sequence[Result]) -> tuple[str, list[str]]:
    """A title of what the results share, and for each a label of how it differs from the others."""
    facts = [_facts(result) for result in results]
    names = list(dict.fromkeys(name for one in facts for name in one))
    differing = [name for name in names if any(one.get(name) != facts[0].get(name) for one in facts)]
    if "task" in differing:  # V* follows from it
        differing = [name for name in differing if name != "modes"]
    shared = [name for name in (*HEADLINE, *results[0].custom) if name not in differing]
    labels = [phrase(one, differing) for one in facts]
    if len(set(labels)) < len(labels):
        labels = [
            f"{label} ({r.path.name})" if label else r.path.name for label, r in zip(labels, results, strict=True)
        ]
    return phrase(facts[0], shared), labels


def grokked(summary: Mapping[str, Any]) -> str:
    """How many seeds grokked, and how many diverged."""
    count = {name: sum(step is not None for step in summary[name]) for name in ("grok_step", "diverged_step")}
    text = f"{count['grok_step']} of {len(summary['seeds'])} seeds grokked"
    return text + (f", {count['diverged_step']} diverged" if count["diverged_step"] else "")
