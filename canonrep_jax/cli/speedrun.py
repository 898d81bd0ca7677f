"""canonrep speedrun [flags]

Tune weight decay, Grokfast, ⊥Grad, StableMax and the given and the found penalty alike, and rank them by steps,
seconds and the least data. It takes an estimated six hours on one core. The same command resumes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from canonrep_jax import parsing
from canonrep_jax.cli import cache, flags
from canonrep_jax.errors import SettingError
from canonrep_jax.settings.fields import read_settings, setting
from canonrep_jax.studies.publishing import check_marks, publish
from canonrep_jax.studies.speedrun import design


@dataclass(frozen=True, kw_only=True)
class SpeedrunConfig:
    methods: Sequence[str] | None = setting(
        None,
        parsing.several(parsing.choice(*design.METHODS)),
        f"which to train, of {', '.join(design.METHODS)}; other processes may take the rest (auto: all)",
    )
    train: bool = setting(True, parsing.boolean, "train what is missing, or only rank what is in trials.csv")
    time: bool = setting(True, parsing.boolean, "time each method's step anew; run nothing else meanwhile")
    out: Path = setting("runs/speedrun", parsing.path, "the folder for the leaderboard, with a sweep per method")
    readme: Path | None = setting(None, parsing.path, "a document whose marked leaderboard is to be replaced")

    def __post_init__(self) -> None:
        read_settings(self)
        check_marks(self.readme, "leaderboard")
        if self.methods and not self.train:
            raise SettingError("methods", "has no effect with --notrain")


def speedrun(config: SpeedrunConfig) -> str:
    """Returns the leaderboard."""
    from canonrep_jax.studies.speedrun import protocol, report, trials  # and so JAX

    contest, methods = design.DESIGN, config.methods or design.DESIGN.methods
    for cell in contest.cells if config.train else ():
        if cell.method in methods and protocol.is_due(cell, report.kept_trials(contest, config.out)):
            report.add_trials(contest, config.out, cell, trials.compete(contest, cell, config.out))
    report.read_trials(config.out)  # with none, there is nothing to time for
    times = trials.step_times(contest) if config.time else None
    found = report.report(contest, config.out, times)
    publish(found, config.out, config.readme)
    return found.text.rpartition("\n\n")[0]


OPTIONS = [*flags.options_of(SpeedrunConfig), cache.OPTION]


def main(args: Sequence[str]) -> int:
    given, _ = flags.parse(args, OPTIONS)
    cached, config = cache.wanted(given), SpeedrunConfig(**given)
    if config.train or config.time:
        cache.start_jax(cached)
    print(f"{speedrun(config)}\n\nThe leaderboard, its figure and every trial are in {config.out}")
    return 0
