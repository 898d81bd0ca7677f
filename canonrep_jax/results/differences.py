"""What really sets some runs apart, as against what only follows from that."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from canonrep_jax.errors import CanonrepError
from canonrep_jax.results.run import Run
from canonrep_jax.runs import manifest
from canonrep_jax.runs.sameness import Verdict, compare
from canonrep_jax.settings.config import SETTINGS
from canonrep_jax.settings.method_settings import MOMENTUM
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


def _fingerprint(run: Run, piece: str) -> Mapping[str, Any] | None:
    with suppress(CanonrepError):  # its folder may be gone
        held = manifest.read(run.path)["starts"][-1].get("fingerprints", {}).get(piece)
        return held if isinstance(held, Mapping) else None
    return None


def _is_edited(piece: str, runs: Sequence[Run], facts: Sequence[Facts]) -> bool:
    """A fingerprint depends on shapes and on some constants, so only runs that agree in those are compared."""
    first: dict[str, Mapping[str, Any]] = {}
    for run, one in zip(runs, facts, strict=True):
        if piece in run.custom and (own := _fingerprint(run, piece)):
            alike = str({name: x for name, x in one.items() if name not in ("lam", "seed", "num_seeds")})
            if compare(first.setdefault(alike, own), own, traced_alike=False) is Verdict.CHANGED:
                return True
    return False


def edited_pieces(runs: Sequence[Run], facts: Sequence[Facts]) -> list[str]:
    """The user's pieces that compute different things under one name, as any two ready-made optimizers do."""
    if _is_edited("model", runs, facts):  # the others' fingerprints change with its weights
        return ["model"]
    return [piece for piece in ("penalty", "optimizer") if _is_edited(piece, runs, facts)]
