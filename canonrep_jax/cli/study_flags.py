"""What the commands that run a study share: the flag for a README, and how they begin and end."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from canonrep_jax import parsing
from canonrep_jax.cli import cache
from canonrep_jax.config.fields import setting
from canonrep_jax.studies.publishing import Report, publish

C = TypeVar("C")


def readme_setting(replaced: str) -> Any:
    return setting(None, parsing.path, f"a document whose marked {replaced} to be replaced")


def train_setting(otherwise: str) -> Any:
    return setting(True, parsing.boolean, f"train what is missing, or only {otherwise}")


def read(config_class: Callable[..., C], given: dict[str, Any]) -> tuple[C, bool]:
    """The config, and whether the compilation cache is wanted."""
    cached = cache.wanted(given)
    return config_class(**given), cached


def conclude(report: Report, out: Path, readme: Path | None, written: str) -> None:
    """Publish the report, and print its text without the figure at its end."""
    publish(report, out, readme)
    text, _, _figure = report.text.partition("\n\n![")
    print(f"{text}\n\n{written} are in {out}")
