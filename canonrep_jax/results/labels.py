"""Words for a run: its title, what sets it apart from others, and how it stands."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from pandas.api.typing import NAType

from canonrep_jax.canonical.seed_task import seed_tasks
from canonrep_jax.canonical.subsets import lengths_in
from canonrep_jax.config import hyper
from canonrep_jax.config.condition import PIECES
from canonrep_jax.config.method_settings import OPTIMIZERS
from canonrep_jax.config.resolve import Config
from canonrep_jax.config.settings import IDENTITY, SETTINGS
from canonrep_jax.errors import CanonrepError
from canonrep_jax.folders import manifest
from canonrep_jax.folders.migrations import same_fingerprint
from canonrep_jax.results import run_settings
from canonrep_jax.results.run_settings import BOOLEAN, CLASSIFICATION, Kind, Run, kind_of
from canonrep_jax.tasks.irreps import Irreps
from canonrep_jax.tasks.sampling import of_length
from canonrep_jax.tasks.spec import FOUND
from canonrep_jax.tasks.task import title

Facts = Mapping[Any, Any]  # a run's settings and the names of its own pieces, or its row in a sweep's summary

IN_TITLES = ("label", "task", "length", "frac", "samples", "lam", "weight_decay")
SCHEDULE = ("steps", "stop_early", "stop_loss", "grok_acc", "eval_every")  # named only where nothing else differs
MAX_LENGTH_LINES = 12
BLOB = 0.95  # an irrep with less of the variance in its own plane shows no shape; wide random embeddings give 0.9
OWN = "own"
BUILT_IN = "built-in"
TEMPLATES = {
    "label": "{}",
    "task": "{}",
    "p": "p = {}",
    "group": "in {}",
    "frac": "fraction {}",
    "samples": "{} samples",
    "answers": "{} answers",
    "min_length": "lengths from {}",
    "generators": "{} generators",
    "lam": "λ = {}",
    "weight_decay": "weight decay {}",
    "init_from": "fork of {}",
    "embed_init": "{} start",
    "max_norm_of": "per {}",
}
ENDINGS = {
    "grokked": "every seed that did not diverge has grokked",
    "solved": "every seed that did not diverge has reached the goal",
    "steps": "the step limit is reached",
    "diverged": "every seed has diverged",
    "stopped": "your callback has stopped it",
    "interrupted": "it was interrupted",
}


def piece_name(import_path: str) -> str:
    """Name a piece as its author would. A ready-made optimizer is known only by its class, and so has no name.

    >>> [piece_name(x) for x in ("idea:MLP", "__main__:make.<locals>.soap", "optax._src.alias:sgd", "__main__:lion")]
    ['idea:MLP', 'soap', 'optax:sgd', 'lion (own)']
    """
    if re.fullmatch(r"optax\..*:GradientTransformation\w*", import_path):
        return OWN
    name = re.sub(r"^__main__:|\._[\w.]+(?=:)|[\w.]+<locals>\.", "", import_path)
    return f"{name} ({OWN})" if name != import_path and name in OPTIMIZERS else name


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float | NAType) and pd.isna(value))


def label(facts: Facts, name: str) -> str:
    """Write a setting's value. The task of a user's own table or data goes by the file's name."""
    value = facts.get(name)
    files = [facts[each] for each in ("table", "data") if isinstance(facts.get(each), str)]
    if name == "task" and files:
        return files[0]
    if name in PIECES and isinstance(value, str):
        return piece_name(value)
    if name in ("model", "penalty"):
        return "none" if name == "penalty" and facts.get("lam") == 0 else BUILT_IN
    if name == "label":
        return "" if _is_missing(value) else str(value)
    if _is_missing(value):
        is_off = name.startswith(hyper.PREFIX) or (name in SETTINGS and SETTINGS[name].none_is_off)
        return "none" if is_off else "auto"
    if name in ("terms", "operations"):
        return str(run_settings.as_cell(value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _words(facts: Facts, name: str) -> str:
    """Write a setting with its value. A switch that is on goes by its name alone."""
    text = label(facts, name)
    if text == "True" and name != "label":
        return name
    if name in PIECES and text in (OWN, BUILT_IN):
        return f"{text} {name}"
    return TEMPLATES.get(name, name.removeprefix(hyper.PREFIX) + " {}").format(text)


def phrase(facts: Facts, names: Sequence[str]) -> str:
    """List the named settings that have a value."""
    return ", ".join(_words(facts, name) for name in names if not _is_missing(facts.get(name)))


def contrast(facts: Facts, names: Sequence[str]) -> str:
    """List the settings in which a run differs from others. If it has none of them, say that it lacks them."""
    present = [name for name in names if not _is_missing(facts.get(name)) or label(facts, name) == BUILT_IN]
    if present:
        return ", ".join(_words(facts, name) for name in present)
    words = []
    for name in names:
        is_automatic = name in SETTINGS and name != "label" and not SETTINGS[name].none_is_off
        words.append(f"{name} auto" if is_automatic else f"no {name.removeprefix(hyper.PREFIX)}")
    return ", ".join(words)


def _facts(run: Run, file_labels: Mapping[str, str]) -> dict[str, Any]:
    """Gather what a title or a label may mention."""
    if kind_of(run.settings) is BOOLEAN:
        facts = {**run.settings, **run.custom, "task": run.settings["f"]}
        return {name: value for name, value in facts.items() if name not in ("f", "steps")}
    shown = run_settings.as_facts(run.settings, file_labels)
    facts = {name: shown.get(name) for name in (*IN_TITLES, *IDENTITY, *run_settings.additions(shown))}
    facts["task"] = title(shown["task"], facts.pop("p"), shown["table"] or shown["data"], facts.pop("group"))
    return facts | {name: piece for name, piece in run.custom.items() if name != "metrics"}


def _is_edited(piece: str, runs: Sequence[Run], facts: Sequence[Facts]) -> bool:
    """Say whether a piece computes different things under one name, as any two ready-made optimizers do.

    A fingerprint depends on shapes, libraries and some constants, so only runs that are alike in those are compared.
    """
    first: dict[str, manifest.Fingerprint] = {}
    for run, one in zip(runs, facts, strict=True):
        if piece not in run.custom:
            continue
        try:
            start = manifest.read(run.path)["starts"][-1]
        except CanonrepError:  # its folder is gone
            continue
        fingerprint = start.get("fingerprints", {}).get(piece)
        if isinstance(fingerprint, dict):
            alike = {name: x for name, x in one.items() if name not in ("lam", "seed", "num_seeds")}
            if not same_fingerprint(first.setdefault(str([alike, start["versions"]]), fingerprint), fingerprint):
                return True
    return False


def _labels(runs: Sequence[Run], facts: Sequence[Facts], edited: Sequence[str]) -> list[str]:
    """Label runs by their settings. Where those are not enough, add their schedules, and then their folders."""
    names = run_settings.differing(facts)
    if len({one.get("structure") == FOUND for one in facts}) > 1:  # only it says where the modes are from
        names = [name for name in names if name not in ("modes", "structure")] + ["structure"]
    names = list(dict.fromkeys([*names, *edited]))
    labels = [contrast(one, names) for one in facts]
    if not edited and len(set(labels)) < len(runs):
        facts = [{**run.settings, **one} for run, one in zip(runs, facts, strict=True)]
        names += [name for name in SCHEDULE if name not in names and run_settings.count_distinct(facts, [name]) > 1]
        labels = [contrast(one, names) for one in facts]
    if not edited and len(set(labels)) == len(runs):
        return labels
    places = [run.path.name for run in runs]
    if len(set(places)) < len(runs):
        places = [str(run.path) for run in runs]
    return [f"{text} ({place})" if text else place for text, place in zip(labels, places, strict=True)]


def describe(runs: Sequence[Run]) -> tuple[str, list[str]]:
    """Return a title of what the runs share, and for each a label of how it differs from the others."""
    facts = list(map(_facts, runs, run_settings.file_labels([run.settings for run in runs])))
    edited = [piece for piece in ("model", "penalty", "optimizer") if _is_edited(piece, runs, facts)]
    if "model" in edited:  # the others' fingerprints change with its weights
        edited = ["model"]
    unshared = {*run_settings.varying(facts), *edited, "metrics"}
    if any("optimizer" in run.custom for run in runs):  # which may ignore it
        unshared.add("weight_decay")
    titled = dict.fromkeys([*IN_TITLES, *run_settings.additions(facts[0]), "init_from", *runs[0].custom])
    return phrase(facts[0], [name for name in titled if name not in unshared]), _labels(runs, facts, edited)


def irreps_of(run: Run, index: int = 0) -> Irreps:
    """Return the irreps of the seed at that index. Seeds differ in them only if each has found its own group."""
    findings = manifest.findings_in(manifest.read(run.path))
    return seed_tasks(Config(**run.settings).resolved, findings)[index].task.irreps


def modes_by_seed(run: Run) -> list[Sequence[int]]:
    return run.summary.get("found_modes") or [run.settings["modes"] or ()] * len(run.summary["seeds"])


def has_modes(run: Run) -> bool:
    return any(modes_by_seed(run))


def mode_list(irreps: Irreps, modes: Sequence[int]) -> str:
    return ", ".join(str(k) if irreps.cyclic else f"{k} ({irreps.names[k]})" for k in modes)


def grokked(summary: Mapping[str, Any], kind: Kind = CLASSIFICATION) -> str:
    """Say how many seeds reached their goal, found no group, and diverged."""
    seeds = len(summary["seeds"])
    parts = [f"{seeds - summary[kind.goal_step].count(None)} of {seeds} seeds {kind.reached}"]
    if missing := summary.get("found_group", []).count(None):
        parts.append(f"{missing} found no group")
    if diverged := seeds - summary["diverged_step"].count(None):
        parts.append(f"{diverged} diverged")
    return ", ".join(parts)


def _since_grokking(run: Run, index: int) -> str:
    first = run.summary["grok_step"][index]
    stable = run.summary["stable_step"][index]
    if stable is not None:
        return " and stayed" if stable == first else f", fell back, and stayed from step {stable}"
    if not run_settings.ends_above(run, index):
        return " and fell back"
    if first == run.summary["steps_done"]:
        return " (the last evaluation)"
    return ", fell back, and recovered at the last evaluation"


def _seed_line(run: Run, index: int) -> str:
    summary = run.summary
    events = []
    if "found_group" in summary and not summary["found_group"][index]:
        events.append("found no group that covers every class, and so had no penalty")
    grok_step = summary["grok_step"][index] if "grok_step" in summary else None
    if grok_step is not None:
        events.append(f"grokked at step {grok_step}{_since_grokking(run, index)}")
    if (diverged_step := summary["diverged_step"][index]) is not None:
        events.append(f"diverged by step {diverged_step}")
    elif kind_of(run.settings) is BOOLEAN:
        loss = summary["final"]["test_loss"][index]
        events.append("no point to test on" if loss is None else f"test loss {loss:.3g}")
    else:
        if grok_step is None:
            events.append(f"did not grok within {summary['steps_done']} steps")
        accuracy = summary["final"]["val_acc"][index]
        events.append("no pair is held out" if accuracy is None else f"held-out accuracy {accuracy:.2%}")
    return f"  seed {summary['seeds'][index]}: {', '.join(events)}"


def _subset_lines(final: Mapping[str, Any]) -> Iterator[str]:
    """Give the last accuracy on each operation, and on each of the longest lengths."""
    subsets = {name.removeprefix("val_acc_"): "" for name in final if name.startswith("val_acc_operation_")}
    subsets |= {of_length(length): f"{length:,} terms" for length in lengths_in(final)[-MAX_LENGTH_LINES:]}
    for name, words in subsets.items():
        accuracy, count = (pd.Series(final.get(f"val_{x}_{name}", ()), dtype=float) for x in ("acc", "words"))
        if accuracy.notna().any():
            line = f"  {words or name.replace('_', ' ')}: {accuracy.mean():.2%} (worst seed {accuracy.min():.2%})"
            counts = " to ".join(f"{x:,.0f}" for x in sorted({*count.dropna().agg(["min", "max"]).dropna()}))
            yield f"{line}, on {counts} held-out words" if counts else line


def standing(run: Run, most_seeds: int | None = None) -> str:
    """Say in one line why a run has stopped, and in one more for each seed what has become of it."""
    summary = run.summary
    reason = summary["stop_reason"]
    ending = ENDINGS.get(reason, "it is still training, or was killed")
    if reason == "grokked" and all(step is None for step in summary["diverged_step"]):
        ending = "every seed has grokked"
    verb = "Stopped" if reason in ENDINGS else "Saved"
    lines = [f"{verb} at step {summary['steps_done']}, after {summary['wall_seconds']:.0f} s: {ending}."]
    shown = len(summary["seeds"][:most_seeds])
    lines += [_seed_line(run, index) for index in range(shown)]
    if hidden := len(summary["seeds"]) - shown:
        lines.append(f"  and {hidden} more seeds")
    lines += _subset_lines(summary["final"])
    if reason == "grokked" and run.settings["init_from"] and run.metrics.step.nunique() == 1:
        lines.append("The parent run had grokked already; --nostop_early trains on.")
    return "\n".join(lines)
