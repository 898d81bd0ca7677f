"""One condition of a Boolean experiment: all that decides what its seeds learn."""

import dataclasses
from functools import cached_property
from pathlib import Path

from canonrep_jax import parsing
from canonrep_jax.boolean import polynomial
from canonrep_jax.boolean.analysis import Problem
from canonrep_jax.config.fields import declared_in, read_settings, setting
from canonrep_jax.config.settings import MAX_WIDTH
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.parsing import choice, integer, non_negative, share

MAX_TERMS = 256
MAX_D = 1000
MAX_WHOLE_CUBE = 16
MAX_POINTS = 2**24
MODELS = ("mlp", "mean_field", "mean_field_sigmoid", "lazy", "random_features", "transformer", "monomials")
SCHEDULE = ("steps",)  # may change when a run is resumed
BUILT_IN = ("model", "width")  # the settings that the user's own model replaces
STAGE_ENDS = ("stage_loss", "stage_steps")


def _text(value: object) -> str:
    require_type("f", value, str, "text, such as 'x0*x1 + x2'")
    return str(value)


def _limit(value: object) -> int | None:
    """Read a number of steps, where 0 stands for no limit."""
    return integer(0)(value) or None


@dataclasses.dataclass(frozen=True, kw_only=True)
class BooleanConfig:
    """A function on {±1}^d and how to learn it, for `train` and `sweep`. The loss is half the mean square error.

    With none of `unseen`, `radius` and `samples`, each step draws new points from the whole cube. The arguments
    are the fields below, each declared with its help.

    >>> BooleanConfig(f="x0*x1 + x2", unseen="x0=-1,x1=-1", lr="1e-4").d
    3
    """

    task: str = setting("boolean", choice("boolean"), "it tells the folder from a transformer's")
    f: str = setting("staircase:3", _text, "the target: a polynomial, or parity:K, staircase:K or majority:K")
    d: int = setting(None, integer(1, MAX_D), "the number of variables (auto: as many as are named)")
    seed: int = setting(42, integer(0), "the first seed")
    num_seeds: int = setting(5, integer(1, 100), "how many consecutive seeds to train")

    unseen: str | None = setting(None, lambda value: value, "the equations of the points that are not trained on")
    radius: int | None = setting(None, integer(0), "train on the points with at most this many coordinates at -1")
    samples: int | None = setting(None, integer(1, MAX_POINTS), "a training set of this size, drawn for each seed")
    sparse_share: float = setting(0.0, share("[0, 1]"), "the share of that set in which a coordinate is rarely -1")

    curriculum: str | None = setting(None, choice("degree", "mixture", "targets"), "train in stages of this kind")
    stage_loss: float = setting(0.0, non_negative, "a stage ends when its recent loss is under this")
    stage_steps: int | None = setting(None, _limit, "or after this many steps, if they are given")

    model: str = setting("mlp", choice(*MODELS), "a built-in network; your own is an argument of train")
    width: int = setting(128, integer(0, MAX_WIDTH), "its width, or for monomials their highest degree")
    optimizer: str = setting("sgd", choice("sgd", "momentum", "adam"), "sgd, momentum (of 0.99) or adam")
    lr: float = setting(1e-3, non_negative, "the learning rate; a mean-field network multiplies it by its width")
    batch_size: int = setting(128, integer(1, MAX_POINTS), "points per step")

    steps: int = setting(2000, integer(0), "the most steps to train for")
    eval_every: int = setting(100, integer(1), "steps between evaluations")
    eval_points: int = setting(2**15, integer(1, MAX_POINTS), "the whole cube, or if it is larger this power of two")
    goal: float | None = setting(None, non_negative, "stop when every seed's loss on the seen points is at most this")
    out: Path | str | None = setting(None, parsing.path, "the run folder (auto: named after the settings, under runs/)")

    def __post_init__(self) -> None:
        read_settings(self)
        require_type("unseen", self.unseen, str | None, "text, such as 'x0=-1,x1=-1'")
        object.__setattr__(self, "d", self.problem.d)
        if not polynomial.degree(self.problem.f) or len(self.problem.f) > MAX_TERMS:
            raise SettingError("f", f"a target to train on has a variable, and at most {MAX_TERMS} terms")
        if not self.width and self.model != "monomials":
            raise SettingError("width", "0 is less than 1")
        if self.eval_points.bit_count() > 1:
            raise SettingError("eval_points", f"{self.eval_points} is no power of two")
        self._check_what_is_seen()

    def _check_what_is_seen(self) -> None:
        if self.problem.unseen and self.samples:
            raise SettingError("samples", "cannot go with unseen or radius: each says what is seen")
        if self.d > (limit := MAX_WHOLE_CUBE if self.problem.unseen else MAX_D):
            raise SettingError("d", f"{self.d} variables are over the limit of {limit}")
        if self.radius is not None and self.eval_points < 2**self.d:
            raise SettingError("eval_points", f"a radius needs the whole cube, of {2**self.d} points")
        if self.samples is None and (self.sparse_share or self.curriculum == "mixture"):
            raise SettingError("samples", "sparse points are a share of a training set; give its size")
        if self.curriculum == "degree" and self.online:
            raise SettingError("curriculum", "degree sorts a training set; give samples, unseen or radius")
        if self.curriculum and not (self.stage_steps or self.stage_loss):
            raise SettingError("stage_steps", "nothing would end a stage; give stage_steps, stage_loss or both")

    @cached_property
    def problem(self) -> Problem:
        return Problem.read(self.f, self.unseen, self.radius, self.d)

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.num_seeds)

    @property
    def online(self) -> bool:
        return self.samples is None and self.problem.unseen is None

    @property
    def sparse_samples(self) -> int:
        return round(self.sparse_share * (self.samples or 0))


DEFAULTS = {name: declared.default for name, declared in declared_in(BooleanConfig).items() if name != "out"}
