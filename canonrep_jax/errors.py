"""What can go wrong that is no bug. Each message is one line that a user can act on."""

import signal
from importlib.util import find_spec
from pathlib import Path
from typing import Any

EXTRAS = {
    "torch": ("torch", "PyTorch"),
    "slurm": ("submitit", "submitit"),
    "tensorboard": ("tensorboard", "TensorBoard"),
    "transformer-lens": ("transformer_lens", "TransformerLens"),
}


class CanonrepError(Exception):
    """Bad input, or a run folder that cannot be read or written."""


class UsageError(CanonrepError, ValueError):
    """Input that is wrong as it stands."""


class SettingError(UsageError):
    """A setting that cannot be used. The message starts with its name."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)

    def __str__(self) -> str:
        return ": ".join(self.args)


class FolderBusy(SettingError):
    """Another process is writing the run folder."""


class AnotherRun(SettingError):
    """The folder holds a run that the command cannot carry on."""


class DamagedFile(CanonrepError):
    """A file of a run's or a sweep's folder is not as it was written."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)

    def __str__(self) -> str:
        return "{} is damaged ({})".format(*self.args)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped training, and all steps so far are saved."""

    def __init__(self, signum: signal.Signals, where: str) -> None:
        super().__init__(signum, where)
        self.signum, self.where = signum, where

    def __str__(self) -> str:
        return f"stopped by {self.signum.name} {self.where}"


def require_type(name: str, value: object, kinds: Any, words: str) -> None:
    if not isinstance(value, kinds):
        raise SettingError(name, f"it must be {words}, not {type(value).__name__}")


def require_extra(setting: str, extra: str) -> None:
    module, library = EXTRAS[extra]
    if not find_spec(module):
        raise SettingError(setting, f"{library} is not installed; install this package with its {extra} extra")
