"""What a user asks of an experiment, and what it gives back."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from canonrep_jax import Result, parsing
from canonrep_jax.boolean import polynomial, syntax
from canonrep_jax.boolean.analysis import Problem
from canonrep_jax.boolean.config import MAX_D, MAX_TERMS, BooleanConfig
from canonrep_jax.config.fields import read_settings, setting
from canonrep_jax.config.settings import MAX_WIDTH, like_setting
from canonrep_jax.errors import SettingError
from canonrep_jax.studies.claims import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXPERIMENTS = ("leap", "regimes", "mean_field", "gotu", "length", "curriculum", "errors")
Train = Callable[[str, BooleanConfig], Result]  # takes a label for the folder


class Outcome(NamedTuple):
    figure: "Figure"
    table: pd.DataFrame  # the measurements that the findings rest on
    findings: dict[str, Finding]  # by the prediction that each puts to the test


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExperimentSettings:
    """None is the experiment's own choice."""

    f: str | None = setting(None, str, "your own target: a polynomial, or parity:K, staircase:K or majority:K")
    unseen: str | None = setting(None, str, "gotu: the equations of your target's unseen points")
    radius: Sequence[int] | None = setting(None, parsing.several(parsing.integer(0)), "length: the balls' radii")
    d: Sequence[int] | None = setting(
        None, parsing.several(parsing.integer(1, MAX_D)), "the number of variables; a list for leap and mean_field"
    )
    width: Sequence[int] | None = setting(
        None, parsing.several(parsing.integer(1, MAX_WIDTH)), "the networks' width; a list for regimes"
    )
    steps: int | None = setting(None, parsing.integer(1), "the most steps of each run")
    seed: int = like_setting("seed")
    num_seeds: int = setting(5, parsing.integer(1, 100), "how many consecutive seeds to train")

    def __post_init__(self) -> None:
        read_settings(self)
        if self.f is not None:
            f = parsing.named("f", syntax.polynomial, self.f)
            if not polynomial.degree(f) or len(f) > MAX_TERMS:
                raise SettingError("f", f"a target to train on has a variable, and at most {MAX_TERMS} terms")

    def refuse(self, *names: str) -> None:
        for name in (name for name in names if getattr(self, name) is not None):
            raise SettingError(name, "has no effect on this experiment")

    def one(self, name: str, default: int) -> int:
        first, *others = getattr(self, name) or [default]
        if others:
            raise SettingError(name, "this experiment takes one value")
        return first

    def dimensions(self, f: str, defaults: Sequence[int], limit: int = MAX_D, unseen: str | None = None) -> list[int]:
        """Those that were given, or else the defaults, raised to hold the target."""
        least = Problem.read(f, unseen, d=min(self.d) if self.d else None).d
        chosen = sorted(self.d or {max(d, least) for d in defaults})
        if chosen[-1] > limit:
            problem = f"{chosen[-1]} variables are over this experiment's limit of {limit}"
            raise SettingError("d" if self.d else "f", problem)
        return chosen

    def dimension(self, f: str, default: int, limit: int = MAX_D, unseen: str | None = None) -> int:
        self.one("d", default)
        return self.dimensions(f, [default], limit, unseen)[0]

    def config(self, steps: int, evaluations: int = 40, **settings: Any) -> BooleanConfig:
        """With the user's seeds and steps. Evaluations keep their spacing, so that more steps carry a run on."""
        schedule: dict[str, Any] = {"steps": self.steps or steps, "eval_every": max(steps // evaluations, 1)}
        return BooleanConfig(seed=self.seed, num_seeds=self.num_seeds, **schedule | settings)


def energy(f: str) -> float:
    """E[f²]. Goals are shares of it."""
    return polynomial.squared_norm(syntax.polynomial(f))


def last(result: Result) -> pd.DataFrame:
    """A row per seed."""
    return result.metrics.query("step == step.max()")
