"""How a setting is declared. Flags, help, docs, compile groups and the run folder all follow from the declaration."""

import dataclasses
import os
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from functools import cache
from typing import Any, Literal, NamedTuple

from canonrep_jax import parsing
from canonrep_jax.parsing import Reader


class Pending(Enum):
    INHERITED = "inherited"

    def __repr__(self) -> str:
        return self.value


INHERITED = Pending.INHERITED  # what a fork has for each setting that it was not given, until it is opened


class Situation(NamedTuple):
    """One in which some settings have no effect."""

    words: str  # they follow "has no effect with"
    holds: Callable[
        [Mapping[str, Any], Collection[str]], bool
    ]  # given all settings, and the names of the user's pieces
    replaced: bool = False  # something else does those settings' job, so not even their defaults are true


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting:
    default: Any
    read: Reader  # from a Python value or a flag's text to the normal form; it raises ValueError
    help: str
    topic: str = ""  # its heading in --help and in the docs

    # A static setting is compiled into the step, so each value compiles anew. A traced one is a number that the step
    # finds in `run.settings`, so a sweep over it compiles once. Any other reaches it as data, or not at all.
    step: Literal["static", "traced"] | None = None
    optional: bool = False  # it is off at 0 or False, and its code is compiled in only when it is on
    jax_only: bool = False  # the PyTorch baseline has no such thing
    identity: bool = True  # a run folder resumes only with the same value
    unused_with: tuple[Situation, ...] = ()
    auto: Callable[[Any], Any] | None = None  # the value in place of None, where the other settings decide it
    absent: Any = None  # what an older folder means by lacking it, if that is not the default
    is_set: bool = False  # one value has commas in it already
    none_is_off: bool = False  # None is a value like any other, where otherwise it agrees with whatever a folder holds
    inherited: bool = True  # a fork that is not given it takes its trunk's
    is_file: bool = False  # `read` opens a path

    def unopened_form(self, value: Any) -> Any:
        """The normal form, as far as it needs no disk."""
        if value is INHERITED:
            return value
        if self.is_file and isinstance(value, str | os.PathLike):
            return self.normal_form(value, parsing.path)
        return self.normal_form(value)

    def normal_form(self, value: Any, read: Reader | None = None) -> Any:
        """None or "auto" means automatic, and is the default for a setting that a run's folder may hold as None."""
        word = value.strip().lower() if isinstance(value, str) else None
        if self.default is None and (value is None or word == "auto" or (word == "none" and self.none_is_off)):
            return None
        replaceable = any(situation.replaced for situation in self.unused_with)
        return self.default if value is None and replaceable else (read or self.read)(value)

    def unused(self, settings: Mapping[str, Any], pieces: Collection[str]) -> Situation | None:
        """Why it has no effect on this condition, if it has none."""
        return next((situation for situation in self.unused_with if situation.holds(settings, pieces)), None)


def setting(default: Any, read: Reader, help: str, **properties: Any) -> Any:
    """A field of a frozen dataclass. The properties are those of `Setting`."""
    declared = Setting(default=default, read=read, help=help, **properties)
    return dataclasses.field(default=default, metadata={"setting": declared})


@cache
def declared_in(config_class: Any) -> dict[str, Setting]:
    return {field.name: field.metadata["setting"] for field in dataclasses.fields(config_class)}


def read_settings(config: Any) -> None:
    """Check each field of a frozen config, and put it in its normal form."""
    for name, declared in declared_in(config.__class__).items():
        object.__setattr__(config, name, parsing.named(name, declared.unopened_form, getattr(config, name)))
