"""canonrep speedrun [flags]

Tune weight decay, Grokfast, ⊥Grad, StableMax and the given and the found penalty alike, and rank them by steps,
seconds and the least data. It takes an estimated six hours on one core. The same command resumes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from canonrep_jax import parsing
from canonrep_jax.cli import cache, flags, study_flags
from canonrep_jax.errors import SettingError
from canonrep_jax.settings.fields import read_settings, setting
from canonrep_jax.studies.publishing import Report, check_marks
from canonrep_jax.studies.speedrun import design


@dataclass(frozen=True, kw_only=True)
class SpeedrunConfig:
    methods: Sequence[str] | None = setting(
        None,
        parsing.several(parsing.choice(*design.METHODS)),
        f"which to train, of {', '.join(design.METHODS)}; other processes may take the rest (auto: all)",
    )
    train: bool = study_flags.train_setting("rank what is in trials.csv")
    time: bool = setting(True, parsing.boolean, "time each method's step anew; run nothing else meanwhile")
    out: Path = setting("runs/speedrun", parsing.path, "the folder for the leaderboard, with a sweep per method")
    readme: Path | None = study_flags.readme_setting("leaderboard is")

    def __post_init__(self) -> None:
        read_settings(self)
        check_marks(self.readme, "leaderboard")
        if self.methods and not self.train:
            raise SettingError("methods", "has no effect with --notrain")


def speedrun(config: SpeedrunConfig) -> Report:
    from canonrep_jax.studies.speedrun import protocol, report, trials  # and so JAX

    contest, methods = design.DESIGN, config.methods or design.DESIGN.methods
    for cell in contest.cells if config.train else ():
        if cell.method in methods and protocol.is_due(cell, report.kept_trials(contest, config.out)):
            report.add_trials(contest, config.out, cell, trials.compete(contest, cell, config.out))
    report.read_trials(config.out)  # with none, there is nothing to time for
    times = trials.step_times(contest) if config.time else None
    return report.report(contest, config.out, times)


OPTIONS = [*flags.options_of(SpeedrunConfig), cache.OPTION]


def main(args: Sequence[str]) -> int:
    given, _ = flags.parse(args, OPTIONS)
    config, cached = study_flags.read(SpeedrunConfig, given)
    if config.train or config.time:
        cache.start_jax(cached)
    study_flags.conclude(speedrun(config), config.out, config.readme, "The leaderboard, its figure and every trial")
    return 0
