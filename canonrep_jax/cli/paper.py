"""canonrep paper [flags]

Run the paper's Experiments 1 to 4 as one sweep, draw them, and judge each of its claims. The same command resumes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from canonrep_jax import parsing
from canonrep_jax.cli import cache, flags, study_flags, sweep
from canonrep_jax.config.fields import read_settings, setting
from canonrep_jax.errors import SettingError
from canonrep_jax.results.loading import load_sweep
from canonrep_jax.studies.paper.design import SCALES
from canonrep_jax.studies.publishing import check_marks


@dataclass(frozen=True, kw_only=True)
class PaperConfig:
    scale: str = setting(
        "cpu",
        parsing.choice(*SCALES),
        "cpu: an estimated three to five hours on two cores. paper: the full grid, for a GPU or a cluster",
    )
    out: Path | None = setting(None, parsing.path, "the sweep's folder (auto: runs/paper-SCALE)")
    train: bool = study_flags.train_setting("draw and judge what is there")
    readme: Path | None = study_flags.readme_setting("table of verdicts is")

    def __post_init__(self) -> None:
        read_settings(self)
        check_marks(self.readme, "verdicts")

    @property
    def folder(self) -> Path:
        return self.out or Path("runs", f"paper-{self.scale}")


OPTIONS = [*flags.options_of(PaperConfig), *sweep.HOW, cache.OPTION]


def main(args: Sequence[str]) -> int:
    given, _ = flags.parse(args, OPTIONS)
    how = {name: given.pop(name) for name, *_ in sweep.HOW if name in given}
    if not parsing.named("dry_run", parsing.boolean, how.get("dry_run", True)):
        del how["dry_run"]
    config, cached = study_flags.read(PaperConfig, given)
    if how and not config.train:
        raise SettingError(next(iter(how)), "has no effect with --notrain")
    if how and config.readme:
        raise SettingError("readme", f"has no effect with --{next(iter(how))}")
    status = sweep.run(SCALES[config.scale](), config.folder, how, cached) if config.train else 0
    if not how:
        from canonrep_jax.studies.paper.report import report  # and so matplotlib

        found = report(load_sweep(config.folder), config.scale)
        study_flags.conclude(found, config.folder, config.readme, "The verdicts and the figures")
    elif "executor" in how:
        print("When the jobs have ended, run this with --notrain in place of the cluster's flags.")
    return status
