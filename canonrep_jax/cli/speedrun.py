"""canonrep speedrun [flags]

Tune weight decay, Grokfast, ⊥Grad, StableMax, Muon, Lion and the canonical methods alike, and rank them by steps,
examples, seconds and the least data. It takes an estimated twelve hours on one core. The same command resumes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from canonrep_jax import parsing
from canonrep_jax.cli import cache, flags, study_flags
from canonrep_jax.config.fields import read_settings, setting
from canonrep_jax.errors import SettingError
from canonrep_jax.studies.publishing import Report, check_marks
from canonrep_jax.studies.speedrun import design


@dataclass(frozen=True, kw_only=True)
class SpeedrunConfig:
    methods: Sequence[str] | None = setting(
        None,
        parsing.several(parsing.choice(*design.METHODS)),
        f"which to train, of {', '.join(design.METHODS)}; other processes may take the rest (auto: all)",
    )
    fractions: Sequence[float] | None = setting(
        None, parsing.several(parsing.share("(0, 1)")), "at which training fractions to train them (auto: all)"
    )
    train: bool = study_flags.train_setting("rank what is in trials.csv")
    time: bool = setting(True, parsing.boolean, "time each method's step anew; run nothing else meanwhile")
    out: Path = setting("runs/speedrun", parsing.path, "the folder for the leaderboard and trials.csv")
    readme: Path | None = study_flags.readme_setting("leaderboard is")

    def __post_init__(self) -> None:
        read_settings(self)
        check_marks(self.readme, "leaderboard")
        for name in ("methods", "fractions"):
            if getattr(self, name) and not self.train:
                raise SettingError(name, "has no effect with --notrain")
        offered = {cell.problem.frac for cell in design.DESIGN.cells(self.methods or design.DESIGN.methods)}
        if others := set(self.fractions or ()) - offered:
            listed = ", ".join(map(str, sorted(offered)))
            raise SettingError("fractions", f"{min(others)} is not one of these methods' fractions, {listed}")


def speedrun(config: SpeedrunConfig) -> Report:
    from canonrep_jax.studies.speedrun import kept, protocol, report, trials  # and so JAX

    rules = design.DESIGN

    def train(trial: protocol.Trial) -> protocol.Outcome:
        if config.fractions and trial.cell.problem.frac not in config.fractions:
            raise protocol.Untrained
        outcome = trials.run_trial(rules, trial)
        labels = ", ".join(map(str, trial.labels.values()))
        print(f"{labels}: {outcome.val_acc:.1%} at step {outcome.steps_done:,}", flush=True)
        return outcome

    if config.train:
        protocol.contest(rules, config.methods or rules.methods, kept.remembering(rules, config.out, train))
    finished = report.finished_trials(rules, config.out)
    return report.report(rules, finished, config.out, trials.step_times(rules, finished) if config.time else None)


OPTIONS = [*flags.options_of(SpeedrunConfig), cache.OPTION]


def main(args: Sequence[str]) -> int:
    given, _ = flags.parse(args, OPTIONS)
    config, cached = study_flags.read(SpeedrunConfig, given)
    if config.train or config.time:
        cache.start_jax(cached)
    study_flags.conclude(speedrun(config), config.out, config.readme, "The leaderboard, its figure and every trial")
    return 0
