"""What a run trains on, stage by stage, and the points that it is measured on."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from canonrep_jax.boolean import polynomial as poly
from canonrep_jax.boolean.analysis import Problem
from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.boolean.polynomial import Monomial, Points, cube, squared_norm, stepping_stones
from canonrep_jax.folders.history import Arrays

SPARSE_RATE = 0.01  # how often a sparse sample's coordinate is -1
DEGREE_STAGES = 4  # balls of radius d/4, d/2, 3d/4 and d
MAX_TRACKED = 64

Outputs = Float[np.ndarray, "runs points"]


class Curriculum(NamedTuple):
    """Stage i draws from the first `sizes[i]` points, and has the target with row i of the coefficients.

    Training begins with the first stage that has any points.
    """

    points: Points
    sizes: Int[np.ndarray, " stages"]
    monomials: Bool[np.ndarray, "terms d"]  # True for each one's variables
    coefficients: Float[np.ndarray, "stages terms"]


def random_points(rng: np.random.RandomState, count: int, d: int, rate: float = 0.5) -> Points:
    return np.where(rng.random_sample((count, d)) < rate, -1, 1).astype(np.int8)


def is_unseen(problem: Problem, points: Points) -> Bool[np.ndarray, " points"]:
    if problem.unseen is None:
        return np.zeros(len(points), bool)
    return problem.unseen.probability(points, list(range(problem.d)), problem.d) > 0.5


def is_among(points: Points, others: Points) -> Bool[np.ndarray, " points"]:
    def as_bytes(rows: Points) -> np.ndarray:
        bits = np.ascontiguousarray(np.packbits(rows < 0, axis=1))
        return bits.view(f"S{bits.shape[1]}")[:, 0]

    return np.isin(as_bytes(points), as_bytes(others))


def evaluation_points(config: BooleanConfig) -> Points:
    """Return the whole cube, or a sample of it that is the same for all seeds and is no seed's own."""
    if 2**config.d <= config.eval_points:
        return cube(config.d)
    return random_points(np.random.RandomState([0, 1]), config.eval_points, config.d)


def training_points(config: BooleanConfig, seed: int) -> Points:
    """Return the points that one seed of a Boolean run trains on.

    Args:
        config: The run's.
        seed: The seed, which decides the draw if the config has `samples`.

    Returns:
        An array [points, d] of ±1, with any sparse samples first. An online run has one placeholder.
    """
    if config.samples is None:
        points = cube(config.d) if config.problem.unseen else np.ones((1, config.d), np.int8)
        return points[~is_unseen(config.problem, points)]
    rng = np.random.RandomState(seed)
    sparse = random_points(rng, config.sparse_samples, config.d, SPARSE_RATE)
    return np.vstack([sparse, random_points(rng, config.samples - len(sparse), config.d)])


def course(config: BooleanConfig, seed: int) -> Curriculum:
    """Lay out one seed's stages. A run with no curriculum has one."""
    f = config.problem.f
    points = training_points(config, seed)
    stages = [(len(points), f)]  # each one's number of points, and its target
    if config.curriculum == "degree":
        weights = (points < 0).sum(axis=1)
        points = points[np.argsort(weights, kind="stable")]
        radii = [config.d * i / DEGREE_STAGES for i in range(1, DEGREE_STAGES + 1)]
        stages = [((weights <= radius).sum(), f) for radius in radii]
    elif config.curriculum == "mixture":
        stages.insert(0, (config.sparse_samples, f))
    elif config.curriculum == "targets":
        mean_term = Fraction((squared_norm(f) / len(f)) ** 0.5)
        stages.insert(0, (len(points), dict.fromkeys(stepping_stones(f), mean_term) | f))
    sizes, targets = zip(*stages, strict=True)
    coefficients = [[float(target.get(S, 0)) for S in targets[0]] for target in targets]
    monomials = [np.isin(np.arange(config.d), S) for S in targets[0]]
    return Curriculum(points, np.array(sizes, np.int32), np.array(monomials), np.array(coefficients, np.float32))


def tracked(config: BooleanConfig) -> list[Monomial]:
    """List the monomials to follow: the target's, and then the interpolator's."""
    return list(config.problem.f | config.problem.interpolator)[:MAX_TRACKED]


def shares(chosen: Bool[np.ndarray, "runs points"]) -> Outputs:
    """Weigh each point for a mean over the chosen ones, which is NaN if there are none."""
    count = chosen.sum(axis=1, keepdims=True)
    return chosen / np.where(count > 0, count, np.nan)


def spread_over(points: Points, most: int) -> Points:
    """Take points at even intervals, so that the sparse ones keep their share."""
    count = min(len(points), most)
    return points[np.arange(count) * len(points) // count]


class Measurer:
    """The metrics of a config's seeds. A seed is tested on what it does not train on, or all if online."""

    def __init__(self, config: BooleanConfig) -> None:
        problem = config.problem
        self.config = config
        self.points = evaluation_points(config)
        self.target = poly.values_at(problem.f, self.points)
        self.unseen = is_unseen(problem, self.points)
        self.characters = poly.characters(tracked(config), self.points).astype(float)
        self.coefficients = np.array([problem.f.get(S, 0) for S in tracked(config)], float)
        if problem.unseen:  # d is then small enough for the whole cube
            self.interpolator = poly.truth_table(problem.interpolator, range(config.d))[poly.rows_of(self.points)]
        drawn = [training_points(config, seed) for seed in config.seeds] if config.samples else []
        self.samples = [spread_over(each, config.eval_points) for each in drawn]  # by seed
        self.sample_targets = np.array([poly.values_at(problem.f, each) for each in self.samples])
        if drawn:
            self.test_shares = shares(np.array([~is_among(self.points, each) for each in drawn]))
        else:
            self.test_shares = shares(self.unseen[None] | config.online)

    def __call__(self, g: Outputs, on_samples: Float[np.ndarray, "runs samples"] | None = None) -> Arrays:
        """Measure the outputs g. A coefficient is the target's plus the error's, which is less noisy."""
        error = g - self.target[None]
        right = g * self.target[None] > 0
        seen_error = error[:, ~self.unseen] if on_samples is None else on_samples - self.sample_targets
        row = {
            "test_loss": (self.test_shares * np.square(error)).sum(axis=1),
            "test_acc": (self.test_shares * right).sum(axis=1),
            "seen_loss": np.square(seen_error).mean(axis=1),
            "cube_loss": np.square(error).mean(axis=1),
            "cube_acc": right.mean(axis=1),
            "coefficient": self.coefficients[None] + error @ self.characters.T / len(self.points),
        }
        if self.samples:
            row["test_coefficient"] = self.coefficients[None] + (self.test_shares * error) @ self.characters.T
        if self.unseen.any():
            row["gotu_mse"] = row["test_loss"]
            row["interpolator_distance"] = np.square(g - self.interpolator[None])[:, self.unseen].mean(axis=1)
        if self.config.radius is not None:
            row |= by_weight_and_degree(g, self.target)
        return row


def by_weight_and_degree(g: Outputs, target: Float[np.ndarray, " points"]) -> Arrays:
    """Measure outputs on the whole cube by the points' weight, and by the monomials' degree."""
    count = np.bitwise_count(np.arange(len(target)))  # a point's weight, and a monomial's degree
    masses = np.square([poly.walsh_hadamard(each) / len(target) for each in g])
    levels = range(count.max() + 1)
    return (
        {f"acc_weight_{w}": (g * target[None] > 0)[:, count == w].mean(axis=1) for w in levels}
        | {f"loss_weight_{w}": np.square(g - target[None])[:, count == w].mean(axis=1) for w in levels}
        | {f"mass_degree_{k}": masses[:, count == k].sum(axis=1) for k in levels}
    )


def first_layer(w: Float[np.ndarray, "runs d m"], initial: Float[np.ndarray, "runs d m"], support: list[int]) -> Arrays:
    """Measure how far the first layer has moved, and its size on and off the target's support."""
    inside = np.isin(np.arange(w.shape[1]), support)
    squares = np.square(w).mean(axis=2)
    return {
        "movement": np.linalg.norm(w - initial, axis=(1, 2)) / np.linalg.norm(initial, axis=(1, 2)),
        "support_weight": np.sqrt(squares[:, inside].mean(axis=1)),
        "other_weight": np.sqrt(squares[:, ~inside].sum(axis=1) / max((~inside).sum(), 1)),
    }
