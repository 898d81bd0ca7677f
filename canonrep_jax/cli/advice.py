"""Advice that is worded for Python's arguments, in the words of a command's flags."""

import dataclasses
import re
from typing import Any


def as_flags(advice: str, config: Any) -> str:
    """Each name= of one of the config's fields becomes its flag.

    >>> as_flags("give p=7, or check p= or check_layout=False", dataclasses.make_dataclass("C", ["p", "check_layout"]))
    'give --p=7, or check --p or --nocheck_layout'
    """
    names = "|".join(field.name for field in dataclasses.fields(config))
    advice = re.sub(rf"(?<=[ (])({names})=False\b", r"--no\1", advice)
    advice = re.sub(rf"(?<=[ (])({names})=(?=[\w-])", r"--\1=", advice)
    return re.sub(rf"(?<=[ (])({names})=", r"--\1", advice)
