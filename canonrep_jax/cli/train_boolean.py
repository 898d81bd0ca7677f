"""canonrep train_boolean --experiment=NAME [flags]

Train networks on a function on {±1}^d, and draw what theory predicts over what they learn. A setting that is left out
is the experiment's own. Each default takes under ten minutes on two cores, and the same command resumes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from canonrep_jax import parsing
from canonrep_jax.cli import cache, flags, study_flags
from canonrep_jax.config.fields import setting
from canonrep_jax.errors import SettingError
from canonrep_jax.studies.boolean.settings import EXPERIMENTS, ExperimentSettings
from canonrep_jax.studies.publishing import check_marks


@dataclass(frozen=True, kw_only=True)
class TrainBooleanConfig(ExperimentSettings):
    experiment: str | None = setting(
        None, parsing.choice(*EXPERIMENTS, synonyms={"mean-field": "mean_field"}), ", ".join(EXPERIMENTS)
    )
    out: Path | None = setting(None, parsing.path, "the folder for the figure and the runs (auto: runs/boolean/NAME)")
    readme: Path | None = study_flags.readme_setting("verdicts on NAME are")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.experiment is None:
            raise SettingError("experiment", f"name one of {', '.join(EXPERIMENTS)}")
        check_marks(self.readme, self.experiment)

    @property
    def folder(self) -> Path:
        return self.out or Path("runs", "boolean", str(self.experiment))


OPTIONS = [*sorted(flags.options_of(TrainBooleanConfig), key=lambda option: option.name != "experiment"), cache.OPTION]


def main(args: Sequence[str]) -> int:
    given, _ = flags.parse(args, OPTIONS)
    config, cached = study_flags.read(TrainBooleanConfig, given)
    cache.start_jax(cached)
    from canonrep_jax.studies.boolean.report import report  # and so JAX, which a bad flag need not wait for

    found = report(str(config.experiment), config, config.folder)
    print()
    study_flags.conclude(found, config.folder, config.readme, "The figure, the measurements and the runs")
    return 0
