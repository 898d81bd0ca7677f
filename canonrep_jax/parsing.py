"""Readers of a setting, from a Python value or from text as people type it. Each raises ValueError."""

import csv
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

from canonrep_jax.errors import SettingError

Reader = Callable[[Any], Any]
ENCODINGS = ["utf-8", "windows-1252"]  # tried in this order, unless there is a byte order mark
MAX_LISTED_STEPS = 10_000
MINUTES_PER_UNIT = {"m": 1, "h": 60, "d": 1440}


def named(name: str, read: Reader, value: object) -> Any:
    """Read a value, and put the setting's name to what is wrong with it."""
    try:
        return read(value)
    except SettingError:
        raise
    except (ValueError, TypeError) as error:
        raise SettingError(name, str(error)) from None


def refuse_commas_in_numbers(text: str, sign: str = r"\d,0\d") -> None:
    if re.search(sign, text):
        raise ValueError(f"{text} reads as a list; write a number with a point for decimals, and no commas")


def comma_list(text: str) -> list[str]:
    """Split a list at its commas. A text with no items is its own only item.

    >>> comma_list("[0.1, 0.2,]")
    ['0.1', '0.2']
    """
    refuse_commas_in_numbers(text)
    return [item.strip() for item in text.strip(" []{}()").split(",") if item.strip()] or [text]


def list_of_sets(text: str) -> list[str]:
    """Split a list of sets at its semicolons or brackets, since sets have commas inside.

    >>> list_of_sets("1,2; 3"), list_of_sets("[1,2], [3]")
    (['1,2', '3'], ['1,2', '3'])
    """
    refuse_commas_in_numbers(text)
    return [item for part in re.split(r"[;()\[\]{}]", text) if (item := part.strip(" ,"))] or [text]


def _word(value: object) -> str:
    return str(value).strip().lower()


def _items(value: object) -> list[Any]:
    if isinstance(value, str):
        return re.findall(r"[^\s,;()\[\]{}]+", value)
    return list(value) if isinstance(value, Iterable) and not isinstance(value, bytes | Mapping) else [value]


def _decimal(value: object) -> Decimal:
    try:
        number = Decimal(_word(value).replace("−", "-"))
    except InvalidOperation:
        hint = " (give one value, with a point for decimals and no commas)" if "," in str(value) else ""
        raise ValueError(f"{value!r} is not a number{hint}") from None
    if not number.is_finite() or not math.isfinite(float(number)):
        raise ValueError(f"{value} is not a finite number")
    return number


def integer(low: int, high: int = 2**31 - 1) -> Reader:
    """Return a reader of whole numbers from `low` to `high`.

    >>> [integer(1)(text) for text in ("3e4", "30_000", " 30000 ")]
    [30000, 30000, 30000]
    """

    def read(value: object) -> int:
        number = _decimal(value)
        if number != number.to_integral_value():
            raise ValueError(f"{value} is not a whole number")
        if number < low:
            raise ValueError(f"{value} is less than {low}")
        if number > high:
            raise ValueError(f"{value} is over the limit of {high}")
        return int(number)

    return read


def real(allowed: Callable[[float], bool], requirement: str) -> Reader:
    def read(value: object) -> float:
        number = float(_decimal(value)) + 0.0  # no negative zero
        if not allowed(number):
            raise ValueError(f"{value} is not {requirement}")
        return number

    return read


positive = real(lambda x: x > 0, "positive")
non_negative = real(lambda x: x >= 0, "zero or more")


def share(interval: str) -> Reader:
    """Return a reader of numbers or percentages in an interval from 0 to 1, such as "(0, 1]"."""

    def read(value: object) -> float:
        text = _word(value)
        number = float(_decimal(text[:-1]) / 100 if text.endswith("%") else _decimal(value)) + 0.0
        if 0 < number < 1 or (number == 0 and interval[0] == "[") or (number == 1 and interval[-1] == "]"):
            return number
        hint = f" (for {number:g}%, write {number / 100:g})" if 1 < number < 100 and "%" not in text else ""
        raise ValueError(f"{value} is not in {interval}{hint}")

    return read


def choice(*names: str, synonyms: Mapping[str, str] | None = None) -> Reader:
    def read(value: object) -> str:
        word = (synonyms or {}).get(_word(value), _word(value))
        if word not in names:
            raise ValueError(f"{value!r} is not one of {', '.join(names)}")
        return word

    return read


def several(read: Reader) -> Reader:
    """Return a reader of a comma list of what `read` takes. It drops repeats."""

    def read_all(value: object) -> tuple[Any, ...]:
        if not (items := comma_list(value) if isinstance(value, str) else _items(value)):
            raise ValueError("the list is empty")
        return tuple(dict.fromkeys(map(read, items)))

    return read_all


def boolean(value: object) -> bool:
    synonyms = {"1": "true", "yes": "true", "0": "false", "no": "false"}
    return choice("true", "false", synonyms=synonyms)(value) == "true"


def or_word(word: str, read: Reader) -> Reader:
    """Return a reader of what `read` takes, or of the word itself."""
    return lambda value: word if _word(value) == word else read(value)


def integer_set(low: int) -> Reader:
    """Return a reader of distinct whole numbers, which gives a sorted tuple.

    >>> integer_set(1)("[31, 1, 43,]")
    (1, 31, 43)
    """

    def read(value: object) -> tuple[int, ...]:
        numbers = [integer(low)(item) for item in _items(value)]
        if repeated := [number for number in numbers if numbers.count(number) > 1]:
            raise ValueError(f"{repeated[0]} is repeated")
        return tuple(sorted(numbers))

    return read


def step_set(value: object) -> tuple[int, ...]:
    """Read a list of steps, in which FIRST:LAST:EVERY is a range with both its ends.

    >>> step_set("0:300:100, 1e3")
    (0, 100, 200, 300, 1000)
    """
    steps: set[int] = set()
    for item in _items(re.sub(r"\s*:\s*", ":", value) if isinstance(value, str) else value):
        parts = item.split(":") if isinstance(item, str) else [item]
        if len(parts) not in (1, 3):
            raise ValueError(f"{item} is no range; write FIRST:LAST:EVERY, as in 0:5000:100")
        first, last, every = parts if parts[1:] else (item, item, 1)
        if not (span := range(integer(0)(first), integer(0)(last) + 1, integer(1)(every))):
            raise ValueError(f"{item} ends before it begins")
        steps.update(span[: MAX_LISTED_STEPS + 1])
        if len(steps) > MAX_LISTED_STEPS:
            raise ValueError(f"these are over the limit of {MAX_LISTED_STEPS:,} steps")
    return tuple(sorted(steps))


def mode_set(value: object) -> tuple[int | str, ...]:
    """Read a list of modes, by number or by name.

    >>> mode_set("Standard, 3, 5a")
    (3, '5a', 'standard')
    """
    items = _items(value)
    names = [_word(x) for x in items if isinstance(x, str) and re.fullmatch(r"\d*[a-z][a-z_-]*", _word(x))]
    numbers = integer_set(1)([x for x in items if not isinstance(x, str) or _word(x) not in names])
    return (*numbers, *sorted(name.replace("-", "_") for name in names))


def path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value).strip() or "\0" in str(value):
        raise ValueError(f"{value!r} is not a path")
    return Path(os.path.expanduser(value))  # noqa: PTH111  (Path.expanduser fails on "~nobody")


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Put a file's name to whatever goes wrong in reading it."""
    try:
        yield
    except SettingError:
        raise
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{file}: {error}") from None


def text_of(file: Path) -> str:
    from bs4.dammit import UnicodeDammit  # a command that reads no file need not wait for it

    decoded = UnicodeDammit(file.read_bytes(), user_encodings=ENCODINGS)
    text = decoded.unicode_markup or ""
    if "\0" in text or (text and decoded.contains_replacement_characters):
        raise ValueError("it is not text; save it as plain text or CSV")
    return text


def minutes(value: object) -> int:
    """Read a duration as Slurm writes it, or with a unit.

    >>> [minutes(text) for text in ("90", "1.5h", "90 min", "1:30:00", "2-00:00:00", "1-12")]
    [90, 90, 90, 90, 2880, 2160]
    """
    text = _word(value)
    if plain := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *(m|mins?|minutes?|h|hrs?|hours?|d|days?|)", text):
        return math.ceil(Decimal(plain[1]) * MINUTES_PER_UNIT[plain[2][:1] or "m"])
    if re.fullmatch(r"\d+:\d+", text):
        raise ValueError(f"{value} could be hours or minutes; write {value}:00 for hours")
    if clock := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,4})(?::(\d\d))?(?::(\d\d))?", text):
        days, hours, rest, seconds = (int(part or 0) for part in clock.groups())
        return (24 * days + hours) * 60 + rest + math.ceil(seconds / 60)
    raise ValueError(f"{value!r} is not a duration, such as 90 (minutes), 4h, 4:00:00 or 1-00:00:00")


def slurm_name(value: object) -> str:
    """Read a comma list of names. Nothing else is allowed, since it goes into a job's script."""
    names = ",".join(comma_list(str(value)))
    if not isinstance(value, str | int | list | tuple) or not re.fullmatch(r"[\w.,-]+", names):
        raise ValueError(f"{value!r} is not a name")
    return names
