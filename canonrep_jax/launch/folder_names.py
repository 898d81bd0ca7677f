"""The default name of a run folder, made from what sets the run apart, and which folder of a sweep a condition gets."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from typing import Any

from canonrep_jax.config import hyper
from canonrep_jax.config.condition import PIECES, Condition, identity_of
from canonrep_jax.config.resolve import parent_of
from canonrep_jax.config.settings import DEFAULTS, SETTINGS, derived_defaults
from canonrep_jax.errors import CanonrepError, SettingError
from canonrep_jax.folders import manifest
from canonrep_jax.folders.migrations import earlier_start
from canonrep_jax.folders.sweep_folder import FAILED, LOGS, NAMED_WITH, Entries
from canonrep_jax.launch.boolean_runs import BooleanCondition
from canonrep_jax.tasks.task import is_formula

MAX_NAME_LENGTH = 100
HASH_LENGTH = 8
UNNAMED = ("table", "data", "init_from", "steps", "out", "label")
DETAILS = IDENTITY, SCHEDULE, STEPS = range(3)  # what a name tells apart; each includes those before it
SEEDS = re.compile(r"num_seeds\d+")

Parts = tuple[str, ...]  # of a name


def _part(name: str, value: object) -> str:
    text = re.sub(r"[^\w.+-]+", "_", str(value).removesuffix(".0")).strip("_")
    return name + ("" if text[:1].isdigit() else "_") + text


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:HASH_LENGTH]


def _task_part(task: str) -> str:
    """Spell a task for a name. A formula loses some of its signs here, so a hash tells it from others.

    >>> _task_part("cyclic:4*dihedral:3"), _task_part("a^2+a*b")
    ('cyclic4xdihedral3', 'a2+ab-e511331b')
    """
    if not is_formula(task):
        return task.replace(":", "").replace("*", "x")
    readable = re.sub(r"[^\w+-]+", "_", re.sub(r"[*^]", "", task))[:30].strip("_-")
    return f"{readable}-{_hash(task)}"


def _parts(condition: Condition, detail: int) -> Parts:
    """List the task, the modulus, the fraction and λ, and then every other setting of that detail that is no default.

    A fork's parts are its parent's name with the step, and the settings that it changes.
    """
    config, origin = condition.config, condition.config.init_from
    given = {name: x for name, x in vars(config).items() if detail >= SCHEDULE or SETTINGS[name].identity}
    given = {name: x for name, x in given.items() if name not in UNNAMED}
    if origin:
        beginning = f"{_part('', origin.name).lstrip('_')}-at{origin.step}"
        parent = vars(parent_of(origin))
        idle = {
            name for name, declared in (SETTINGS | PIECES).items() if declared.unused(vars(config), condition.pieces)
        }
        values = {name: x for name, x in given.items() if x != parent[name] and name not in idle}
        values = {name: x for name, x in values.items() if x is not None or SETTINGS[name].none_is_off}
        if "task" in values:
            values["task"] = _task_part(config.task)
        if detail >= SCHEDULE:
            values["of"] = origin.id
    else:
        beginning = _task_part(given.pop("task"))
        derived = derived_defaults(config)
        shown = {"p": config.p, "length": config.length, "frac": not (config.train_mask or config.samples), "lam": True}
        values = {name: given[name] for name, on in shown.items() if on}
        values |= {name: x for name, x in given.items() if x not in (DEFAULTS[name], derived.get(name), None)}
    values = hyper.as_columns(values)
    if values.get("train_mask"):
        values["train_mask"] = values["train_mask"].identity
    values |= {name: x for name, x in sorted(condition.custom.items()) if detail >= SCHEDULE or PIECES[name].identity}
    if detail >= STEPS:
        values["steps"] = config.steps
    return (beginning, *(_part(name, value) for name, value in values.items()))


def _joined(parts: Parts, telling: Collection[str] = (), existing: Mapping[str, str] = {}) -> str:
    """Join the parts. A name that is too long has its `telling` parts first, is cut, and ends in a hash of the whole.

    `existing` has names by their endings. If one has that hash, it is the one, however it was cut.

    >>> _joined(("add", "p13", "a" * 100, "lr0.1"), telling=["lr0.1"])[:16]
    'add-lr0.1-p13-aa'
    """
    whole = "-".join(parts)
    if len(whole) <= MAX_NAME_LENGTH:
        return whole
    ending = f"-{_hash(whole)}"
    shown = "-".join([parts[0], *sorted(parts[1:], key=lambda part: part not in telling)])
    cut = shown[: MAX_NAME_LENGTH - len(ending)] + ending
    return existing.get(ending, cut)


def folder_name(condition: Condition | BooleanCondition) -> str:
    """Name the folder of a run on its own.

    >>> folder_name(Condition.of({"task": "div", "frac": 0.1, "steps": 50, "modes": [3, 1]}))
    'div-p113-frac0.1-lam0.1-modes1_3'
    """
    if isinstance(condition, BooleanCondition):
        return condition.folder_name()
    return _joined(_parts(condition, IDENTITY))


def _began_with_an_own_model_earlier(folder: Path) -> bool:
    with suppress(CanonrepError):
        stored = manifest.read(folder)
        return bool(earlier_start(stored)) and "model" in stored["custom"]
    return False


def as_begun(condition: Condition, folders: Callable[[Condition], Iterable[Path]]) -> Condition:
    """Leave a preset's canonical start out for a user's model whose folder began before format 3, and so had none."""
    is_unasked = "model" in condition.pieces and "embed_init" not in dict(condition.request.given)
    if not (is_unasked and condition.config.embed_init == "canonical"):
        return condition
    earlier = replace(condition, request=condition.request.updated(embed_init="random"))
    return earlier if any(map(_began_with_an_own_model_earlier, folders(earlier))) else condition


def _own_name(out: Path | str) -> str:
    if len(Path(out).parts) != 1 or not str(out)[0].isalnum() or str(out) in (FAILED, LOGS):
        raise SettingError("out", f"a condition's {str(out)!r} must be a plain name, for its folder in the sweep's")
    return str(out)


def _refuse_sharing(names: Iterable[str]) -> None:
    if shared := [name for name, count in Counter(names).items() if count > 1]:
        raise SettingError("out", f"two conditions would share the folder {shared[0]}; give each condition its own out")


def _refuse_overlapping_seeds(identities: Iterable[Mapping[str, Any]]) -> None:
    """--seed=1,2,3 looks like three seeds, but would train 1 to 5, 2 to 6 and 3 to 7."""
    firsts = defaultdict(set)
    for identity in identities:
        others = tuple(value for name, value in identity.items() if name != "seed")
        firsts[identity["num_seeds"], others].add(identity["seed"])
    for (count, _), seeds in firsts.items():
        for a, b in pairwise(sorted(seeds)):
            if b - a < count:
                problem = f"{a} and {b} overlap, since each is the first of {count} consecutive seeds"
                raise SettingError("seed", f"{problem}; for several seeds give one --seed, and --num_seeds")


def _without_seeds(parts: Parts) -> Parts:
    return tuple(part for part in parts if not SEEDS.fullmatch(part))


def name_conditions(conditions: Sequence[Condition], sweep: Path, entries: Entries) -> dict[str, Condition]:
    """Give each distinct condition of a sweep its folder, by name.

    A condition takes over the earlier folder whose stored settings are most like its own, even with other seeds. A
    new folder gets the name of a run on its own, with only as much of the schedule as tells it from the others.
    """
    _refuse_overlapping_seeds(each.identity for each in conditions)
    by_key: dict[Hashable, Condition] = {}
    for each in conditions:
        key: Hashable = (_parts(each, STEPS), each.config.out, *map(identity_of, each.pieces.values()))
        if (label := by_key.setdefault(key, each).config.label) != each.config.label:
            raise SettingError("label", f"{label!r} and {each.config.label!r} are given to the same condition")
    distinct = by_key.values()
    chosen = {each: _own_name(each.config.out) for each in distinct if each.config.out}
    parts = {each: [_parts(each, detail) for detail in DETAILS] for each in distinct if each not in chosen}
    counts = Counter((detail, own[detail]) for own in parts.values() for detail in DETAILS)
    stored = {name: Condition.of(x["settings"] | x["custom"] | x.get(NAMED_WITH, {})) for name, x in entries.items()}
    earlier = {name: [_parts(each, detail) for detail in DETAILS] for name, each in stored.items()}
    existing = {name[-HASH_LENGTH - 1 :]: name for name in (*(path.name for path in sweep.glob("*/")), *entries)}
    # A folder that the user has named belongs to the condition with that `out`.
    earlier = {name: own for name, own in earlier.items() if any(_joined(x, (), existing) == name for x in own)}
    comparisons: list[Callable[[Parts], Parts]] = [tuple, _without_seeds]
    for compared, detail in product(comparisons, reversed(DETAILS)):
        taken = set(chosen.values())
        free = {compared(own[detail]): name for name, own in earlier.items() if name not in taken}
        rivals = Counter(compared(own[detail]) for own in parts.values())
        for condition, own in parts.items():
            if rivals[key := compared(own[detail])] == 1 and key in free:
                chosen.setdefault(condition, free[key])

    everything = [set(own[STEPS]) for own in (*parts.values(), *earlier.values())]
    telling = set().union(*everything) - set.intersection(*everything or [set()])
    taken = set(chosen.values())
    for condition in parts.keys() - chosen.keys():
        own = parts[condition]
        unique = [detail for detail in DETAILS if counts[detail, own[detail]] == 1] or [STEPS]
        names = [_joined(own[detail], telling, existing) for detail in unique]
        chosen[condition] = next((name for name in names if name not in taken), names[-1])
    _refuse_sharing(chosen.values())
    return {chosen[condition]: condition for condition in distinct}


def name_boolean_conditions(
    conditions: Sequence[BooleanCondition], sweep: Path, entries: Entries
) -> dict[str, BooleanCondition]:
    """Give each distinct condition of a Boolean sweep its folder, by name."""
    distinct = {}
    for each in conditions:
        name = _own_name(each.config.out) if each.config.out else each.folder_name(sweep)
        distinct[name, each.config.steps, tuple(each.identity.values())] = each
    names = [name for name, _, _ in distinct]
    _refuse_sharing(names)
    if set(names) - set(entries):  # a sweep that has begun may always be carried on
        _refuse_overlapping_seeds(each.identity for each in conditions)
    return dict(zip(names, distinct.values(), strict=True))
