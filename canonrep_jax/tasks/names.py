"""The one normal form of a task's or a group's name, however it was typed."""

import re
from typing import Any

from canonrep_jax.tasks import formula_syntax, groups
from canonrep_jax.tasks.table import PREFIX as TABLE
from canonrep_jax.tasks.task import OPERATIONS
from canonrep_jax.tasks.user_data import PREFIX as DATA

SYNONYMS = {"addition": "add", "subtraction": "sub", "multiplication": "mul", "division": "div"}
BEGINS_WITH_OPERAND = re.compile(r"[-−+*(\[{\d\s]*[abxy]+(?![a-z:_']|[\s(]*[0-9₀-₉])")  # as the group A5 does not
LIKE_A_FORMULA = re.compile(r"[-+^/²³]|\b[abxy]\b|^([a-h]+|[xyz]+)$")


def is_formula(task: str) -> bool:
    """Of a task in its normal form."""
    return task not in OPERATIONS and ":" not in task and "quaternion" not in task


def task_name(value: Any) -> str:
    """The normal form.

    >>> [task_name(text) for text in ("Division", "A5", "x*y", "a²+b²")]
    ['div', 'alternating:5', 'a*b', 'a^2+b^2']
    """
    word = str(value).strip().lower()
    if word in (*OPERATIONS, *SYNONYMS) or word.startswith((TABLE, DATA)):
        return SYNONYMS.get(word, word)
    if not BEGINS_WITH_OPERAND.match(word):
        try:
            return groups.normal_name(word)
        except LookupError:
            if not isinstance(value, str) or ":" in word or not LIKE_A_FORMULA.search(word):
                names = f"{', '.join(OPERATIONS)}, a formula such as a^2+b, {groups.FORMS}"
                raise ValueError(f"{value!r} is not one of {names}") from None
    formula = formula_syntax.spelling(formula_syntax.parse(str(value).strip()))
    formula_syntax.parse(formula)  # the limits hold for this spelling too, which the run folder keeps
    return formula


def group_name(value: Any) -> str:
    try:
        return groups.normal_name(str(value).strip())
    except LookupError:
        raise ValueError(f"{value!r} is not one of {groups.FORMS}") from None


def title(task: str, p: Any, file: Any = None, group: Any = None) -> str:
    """`file` is the user's table or data."""
    name = str(file or task)
    return f"{name} in {group}" if group else f"{name} mod {p}" if p else name
