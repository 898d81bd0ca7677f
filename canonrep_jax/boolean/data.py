"""What a run trains on, stage by stage, and the points that it is measured on."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from canonrep_jax.boolean.analysis import Problem
from canonrep_jax.boolean.measures import squared_norm, stepping_stones
from canonrep_jax.boolean.polynomial import Points, Polynomial, cube
from canonrep_jax.boolean.setup import Setup

SPARSE_RATE = 0.01  # how often a sparse sample's coordinate is -1
DEGREE_STAGES = 4  # balls of radius d/4, d/2, 3d/4 and d


class Course(NamedTuple):
    """Stage i draws from the first `sizes[i]` points, and has the target with row i of the coefficients."""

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


def evaluation_points(setup: Setup) -> Points:
    """The same for all seeds. Its random stream is no seed's."""
    whole = 2**setup.d <= setup.eval_points
    return cube(setup.d) if whole else random_points(np.random.RandomState([0, 1]), setup.eval_points, setup.d)


def training_points(setup: Setup, seed: int) -> Points:
    """Sparse samples come first. An online run has none, and gets one to keep the shapes."""
    if setup.samples is None:
        points = cube(setup.d) if setup.problem.unseen else np.ones((1, setup.d), np.int8)
        return points[~is_unseen(setup.problem, points)]
    rng, sparse = np.random.RandomState(seed), round(setup.sparse_share * setup.samples)
    return np.vstack(
        [random_points(rng, sparse, setup.d, SPARSE_RATE), random_points(rng, setup.samples - sparse, setup.d)]
    )


def targets(setup: Setup) -> list[Polynomial]:
    """With intermediate targets, f comes first with its stepping stones, each as strong as its mean term."""
    f = setup.problem.f
    if setup.curriculum != "targets":
        return [f]
    return [dict.fromkeys(stepping_stones(f), Fraction((squared_norm(f) / len(f)) ** 0.5)) | f, f]


def course(setup: Setup, seed: int) -> Course:
    points, stages = training_points(setup, seed), targets(setup)
    sizes = [len(points)] * len(stages)
    if setup.curriculum == "degree":
        weights = (points < 0).sum(axis=1)
        points = points[np.argsort(weights, kind="stable")]
        sizes = [max((weights <= setup.d * i / DEGREE_STAGES).sum(), 1) for i in range(1, DEGREE_STAGES + 1)]
    elif setup.curriculum == "mixture":
        sizes = [max(round(setup.sparse_share * len(points)), 1), len(points)]
    coefficients = [[float(f.get(S, 0)) for S in stages[0]] for f in stages] * (len(sizes) // len(stages))
    monomials = [np.isin(np.arange(setup.d), S) for S in stages[0]]
    return Course(points, np.array(sizes, np.int32), np.array(monomials), np.array(coefficients, np.float32))
