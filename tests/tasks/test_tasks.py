import numpy as np
import pytest

from canonrep_jax.tasks.irreps import cyclic_irreps
from canonrep_jax.tasks.splits import shuffled_pairs
from canonrep_jax.tasks.task import canonical_decomposition, modular_task

ARITHMETIC = {
    "add": lambda a, b, p: (a + b) % p,
    "sub": lambda a, b, p: (a - b) % p,
    "mul": lambda a, b, p: a * b % p,
    "div": lambda a, b, p: a * pow(b, -1, p) % p,
}


@pytest.mark.parametrize("p", [3, 5, 7, 41, 113])
@pytest.mark.parametrize("name", ARITHMETIC)
def test_labels_are_pythons_arithmetic(name, p):
    elements = list(range(p) if name in ("add", "sub") else range(1, p))
    expected = [[elements.index(ARITHMETIC[name](a, b, p)) for b in elements] for a in elements]
    assert modular_task(name, p).labels.tolist() == expected
    assert canonical_decomposition(name, p).elements.tolist() == elements


@pytest.mark.parametrize(("p", "root"), [(3, 2), (7, 3), (41, 6), (113, 3), (191, 19), (1009, 11)])
def test_logarithm_is_to_the_smallest_primitive_root(p, root):
    decomposition = canonical_decomposition("div", p)
    assert decomposition.generator == root
    assert [pow(root, int(t), p) for t in decomposition.discrete_log] == list(range(1, p))


@pytest.mark.parametrize("n", [2, 3, 4, 12, 13, 112])
def test_projectors_are_idempotent_orthogonal_and_complete(n):
    irreps = cyclic_irreps(np.random.default_rng(n).permutation(n))
    columns = [irreps.basis[:, irreps.mask([k])] for k in range(n // 2 + 1)]
    projectors = np.array([part @ part.T for part in columns])
    np.testing.assert_allclose(projectors.sum(axis=0), np.eye(n), atol=1e-12)
    np.testing.assert_allclose(projectors @ projectors, projectors, atol=1e-12)
    np.testing.assert_allclose(projectors[1:] @ projectors[:-1], 0, atol=1e-12)
    ranks = np.trace(projectors, axis1=1, axis2=2).round().tolist()
    assert ranks == [1 if k == 0 or 2 * k == n else 2 for k in range(n // 2 + 1)]


def test_multiplicative_modes_follow_the_logarithm():
    irreps = modular_task("mul", 13).irreps
    for t in range(12):
        expected = np.cos(2 * np.pi * np.arange(7) * t / 12)
        np.testing.assert_allclose(irreps.characters[:, pow(2, t, 13) - 1], expected, atol=1e-12)


@pytest.mark.parametrize(("modes", "faithful"), [([5], True), ([2], False), ([2, 4, 6], False), ([2, 3], True)])
def test_a_sum_can_be_faithful_when_its_parts_are_not(modes, faithful):
    assert modular_task("mul", 13).irreps.is_faithful(modes) == faithful


def test_a_seeds_split_never_changes():
    assert shuffled_pairs(3, 42).tolist() == [7, 1, 5, 0, 8, 2, 4, 3, 6]
    assert shuffled_pairs(3, 43).tolist() != shuffled_pairs(3, 42).tolist()
