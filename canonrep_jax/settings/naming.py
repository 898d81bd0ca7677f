"""The default name of a run folder, made from what sets the run apart."""

import hashlib
import re
from typing import Any

from canonrep_jax.settings import hyper
from canonrep_jax.settings.condition import PIECES, Condition
from canonrep_jax.settings.config import DEFAULTS, SETTINGS, Config, derived_defaults
from canonrep_jax.settings.splits import trunk_at
from canonrep_jax.tasks.spec import is_formula

MAX_NAME_LENGTH = 100
DETAILS = IDENTITY, SCHEDULE, STEPS = range(3)  # what a name tells apart; each includes those before it


def _part(name: str, value: object) -> str:
    text = re.sub(r"[^\w.+-]+", "_", str(value).removesuffix(".0")).strip("_")
    return name + ("" if text[:1].isdigit() else "_") + text


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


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


def folder_name(condition: Condition, detail: int = IDENTITY) -> str:
    """The task, the modulus, the fraction and λ, then every other setting of that detail that is not the default.

    A fork's name is its trunk's, its step, and the settings that it changes.

    >>> condition = Condition.of({"task": "div", "frac": 0.1, "steps": 50, "modes": [3, 1]})
    >>> folder_name(condition), folder_name(condition, STEPS)
    ('div-p113-frac0.1-lam0.1-modes1_3', 'div-p113-frac0.1-lam0.1-modes1_3-steps50')
    """
    beginning, values = _apart(condition.config, detail)
    values = hyper.as_columns(values)
    values |= {"train_mask": values["train_mask"].identity} if values.get("train_mask") else {}
    values |= {name: x for name, x in sorted(condition.custom.items()) if detail >= SCHEDULE or PIECES[name].identity}
    values |= {"steps": condition.config.steps} if detail >= STEPS else {}
    name = "-".join([beginning, *(_part(name, value) for name, value in values.items())])
    return f"{name[: MAX_NAME_LENGTH - 9]}-{_hash(name)}" if len(name) > MAX_NAME_LENGTH else name
