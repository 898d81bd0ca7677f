"""The search for a group, on tables whose group is known, and on tables that have none."""

import numpy as np
import pytest

from canonrep_jax import make_task
from canonrep_jax.tasks import group_search
from canonrep_jax.tasks.group_search import search
from canonrep_jax.tasks.groups import Group, named_group
from canonrep_jax.tasks.hidden_group import UNKNOWN, Finding, name_of, triples_of
from canonrep_jax.tasks.splits import SplitRule

pytestmark = pytest.mark.usefixtures("optimized")


def found_in(labels, frac, noise=0.0, seed=0, **options):
    split = SplitRule(frac, label_noise=noise).split(labels, seed)
    return search(triples_of(split.labels, split.train_mask), len(labels), seed, **options)


def projectors(irreps):
    return [(waves := irreps.basis[:, irreps.mask([k])]) @ waves.T for k in range(len(irreps.dims))]


@pytest.mark.parametrize(("name", "degree"), [("cyclic:30", 1), ("cyclic:2*cyclic:2*cyclic:6", 1), ("dihedral:11", 2)])
def test_the_same_structure_is_found_however_the_three_kinds_of_symbol_are_named(name, degree):
    task = make_task(name)
    a, b, c = (np.random.RandomState(i).permutation(task.n) for i in range(3))
    for labels, classes in ((task.labels, np.arange(task.n)), (c[task.labels[np.ix_(a, b)]], c)):
        finding = Finding.from_stored(found_in(labels, 0.5).stored())
        assert (name_of(finding.structure.group), finding.degree) == (name, degree)
        np.testing.assert_array_equal(finding.structure.completed(), labels)
        found = [P[np.ix_(classes, classes)] for P in projectors(finding.structure.imposed_on(task)[0].irreps)]
        assert all(any(np.allclose(P, Q, atol=1e-6) for Q in found) for P in projectors(task.irreps))


@pytest.mark.slow
def test_twenty_random_tables_have_nothing():
    tables = np.random.RandomState(0).randint(13, size=(20, 13, 13))
    findings = [found_in(table, 0.7) for table in tables]
    assert all(finding.reserved == 20 and finding.structure is None for finding in findings)


def test_a_latin_square_that_is_no_groups_has_nothing_though_it_is_half_a_cyclic_one():
    a, b = np.mgrid[:13, :13]
    assert found_in(np.where(a < 6, (a + b) % 13, (3 * a + 5 * b + 1) % 13), 0.7).structure is None


@pytest.mark.parametrize("seed", range(3))
def test_division_is_found_from_a_twentieth(seed):
    labels = make_task("div").labels
    assert (found_in(labels, 0.05, seed=seed).structure.completed() == labels).mean() > 0.99


def test_wrong_labels_are_put_right():
    labels = make_task("div", 31).labels
    finding = found_in(labels, 0.5, noise=0.1)
    assert finding.correct < finding.reserved
    np.testing.assert_array_equal(finding.structure.completed(), labels)


def test_operands_may_share_an_element():
    labels = make_task("a^2+b^2", 31).labels
    structure = found_in(labels, 0.4).structure
    assert len(set(structure.rows)) == 16
    np.testing.assert_array_equal(structure.completed(), labels)


def test_a_quotient_that_explains_half_of_each_answer_is_not_accepted():
    a, b = np.mgrid[:26, :26]
    finding = found_in((a + b) % 13 + 13 * np.random.RandomState(0).randint(2, size=a.shape), 0.5)
    assert (finding.order, finding.structure) == (13, None)


@pytest.mark.parametrize("count", [1, 2, 5, 12])
def test_too_few_triples_show_nothing(count):
    assert found_in(make_task("add", 13).labels, count / 169).structure is None


def test_rows_that_no_cell_has_are_not_made_up():
    labels = make_task("add", 13).labels.copy()
    labels[:2] = UNKNOWN
    np.testing.assert_array_equal(found_in(labels, 0.8).structure.completed(), labels)


def test_the_search_reports_its_progress_and_can_be_abandoned():
    seen = []

    def poll(done):
        seen.append(done)
        if done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        found_in(np.random.RandomState(0).randint(13, size=(13, 13)), 0.7, poll=poll)
    assert seen == sorted(seen) and 0.5 < seen[-1] < 0.55


@pytest.mark.parametrize("n", [4, 6])
def test_the_equations_have_exactly_the_solutions_that_are_generated(n):
    triples = np.random.RandomState(n).randint(2, size=(3, 5))
    everything = np.indices([n] * 6).reshape(3, 2, -1)
    x, y, z = (family[symbols] for family, symbols in zip(everything, triples, strict=True))
    expected = {tuple(each) for each in everything.reshape(6, -1).T[((x + y - z) % n == 0).all(axis=0)]}
    generated = {(0,) * 6}
    for generator in group_search.solutions(triples, n)[:, :, :2].reshape(-1, 6):
        generated = {tuple((each + k * generator) % n) for each in generated for k in range(n)}
    assert generated == expected


@pytest.mark.parametrize(
    "name", ["cyclic:112", "cyclic:2*cyclic:4*cyclic:12", "symmetric:5", "dihedral:60", "quaternion*cyclic:2"]
)
def test_a_group_is_recognized_in_any_order(name):
    table = named_group(name).table
    order = np.random.RandomState(0).permutation(len(table))
    assert name_of(Group(np.argsort(order)[table[np.ix_(order, order)]], order)) == name


def test_a_group_with_the_same_orders_and_classes_as_a_named_one_is_not_taken_for_it():
    x, y = np.divmod(np.arange(16), 4)  # C4 ⋊ C4, which counts as Q8 × C2 does
    table = (x[:, None] + np.outer((-1) ** y, x)) % 4 * 4 + np.add.outer(y, y) % 4
    assert name_of(Group(table, np.arange(16))) == "a non-abelian group of order 16"
