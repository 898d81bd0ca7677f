"""canonrep study --study=NAME [flags]

Run one of the studies that go beyond the paper, and draw it. The same command resumes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from canonrep_jax import parsing
from canonrep_jax.cli import cache, flags, study_flags
from canonrep_jax.config.fields import read_settings, setting
from canonrep_jax.errors import SettingError
from canonrep_jax.studies.publishing import check_marks

NAMES = ("power", "scaffold", "standard", "found", "lengths", "signs")


@dataclass(frozen=True, kw_only=True)
class StudyConfig:
    study: str | None = setting(
        None,
        parsing.choice(*NAMES),
        "power (Power et al.'s tasks), scaffold (the penalty taken away), standard (the presets), found (the search), "
        "lengths (words) or signs (the diagnostics)",
    )
    out: Path | None = setting(None, parsing.path, "the study's folder (auto: runs/STUDY)")
    train: bool = study_flags.train_setting("draw what is there")
    readme: Path | None = study_flags.readme_setting("table is")

    def __post_init__(self) -> None:
        read_settings(self)
        if not self.study:
            raise SettingError("study", f"name one of {', '.join(NAMES)}")
        check_marks(self.readme, self.study)


OPTIONS = [*flags.options_of(StudyConfig), cache.OPTION]


def main(args: Sequence[str]) -> int:
    given, _ = flags.parse(args, OPTIONS)
    config, cached = study_flags.read(StudyConfig, given)
    from canonrep_jax.studies import (
        group_search,
        lengths,
        power,
        scaffold,
        standard,
        warning_signs,
    )  # and so matplotlib

    studies = (power, scaffold, standard, group_search, lengths, warning_signs)
    study = studies[NAMES.index(str(config.study))]
    out = config.out or Path("runs", str(config.study))
    if config.train:
        cache.start_jax(cached)
        study.run(out)
    study_flags.conclude(study.report(out), out, config.readme, "The table and the figure")
    return 0
