"""Words for a result: what it is, how it stands, and what sets it apart from others."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import pandas as pd
from pandas.api.typing import NAType

from canonrep_jax.canonical.seed_task import seed_tasks
from canonrep_jax.config import hyper
from canonrep_jax.config.condition import PIECES
from canonrep_jax.config.method_settings import MOMENTUM, OPTIMIZERS
from canonrep_jax.config.resolve import Config
from canonrep_jax.config.settings import SETTINGS
from canonrep_jax.errors import CanonrepError
from canonrep_jax.folders import manifest
from canonrep_jax.folders.manifest import findings_in
from canonrep_jax.folders.migrations import same_fingerprint
from canonrep_jax.results.kinds import CLASSIFICATION, IN_TITLES, Kind, Run, additions, kind_of, told_apart
from canonrep_jax.tasks.irreps import Irreps
from canonrep_jax.tasks.spec import FOUND

Facts = Mapping[str, Any]

REPLACERS = ("model", "penalty", "optimizer", "architecture", "backend")  # which decide what other settings a run has


def varying(facts: Sequence[Facts]) -> list[str]:
    names = dict.fromkeys(name for one in facts for name in one)
    return [name for name in names if any(one.get(name) != facts[0].get(name) for one in facts)]


def _is_only_lacking(name: str, facts: Sequence[Facts]) -> bool:
    """Whether the runs that have this setting agree on it, and in the others something else does its job."""
    if name not in SETTINGS or name in ("frac", "optimizer") or SETTINGS[name].none_is_off:
        return False
    having = [one for one in facts if one.get(name) is not None]
    if name == "momentum" and all(one[name] == MOMENTUM.get(one["optimizer"]) for one in having):
        return True
    return len({str(one[name]) for one in having}) == 1


def _is_automatic(name: str, facts: Sequence[Facts]) -> bool:
    automatic = SETTINGS[name].auto
    assert automatic
    return all(one[name] is None or one[name] == automatic(SimpleNamespace(**one)) for one in facts)


def differing(facts: Sequence[Facts]) -> list[str]:
    """The names of the facts that a legend has to give."""
    names = varying(facts)
    following = set()
    if "task" in names:  # V* follows from it
        following |= {"modes", "structure"}
    if "length" in names:  # and so may how many inputs are measured
        following.add("eval_samples")
    if "embed_std" in names and _is_automatic("embed_std", facts):
        following.add("embed_std")
    if set(REPLACERS) & set(names):
        following |= {name for name in names if _is_only_lacking(name, facts)}
    names = [name for name in names if name not in following]
    if 0 < sum(one.get("structure") == FOUND for one in facts) < len(facts):  # only it says where the modes are from
        names = [*(name for name in names if name not in ("modes", "structure")), "structure"]
    return names


def _last_start(run: Run) -> Mapping[str, Any]:
    with suppress(CanonrepError):  # its folder may be gone
        return manifest.read(run.path)["starts"][-1]
    return {}


def _is_edited(piece: str, runs: Sequence[Run], facts: Sequence[Facts]) -> bool:
    """A fingerprint depends on shapes, libraries and some constants, so only runs alike in those are compared."""
    first: dict[str, Any] = {}
    for run, one in zip(runs, facts, strict=True):
        start = _last_start(run) if piece in run.custom else {}
        if isinstance(own := start.get("fingerprints", {}).get(piece), dict):
            alike = {name: x for name, x in one.items() if name not in ("lam", "seed", "num_seeds")}
            if not same_fingerprint(first.setdefault(str([alike, start["versions"]]), own), own):
                return True
    return False


def edited_pieces(runs: Sequence[Run], facts: Sequence[Facts]) -> list[str]:
    """The user's pieces that compute different things under one name, as any two ready-made optimizers do."""
    if _is_edited("model", runs, facts):  # the others' fingerprints change with its weights
        return ["model"]
    return [piece for piece in ("penalty", "optimizer") if _is_edited(piece, runs, facts)]


TEMPLATES = {"task": "{}", "p": "p = {}", "frac": "fraction {}", "lam": "λ = {}", "weight_decay": "weight decay {}"}
TEMPLATES |= {"group": "in {}", "init_from": "fork of {}", "embed_init": "{} start", "max_norm_of": "per {}"}
TEMPLATES |= {"samples": "{} samples", "answers": "{} answers"}
OFF_AT_NONE = [name for name, declared in SETTINGS.items() if declared.none_is_off]
SCHEDULE = ("steps", "stop_early", "stop_loss", "grok_acc", "eval_every")  # named only where nothing else differs
OWN, BUILT_IN = "own", "built-in"  # in the place of a piece's name
READY_MADE = re.compile(
    r"optax\..*:GradientTransformation\w*"
)  # an optimizer's class, which is all that it is known by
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


def piece_name(import_path: str) -> str:
    """A piece as its author would call it.

    >>> [piece_name(x) for x in ("idea:MLP", "__main__:make.<locals>.soap", "optax._src.alias:sgd", "__main__:lion")]
    ['idea:MLP', 'soap', 'optax:sgd', 'lion (own)']
    """
    if READY_MADE.fullmatch(import_path):
        return OWN
    name = re.sub(r"^__main__:|\._[\w.]+(?=:)|[\w.]+<locals>\.", "", import_path)
    return f"{name} ({OWN})" if name != import_path and name in OPTIMIZERS else name


def label(facts: Mapping[Any, Any], name: str) -> str:
    """A setting's value. The task of a user's own table or data goes by the file's name."""
    files = [facts[each] for each in ("table", "data") if isinstance(facts.get(each), str)]
    if name == "task" and files:
        return files[0]
    if name in PIECES and isinstance(facts.get(name), str):
        return piece_name(facts[name])
    if name in ("model", "penalty"):
        return "none" if name == "penalty" and facts.get("lam") == 0 else BUILT_IN
    text, can_be_off = show(facts.get(name)), name.startswith(hyper.PREFIX) or name in OFF_AT_NONE
    return "none" if text == "auto" and can_be_off else text


def _words(facts: Mapping[Any, Any], name: str) -> str:
    """A switch that is on goes by its name alone."""
    text = label(facts, name)
    if text == "True":
        return name
    if name in PIECES and text in (OWN, BUILT_IN):
        return f"{text} {name}"
    return TEMPLATES.get(name, name.removeprefix(hyper.PREFIX) + " {}").format(text)


def phrase(facts: Mapping[Any, Any], names: Sequence[str]) -> str:
    """Those of the settings that have a value."""
    return ", ".join(_words(facts, name) for name in names if show(facts.get(name)) != "auto")


def _lacking(name: str) -> str:
    is_automatic = name in SETTINGS and name not in OFF_AT_NONE
    return f"{name} auto" if is_automatic else f"no {name.removeprefix(hyper.PREFIX)}"


def contrast(facts: Mapping[Any, Any], names: Sequence[str]) -> str:
    """As `phrase`, for settings in which a run differs from others. Lacking one may be just what sets it apart."""
    named = [name for name in names if show(facts.get(name)) != "auto" or label(facts, name) == BUILT_IN]
    if named:
        return ", ".join(_words(facts, name) for name in named)
    return ", ".join(map(_lacking, names))


def _with_places(labels: Sequence[str], runs: Sequence[Run]) -> list[str]:
    """Each label with its folder's name, or with its whole path if names repeat."""
    places = [run.path.name for run in runs]
    if len(set(places)) < len(places):
        places = [str(run.path) for run in runs]
    return [f"{text} ({place})" if text else place for text, place in zip(labels, places, strict=True)]


def describe(runs: Sequence[Run]) -> tuple[str, list[str]]:
    """A title of what the runs share, and for each a label of how it differs from the others."""
    files = told_apart([run.settings for run in runs])
    facts = [kind_of(x.settings).facts(x.settings, x.custom, own) for x, own in zip(runs, files, strict=True)]
    edited = edited_pieces(runs, facts) if runs[1:] else []
    names = list(dict.fromkeys([*differing(facts), *edited]))
    labels = [contrast(one, names) for one in facts]
    if not edited and len(set(labels)) < len(labels):
        schedules = [one | {x: run.settings.get(x) for x in SCHEDULE} for one, run in zip(facts, runs, strict=True)]
        names += [name for name in varying(schedules) if name in SCHEDULE and name not in names]
        labels = [contrast(one, names) for one in schedules]
    if edited or len(set(labels)) < len(labels):
        labels = _with_places(labels, runs)

    unshared = {*varying(facts), *edited}
    if any("optimizer" in run.custom for run in runs):  # which may ignore it
        unshared.add("weight_decay")
    titled = dict.fromkeys([*IN_TITLES, *additions(facts[0]), "init_from", *runs[0].custom])
    return phrase(facts[0], [name for name in titled if name not in unshared and name != "metrics"]), labels


def irreps_of(result: Run, index: int = 0) -> Irreps:
    """Those of the seed at that index, if each has found its own."""
    findings = findings_in(manifest.read(result.path))
    return seed_tasks(Config(**result.settings).resolved, findings)[index].task.irreps


def modes_by_seed(result: Run) -> list[Sequence[int]]:
    return result.summary.get("found_modes") or [result.settings["modes"] or ()] * len(result.summary["seeds"])


def has_modes(result: Run) -> bool:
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


def seed_line(result: Run, i: int) -> str:
    summary = result.summary
    events = kind_of(result.settings).seed_events(result, i)
    if (diverged := summary["diverged_step"][i]) is not None:
        events.append(f"diverged by step {diverged}")
    if "found_group" in summary and not summary["found_group"][i]:
        events.insert(0, "found no group and had no penalty")
    return f"  seed {summary['seeds'][i]}: {', '.join(events)}"


def standing(result: Run, most_seeds: int | None = None) -> str:
    summary = result.summary
    ending = ENDINGS.get(summary["stop_reason"], "it is still training, or was killed")
    if summary["stop_reason"] == "grokked" and all(step is None for step in summary["diverged_step"]):
        ending = "every seed has grokked"
    verb = "Stopped" if summary["stop_reason"] in ENDINGS else "Saved"
    head = f"{verb} at step {summary['steps_done']}, after {summary['wall_seconds']:.0f} s: {ending}."
    seeds = range(len(summary["seeds"]))
    lines = [head, *(seed_line(result, i) for i in seeds[:most_seeds])]
    if most_seeds and seeds[most_seeds:]:
        lines.append(f"  and {len(seeds) - most_seeds} more seeds")
    at_once = summary["stop_reason"] == "grokked" and result.metrics.step.nunique() == 1
    if at_once and result.settings["init_from"]:
        lines.append("The trunk had grokked already; --nostop_early trains on.")
    return "\n".join(lines)
