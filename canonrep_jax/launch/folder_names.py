"""Which folder of a sweep a condition gets."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from canonrep_jax.errors import SettingError
from canonrep_jax.runs.sweep_folder import FAILED, LOGS, Entries
from canonrep_jax.settings.condition import Condition, identity_of
from canonrep_jax.settings.naming import DETAILS, HASH_LENGTH, STEPS, folder_name, has_parts, joined, name_parts

Parts = list[list[str]]  # of a condition's name, at each detail


def _parts(condition: Condition) -> Parts:
    return [name_parts(condition, detail) for detail in DETAILS]


def own_name(out: Path | str) -> str:
    if len(Path(out).parts) != 1 or not str(out)[0].isalnum() or str(out) in (FAILED, LOGS):
        raise SettingError("out", f"a condition's {str(out)!r} must be a plain name, for its folder in the sweep's")
    return str(out)


def refuse_sharing(names: Iterable[str]) -> None:
    if shared := [name for name, count in Counter(names).items() if count > 1]:
        raise SettingError("out", f"two conditions would share the folder {shared[0]}; give each condition its own out")


def refuse_overlapping_seeds(identities: Iterable[Mapping[str, Any]]) -> None:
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


def _telling_parts(all_parts: Sequence[Parts]) -> set[str]:
    """Those that some of the conditions have and others lack."""
    each = [set(parts[STEPS]) for parts in all_parts]
    return set.union(*each) - set.intersection(*each) if each else set()


def name_conditions(
    conditions: Sequence[Condition], entries: Entries, folders: Collection[str] = ()
) -> dict[str, Condition]:
    """By folder name, without repeats. `folders` are those in the sweep's, with an entry or without.

    A condition takes over the earlier folder that is most like it. A new folder gets `grok.py`'s name, with only as
    much of the schedule added as tells it from the other conditions. If that is too long, it keeps what sets it apart.
    """
    by_key = {(folder_name(x, STEPS), x.config.out, *map(identity_of, x.pieces.values())): x for x in conditions}
    parts = {condition: _parts(condition) for condition in by_key.values() if condition.config.out is None}
    options = {condition: list(map(joined, each)) for condition, each in parts.items()}
    counts = Counter((detail, names[detail]) for names in options.values() for detail in DETAILS)
    chosen = {condition: own_name(condition.config.out) for condition in by_key.values() if condition.config.out}
    earlier = {name: _parts(Condition.of(entry["settings"] | entry["custom"])) for name, entry in entries.items()}
    earlier = {name: each for name, each in earlier.items() if any(has_parts(name, x) for x in each)}

    for detail in reversed(DETAILS):
        taken = set(chosen.values())
        free = {joined(each[detail]): name for name, each in earlier.items() if name not in taken}
        for condition, names in options.items():
            if condition not in chosen and counts[detail, names[detail]] == 1 and names[detail] in free:
                chosen[condition] = free[names[detail]]

    taken, telling = set(chosen.values()), _telling_parts([*parts.values(), *earlier.values()])
    by_ending = {name[-HASH_LENGTH:]: name for name in (*folders, *entries)}

    def spelled(parts: Sequence[str]) -> str:
        """A long name stays as it was first cut."""
        name = joined(parts, telling)
        known = by_ending.get(name[-HASH_LENGTH:], name)
        return known if has_parts(known, parts) else name

    for condition, names in options.items():
        unique = (spelled(parts[condition][detail]) for detail in DETAILS if counts[detail, names[detail]] == 1)
        fitting = (name for name in unique if name not in taken)
        chosen.setdefault(condition, next(fitting, None) or spelled(parts[condition][STEPS]))
    refuse_sharing(chosen.values())
    return {chosen[condition]: condition for condition in by_key.values()}
