"""What a run trains on, stage by stage, and the points that it is measured on."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from canonrep_jax.boolean.analysis import Problem
from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.boolean.measures import squared_norm, stepping_stones
from canonrep_jax.boolean.polynomial import Points, Polynomial, cube

SPARSE_RATE = 0.01  # how often a sparse sample's coordinate is -1
DEGREE_STAGES = 4  # balls of radius d/4, d/2, 3d/4 and d


class Curriculum(NamedTuple):
    """Stage i draws from the first `sizes[i]` points, and has the target with row i of the coefficients.

    Training begins with the first stage that has any points.
    """

    points: Any  # [points, d]
    sizes: Any  # [stages]
    monomials: Any  # [terms, d]: True for each one's variables
    coefficients: Any  # [stages, terms]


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
    """The same for all seeds. Its random stream is no seed's."""
    whole = 2**config.d <= config.eval_points
    return cube(config.d) if whole else random_points(np.random.RandomState([0, 1]), config.eval_points, config.d)


def training_points(config: BooleanConfig, seed: int) -> Points:
    """Sparse samples come first. An online run has none, and gets one to keep the shapes."""
    if config.samples is None:
        points = cube(config.d) if config.problem.unseen else np.ones((1, config.d), np.int8)
        return points[~is_unseen(config.problem, points)]
    rng, sparse = np.random.RandomState(seed), config.sparse_samples
    return np.vstack(
        [random_points(rng, sparse, config.d, SPARSE_RATE), random_points(rng, config.samples - sparse, config.d)]
    )


def targets(config: BooleanConfig) -> list[Polynomial]:
    """With intermediate targets, f comes first with its stepping stones, each as strong as its mean term."""
    f = config.problem.f
    if config.curriculum != "targets":
        return [f]
    return [dict.fromkeys(stepping_stones(f), Fraction((squared_norm(f) / len(f)) ** 0.5)) | f, f]


def course(config: BooleanConfig, seed: int) -> Curriculum:
    points, stages = training_points(config, seed), targets(config)
    sizes = [len(points)] * len(stages)
    if config.curriculum == "degree":
        weights = (points < 0).sum(axis=1)
        points = points[np.argsort(weights, kind="stable")]
        sizes = [(weights <= config.d * i / DEGREE_STAGES).sum() for i in range(1, DEGREE_STAGES + 1)]
    elif config.curriculum == "mixture":
        sizes = [config.sparse_samples, len(points)]
    coefficients = [[float(f.get(S, 0)) for S in stages[0]] for f in stages] * (len(sizes) // len(stages))
    monomials = [np.isin(np.arange(config.d), S) for S in stages[0]]
    return Curriculum(points, np.array(sizes, np.int32), np.array(monomials), np.array(coefficients, np.float32))
