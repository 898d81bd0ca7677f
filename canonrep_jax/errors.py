"""What can go wrong that is no bug. Each message is one line that a user can act on."""

import signal
from pathlib import Path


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


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped training, and all steps so far are saved."""

    def __init__(self, signum: signal.Signals, path: Path, step: int) -> None:
        super().__init__(signum, path, step)
        self.signum, self.path, self.step = signum, path, step

    def __str__(self) -> str:
        saved = f"which is saved in {self.path}" if self.step else "before any training"
        return f"stopped by {self.signum.name} at step {self.step}, {saved}"
