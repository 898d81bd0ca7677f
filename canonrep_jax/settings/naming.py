"""The default name of a run folder, made from what sets the run apart."""

import hashlib
import re
from collections.abc import Collection, Sequence
from typing import Any

from canonrep_jax.settings import hyper
from canonrep_jax.settings.condition import PIECES, Condition
from canonrep_jax.settings.config import DEFAULTS, SETTINGS, Config, derived_defaults
from canonrep_jax.settings.splits import trunk_at
from canonrep_jax.tasks.names import is_formula

MAX_NAME_LENGTH = 100
HASH_LENGTH = 8
SHORTEST_PART = 12  # to which a long one may be squeezed
DETAILS = IDENTITY, SCHEDULE, STEPS = range(3)  # what a name tells apart; each includes those before it


def _part(name: str, value: object) -> str:
    text = re.sub(r"[^\w.+-]+", "_", str(value).removesuffix(".0")).strip("_")
    return name + ("" if text[:1].isdigit() else "_") + text


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:HASH_LENGTH]


def _task_part(task: str) -> str:
    """A formula loses some of its signs here, so a hash tells it from others.

    >>> _task_part("cyclic:4*dihedral:3"), _task_part("a^2+a*b")
    ('cyclic4xdihedral3', 'a2+ab-e511331b')
    """
    if not is_formula(task):
        return task.replace(":", "").replace("*", "x")
    readable = re.sub(r"[^\w+-]+", "_", re.sub(r"[*^]", "", task))[:30].strip("_-")
    return f"{readable}-{_hash(task)}"


def _apart(config: Config, detail: int) -> tuple[str, dict[str, Any]]:
    """How the name begins, and the settings that follow."""
    given = {name: x for name, x in vars(config).items() if detail >= SCHEDULE or SETTINGS[name].identity}
    given = {name: x for name, x in given.items() if name not in ("table", "data", "init_from", "steps", "out")}
    if origin := config.init_from:
        trunk = vars(trunk_at(origin))
        changed = {
            name: x for name, x in given.items() if x != trunk[name] and not SETTINGS[name].unused(vars(config), ())
        }
        changed = {name: x for name, x in changed.items() if x is not None or SETTINGS[name].none_is_off}
        changed |= {"task": _task_part(config.task)} if "task" in changed else {}
        return f"{_part('', origin.name).lstrip('_')}-at{origin.step}", changed | ({"of": origin.id} if detail else {})
    derived, by_fraction = derived_defaults(config), not (config.train_mask or config.samples)
    shown = {"p": config.p, "length": config.length, "frac": by_fraction, "lam": True}
    rest = {
        name: x for name, x in given.items() if name != "task" and x not in (DEFAULTS[name], derived.get(name), None)
    }
    return _task_part(config.task), {name: given[name] for name, on in shown.items() if on} | rest


def name_parts(condition: Condition, detail: int = IDENTITY) -> list[str]:
    """The task, the modulus, the fraction and λ, then every other setting of that detail that is not the default.

    A fork's are its trunk's name with its step, and the settings that it changes.
    """
    beginning, values = _apart(condition.config, detail)
    values = hyper.as_columns(values)
    values |= {"train_mask": values["train_mask"].identity} if values.get("train_mask") else {}
    values |= {name: x for name, x in sorted(condition.custom.items()) if detail >= SCHEDULE or PIECES[name].identity}
    values |= {"steps": condition.config.steps} if detail >= STEPS else {}
    return [beginning, *(_part(name, value) for name, value in values.items())]


def _squeezed(part: str, length: int) -> str:
    """Without its middle, since a setting's name begins it and the value ends it."""
    half = (length - 2) // 2
    return part if len(part) <= length else f"{part[:half]}..{part[-half:]}"


def _showing(parts: Sequence[str], telling: Collection[str], room: int) -> list[str]:
    """The first part and the telling ones, with as many of the first of the others as there is room for."""
    kept = list(parts)
    spare = [part for part in parts[1:] if part not in telling]
    while spare and len("-".join(kept)) > room:
        kept.remove(spare.pop())
    length = room
    while length > SHORTEST_PART and len("-".join(kept)) > room:
        length -= 1
        kept = [_squeezed(part, length) for part in parts if part == parts[0] or part in telling]
    return kept


def joined(parts: Sequence[str], telling: Collection[str] = ()) -> str:
    """A name that is too long is cut, and ends in a hash of the whole. The `telling` parts are the last to go.

    >>> parts = ["add", "p13", "a" * 100, "lr0.1"]
    >>> joined(parts)[:10], joined(parts, telling=["lr0.1"])[:-HASH_LENGTH]
    ('add-p13-aa', 'add-p13-lr0.1-')
    """
    whole, room = "-".join(parts), MAX_NAME_LENGTH - 1 - HASH_LENGTH
    if len(whole) <= MAX_NAME_LENGTH:
        return whole
    cut_off = whole[: room + 1].rpartition("-")[0]
    is_hidden = any(f"-{part}-" not in f"{cut_off}-" for part in parts[1:] if part in telling)
    shown = "-".join(_showing(parts, telling, room)) if is_hidden else whole
    return f"{shown[:room]}-{_hash(whole)}"


def has_parts(name: str, parts: Sequence[str]) -> bool:
    """Whether `joined` gives this name, whichever parts are telling."""
    whole = "-".join(parts)
    return name == whole if len(whole) <= MAX_NAME_LENGTH else name.endswith(f"-{_hash(whole)}")


def folder_name(condition: Condition, detail: int = IDENTITY) -> str:
    """That of a run on its own.

    >>> condition = Condition.of({"task": "div", "frac": 0.1, "steps": 50, "modes": [3, 1]})
    >>> folder_name(condition), folder_name(condition, STEPS)
    ('div-p113-frac0.1-lam0.1-modes1_3', 'div-p113-frac0.1-lam0.1-modes1_3-steps50')
    """
    return joined(name_parts(condition, detail))
