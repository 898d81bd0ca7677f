"""How a setting is declared. Flags, help, docs, compile groups and the run folder all follow from the declaration."""

import dataclasses
import os
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, Literal

from canonrep_jax import parsing
from canonrep_jax.config.no_effect import Situation
from canonrep_jax.parsing import Reader


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting:
    """The declaration of one setting."""

    default: Any
    read: Reader  # from a Python value or a flag's text to the normal form; it raises ValueError
    help: str
    topic: str = ""  # its heading in --help and in the docs
    # A static setting is compiled into the step, so each value compiles anew. A traced one is a number that the step
    # finds in `run.settings`, so a sweep over it compiles once. Any other reaches it as data, or not at all.
    step: Literal["static", "traced"] | None = None
    optional: bool = False  # it is off at 0 or False, and its code is compiled in only when it is on
    is_penalty: bool = False  # it is the weight of a term in the loss
    uses_group: bool = False  # it needs the task's group, so a control does not take it from a preset
    jax_only: bool = False  # the PyTorch baseline has no such thing
    identity: bool = True  # a run folder resumes only with the same value
    unused_with: tuple[Situation, ...] = ()
    auto: Callable[[Any], Any] | None = None  # from the other settings to the value in place of None
    absent: Any = None  # what an older folder means by lacking it, if that is not the default
    is_set: bool = False  # one value has commas in it already
    none_is_off: bool = False  # None is a value like any other, where otherwise it agrees with whatever a folder holds
    inherited: bool = True  # a fork that is not given it takes its parent run's
    is_file: bool = False  # `read` opens a path

    def unopened_form(self, value: object) -> Any:
        """Return the normal form of a value, but leave a file's path unopened."""
        if self.is_file and isinstance(value, str | os.PathLike):
            return self.normal_form(value, parsing.path)
        return self.normal_form(value)

    def normal_form(self, value: object, read: Reader | None = None) -> Any:
        """Check a value, and return its normal form.

        None or "auto" means automatic. Where a run folder may store a setting as None, None means its default.
        """
        word = value.strip().lower() if isinstance(value, str) else None
        is_none = value is None or word == "auto" or (word == "none" and self.none_is_off)
        if self.default is None and is_none:
            return None
        if value is None and any(situation.replaced for situation in self.unused_with):
            return self.default
        return (read or self.read)(value)

    def unused(self, settings: Mapping[str, Any], pieces: Collection[str]) -> Situation | None:
        """Return why the setting has no effect beside these settings and the user's pieces, or None if it has one."""
        return next((situation for situation in self.unused_with if situation.holds(settings, pieces)), None)


def setting(default: object, read: Reader, help: str, **properties: Any) -> Any:
    """Declare a field of a frozen dataclass. The properties are those of `Setting`."""
    declared = Setting(default=default, read=read, help=help, **properties)
    return dataclasses.field(default=default, metadata={"setting": declared})


@cache
def declared_in(config_class: Any) -> dict[str, Setting]:
    """Return the declarations of a dataclass's settings, by name."""
    return {field.name: field.metadata["setting"] for field in dataclasses.fields(config_class)}


def read_settings(config: Any) -> None:
    """Check each field of a frozen config, and put it in its normal form."""
    for name, declared in declared_in(config.__class__).items():
        value = parsing.named(name, declared.unopened_form, getattr(config, name))
        object.__setattr__(config, name, value)
