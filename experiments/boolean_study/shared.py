"""What the Boolean experiments share. In their figures a measurement is solid, and a prediction is dashed.

An experiment is a function from a `Request` and a way to train, to an `Outcome`.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from canonrep_jax import Result, SettingError
from canonrep_jax.boolean import BooleanConfig, analyze, parse_polynomial
from common import Finding
from drawing import COLOURS, only_ticks

MAX_D = 1000
MAX_WHOLE_CUBE = 16  # variables, for a run with unseen points
MAX_NAME = 40
GOAL = 1e-3  # the seen loss, as a share of E[f²], at which a run with unseen points stops
FITTED = 0.05  # and at which it counts
CLOSE = 0.25  # of the way from the interpolator to the target

Train = Callable[[str, BooleanConfig], Result]  # takes a label for the folder


class Outcome(NamedTuple):
    figure: Figure
    table: pd.DataFrame  # the measurements that the findings rest on
    findings: dict[str, Finding]  # by the prediction that each puts to the test


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """What the user has asked for. None is the experiment's own choice."""

    f: str | None = None
    unseen: str | None = None
    radius: Sequence[int] | None = None
    d: Sequence[int] | None = None
    width: Sequence[int] | None = None
    steps: int | None = None
    seed: int = 42
    num_seeds: int = 5

    def refuse(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise SettingError(name, "has no effect on this experiment")

    def one(self, name: str, default: int) -> int:
        first, *others = getattr(self, name) or [default]
        if others:
            raise SettingError(name, "this experiment takes one value")
        return first

    def dimensions(self, f: str, defaults: Sequence[int], limit: int = MAX_D, unseen: str | None = None) -> list[int]:
        """Return the numbers of variables that were given, or else the defaults, raised to hold the target."""
        least = analyze(f, unseen=unseen, d=min(self.d) if self.d else None)["d"]
        chosen = sorted(self.d or {max(d, least) for d in defaults})
        if chosen[-1] > limit:
            problem = f"{chosen[-1]} variables are over this experiment's limit of {limit}"
            raise SettingError("d" if self.d else "f", problem)
        return chosen

    def dimension(self, f: str, default: int, limit: int = MAX_D, unseen: str | None = None) -> int:
        return self.dimensions(f, [self.one("d", default)], limit, unseen)[0]

    def config(self, steps: int, evaluations: int = 40, **settings: Any) -> BooleanConfig:
        """Add the user's seeds and steps. Evaluations keep their spacing, so that more steps carry a run on."""
        schedule: dict[str, Any] = {"steps": self.steps or steps, "eval_every": max(steps // evaluations, 1)}
        return BooleanConfig(seed=self.seed, num_seeds=self.num_seeds, **schedule | settings)


def energy(f: str) -> float:
    """Return E[f²], of which the goals are shares."""
    return float(sum(c * c for c in parse_polynomial(f).values()))


def characters(monomials: Iterable[Sequence[int]], points: np.ndarray) -> np.ndarray:
    """Evaluate each monomial at each point, as [points, monomials]."""
    return np.array([points[:, list(S)].prod(axis=1) for S in monomials], float).T


def values_at(f: str, points: np.ndarray) -> np.ndarray:
    target = parse_polynomial(f)
    return characters(target, points) @ np.array(list(target.values()), float)


def variables_of(key: str) -> tuple[int, ...]:
    """Read a monomial as `analyze` and the run folders name it: "0,2" is x0·x2."""
    return tuple(int(i) for i in key.split(",") if i)


def exponent(table: pd.DataFrame, x: str, y: str) -> float:
    """Fit the slope of the median y against x, on log axes. A median that is not finite is left out."""
    medians = table.groupby(x)[y].median().replace([np.inf, 0], np.nan).dropna()
    return float(np.polyfit(np.log(medians.index), np.log(medians), 1)[0]) if len(medians) > 1 else np.nan


def short(f: str) -> str:
    text = " ".join(f.split()).replace("$", "")
    return text if len(text) <= MAX_NAME else f"{text[: MAX_NAME - 1]}…"


def draw_coefficients(ax: Axes, result: Result, predicted: Mapping[str, float | None], held_out: bool = False) -> None:
    """Draw the learned coefficients of these monomials over the steps, each seed's in a thin line."""
    modes = result.spectrum["mode"].tolist()
    name = "test_coefficient" if held_out else "coefficient"
    for key, colour in zip([key for key in predicted if key in modes], COLOURS, strict=False):
        values = pd.DataFrame(result.spectrum[name][:, :, modes.index(key)], result.spectrum["step"])
        monomial = "·".join(f"x{i}" for i in variables_of(key)) or "1"
        ax.plot(values, color=colour, linewidth=0.5, alpha=0.4)
        ax.plot(values.mean(axis=1), color=colour, label=short(monomial))
        if (level := predicted[key]) is not None:
            ax.axhline(level, color=colour, linestyle="--", linewidth=1)
    ax.set(xlabel="step", ylabel="Fourier coefficient, on held-out points" if held_out else "Fourier coefficient")


def seeds_and_median(ax: Axes, table: pd.DataFrame, x: str, y: str, colour: str, label: str) -> None:
    ax.plot(table[x], table[y].replace(np.inf, np.nan), "o", color=colour, markersize=3.5, alpha=0.4, mew=0)
    ax.plot(table.groupby(x)[y].median().replace(np.inf, np.nan), "_-", color=colour, label=label)


def log_ticks(ax: Axes, values: Sequence[int], label: str) -> None:
    ax.set(xscale="log", xlabel=label)
    only_ticks(ax.xaxis, values)
