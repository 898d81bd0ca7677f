"""The flags that say how figures are written."""

from collections.abc import Collection, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from canonrep_jax import parsing, plots
from canonrep_jax.cli.flags import Option
from canonrep_jax.config.fields import setting
from canonrep_jax.config.settings import SETTINGS
from canonrep_jax.errors import SettingError
from canonrep_jax.folders import outputs
from canonrep_jax.results.labels import has_modes
from canonrep_jax.results.loading import Result, Sweep

read_format = parsing.choice(*plots.FORMATS, synonyms={f".{name}": name for name in plots.FORMATS})
OPTIONS = [  # of the commands that train
    Option("figures", True, "draw the plots; report can do that later", SETTINGS["out"].topic),
    Option("format", None, "also write the plots as pdf or svg", SETTINGS["out"].topic),
]


def format_setting() -> Any:
    return setting("png", read_format, "png, or pdf or svg for a paper")


def wanted(given: MutableMapping[str, Any]) -> tuple[bool, str | None]:
    """Take `OPTIONS` out of the given flags: whether training draws its png files, and any other format."""
    figures = parsing.named("figures", parsing.boolean, given.pop("figures", True))
    if not figures and "format" in given:
        raise SettingError("format", "has no effect with --nofigures")
    format = parsing.named("format", read_format, given.pop("format", "png"))
    return figures, None if format == "png" else format


def figures_of(loaded: Result | Sweep, format: str) -> dict[str, bytes]:
    if isinstance(loaded, Sweep):
        return dict(plots.draw_sweep(loaded, format=format))
    return {name: plots.draw(name, loaded) for name in plots.run_figures(loaded.settings, has_modes(loaded), format)}


def refuse_own_files(out: Path, names: Collection[str]) -> None:
    if taken := set(names) & set(plots.reserved_figures(out)):
        raise SettingError("out", f"{out / min(taken)} is one of that folder's own files; choose another place")


def write_report(loaded: Result | Sweep, out: Path, files: Mapping[str, bytes]) -> None:
    outputs.refuse_inside_another_run(out, loaded.path)
    if out.resolve() == loaded.path.resolve():
        plots.set_aside_older_figures(out)
    else:
        refuse_own_files(out, files)
    outputs.write(outputs.REPORT, out, files)


def write_too(loaded: Result | Sweep, format: str | None) -> None:
    if format:
        write_report(loaded, loaded.path, figures_of(loaded, format))
