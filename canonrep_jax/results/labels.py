"""Words for a result: what it is, how it stands, and what sets it apart from others."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from pandas.api.typing import NAType

from canonrep_jax.results.facts import IN_TITLES, additions
from canonrep_jax.results.kinds import CLASSIFICATION, Kind, kind_of
from canonrep_jax.results.loading import Result
from canonrep_jax.results.searches import findings_in
from canonrep_jax.runs import manifest
from canonrep_jax.settings import hyper
from canonrep_jax.settings.config import DEFAULTS, SETTINGS, Config
from canonrep_jax.settings.method_settings import MOMENTUM
from canonrep_jax.settings.seed_task import seed_tasks
from canonrep_jax.settings.situations import OWN_OPTIMIZER
from canonrep_jax.tasks.groups.irreps import Irreps
from canonrep_jax.tasks.spec import FOUND

TEMPLATES = {"task": "{}", "p": "p = {}", "frac": "fraction {}", "lam": "λ = {}", "weight_decay": "weight decay {}"}
TEMPLATES |= {"group": "in {}", "init_from": "fork of {}", "embed_init": "{} start", "max_norm_of": "per {}"}
TEMPLATES |= {"samples": "{} samples", "answers": "{} answers"}
OFF_AT_NONE = [name for name, declared in SETTINGS.items() if declared.none_is_off]
ENDINGS = {
    "grokked": "every seed that did not diverge has grokked",
    "solved": "every seed that did not diverge has reached the goal",
    "steps": "the step limit is reached",
    "diverged": "every seed has diverged",
    "stopped": "your callback has stopped it",
    "interrupted": "it was interrupted",
}


def show(value: Any) -> str:
    if value is None or (isinstance(value, float | NAType) and pd.isna(value)):
        return "auto"
    return f"{value:g}" if isinstance(value, float) else str(value)


def label(facts: Mapping[Any, Any], name: str) -> str:
    """A setting's value. The task of a user's own table or data goes by the file's name."""
    files = [facts[each] for each in ("table", "data") if isinstance(facts.get(each), str)]
    if name == "task" and files:
        return files[0]
    text, can_be_off = show(facts.get(name)), name.startswith(hyper.PREFIX) or name in OFF_AT_NONE
    return "none" if text == "auto" and can_be_off else text


def phrase(facts: Mapping[Any, Any], names: Sequence[str]) -> str:
    """A switch that is on goes by its name alone."""
    shown = {name: label(facts, name) for name in names}
    return ", ".join(
        name if text == "True" else TEMPLATES.get(name, name.removeprefix(hyper.PREFIX) + " {}").format(text)
        for name, text in shown.items()
        if show(facts.get(name)) != "auto"
    )


def _follows_from_optimizer(name: str, facts: Sequence[Mapping[str, Any]]) -> bool:
    """Whether it is a constant of the built-in optimizers that each run either lacks or has left at its default."""
    if name == "optimizer" or name not in SETTINGS or OWN_OPTIMIZER not in SETTINGS[name].unused_with:
        return False
    defaults = [MOMENTUM.get(one["optimizer"]) if name == "momentum" else DEFAULTS[name] for one in facts]
    return all(one[name] in (None, default) for one, default in zip(facts, defaults, strict=True))


def describe(results: Sequence[Result]) -> tuple[str, list[str]]:
    """A title of what the results share, and for each a label of how it differs from the others."""
    facts = [kind_of(result.settings).facts(result.settings, result.custom) for result in results]
    names = list(dict.fromkeys(name for one in facts for name in one))
    differing = [name for name in names if any(one.get(name) != facts[0].get(name) for one in facts)]
    if "task" in differing:  # V* follows from it
        differing = [name for name in differing if name not in ("modes", "structure")]
    if "length" in differing:  # and so may how many inputs are measured
        differing = [name for name in differing if name != "eval_samples"]
    if "optimizer" in differing:  # and so does which constants a run has
        differing = [name for name in differing if not _follows_from_optimizer(name, facts)]
    if 0 < sum(one.get("structure") == FOUND for one in facts) < len(facts):  # only it says where the modes are from
        differing = [*(name for name in differing if name not in ("modes", "structure")), "structure"]
    shared = [
        name for name in (*IN_TITLES, *additions(facts[0]), "init_from", *results[0].custom) if name not in differing
    ]
    labels = [phrase(one, differing) for one in facts]
    if len(set(labels)) < len(labels):
        labels = [f"{text} ({r.path.name})" if text else r.path.name for text, r in zip(labels, results, strict=True)]
    return phrase(facts[0], shared), labels


def irreps_of(result: Result, index: int = 0) -> Irreps:
    """Those of the seed at that index, if each has found its own."""
    findings = findings_in(manifest.read(result.path))
    return seed_tasks(Config(**result.settings), findings)[index].task.irreps


def modes_by_seed(result: Result) -> list[Sequence[int]]:
    return result.summary.get("found_modes") or [result.settings["modes"] or ()] * len(result.summary["seeds"])


def has_modes(result: Result) -> bool:
    return any(modes_by_seed(result))


def mode_list(irreps: Irreps, modes: Sequence[int]) -> str:
    return ", ".join(str(k) if irreps.cyclic else f"{k} ({irreps.names[k]})" for k in modes)


def grokked(summary: Mapping[str, Any], kind: Kind = CLASSIFICATION) -> str:
    """How many seeds reached their goal, and how many diverged."""
    reached, diverged = (sum(step is not None for step in summary[name]) for name in (kind.goal_step, "diverged_step"))
    parts = [f"{reached} of {len(summary['seeds'])} seeds {kind.reached}"]
    if missing := summary.get("found_group", []).count(None):
        parts.append(f"{missing} found no group")
    if diverged:
        parts.append(f"{diverged} diverged")
    return ", ".join(parts)


def seed_line(result: Result, i: int) -> str:
    summary = result.summary
    events = kind_of(result.settings).seed_events(summary, i)
    if (diverged := summary["diverged_step"][i]) is not None:
        events.append(f"diverged by step {diverged}")
    if "found_group" in summary and not summary["found_group"][i]:
        events.insert(0, "found no group and had no penalty")
    return f"  seed {summary['seeds'][i]}: {', '.join(events)}"


def standing(result: Result) -> str:
    summary = result.summary
    ending = ENDINGS.get(summary["stop_reason"], "it is still training, or was killed")
    if summary["stop_reason"] == "grokked" and all(step is None for step in summary["diverged_step"]):
        ending = "every seed has grokked"
    verb = "Stopped" if summary["stop_reason"] in ENDINGS else "Saved"
    head = f"{verb} at step {summary['steps_done']}, after {summary['wall_seconds']:.0f} s: {ending}."
    lines = [head, *(seed_line(result, i) for i in range(len(summary["seeds"])))]
    at_once = summary["stop_reason"] == "grokked" and result.metrics.step.nunique() == 1
    if at_once and result.settings["init_from"]:
        lines.append("The trunk had grokked already; --nostop_early trains on.")
    return "\n".join(lines)
