"""Any finite group: its table, its irreps and its V*."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import tiny
from scipy.special import log_softmax

from canonrep_jax import CanonrepError, Config, canonical_subspace, cli, grid, load, make_task, sweep, train
from canonrep_jax.canonical import exact_search
from canonrep_jax.canonical.modes import canonical_loss
from canonrep_jax.tasks.groups import broken_axiom, named_group
from canonrep_jax.tasks.irreps import isotypic_components
from speedrun_study.protocol import least_loss_first

GOLDEN = (1 + 5**0.5) / 2
# Class sizes, and the characters on them, as in any textbook.
KNOWN = {
    "symmetric:4": (
        [1, 6, 3, 8, 6],
        [[1, 1, 1, 1, 1], [1, -1, 1, 1, -1], [2, 0, 2, -1, 0], [3, 1, -1, 0, -1], [3, -1, -1, 0, 1]],
    ),
    "symmetric:5": (
        [1, 10, 15, 20, 20, 30, 24],
        [
            [1, 1, 1, 1, 1, 1, 1],
            [1, -1, 1, 1, -1, -1, 1],
            [4, 2, 0, 1, -1, 0, -1],
            [4, -2, 0, 1, 1, 0, -1],
            [5, 1, 1, -1, 1, -1, 0],
            [5, -1, 1, -1, -1, 1, 0],
            [6, 0, -2, 0, 0, 0, 1],
        ],
    ),
    "alternating:5": (
        [1, 15, 20, 12, 12],
        [
            [1, 1, 1, 1, 1],
            [3, -1, 0, GOLDEN, 1 - GOLDEN],
            [3, -1, 0, 1 - GOLDEN, GOLDEN],
            [4, 0, 1, -1, -1],
            [5, 1, -1, 0, 0],
        ],
    ),
    "quaternion": (
        [1, 1, 2, 2, 2],
        [[1, 1, 1, 1, 1], [1, 1, 1, -1, -1], [1, 1, -1, 1, -1], [1, 1, -1, -1, 1], [2, -2, 0, 0, 0]],
    ),
    "dihedral:7": (
        [1, 2, 2, 2, 7],
        [[1] * 5, [1, 1, 1, 1, -1], *([*2 * np.cos(2 * np.pi * k * np.arange(4) / 7), 0] for k in (1, 2, 3))],
    ),
}
GROUPS = [*KNOWN, "alternating:4", "cyclic:4*dihedral:3", "quaternion*cyclic:3", "cyclic:2*cyclic:2", "cyclic:12"]


def projectors(irreps):
    parts = [irreps.basis[:, irreps.mask([k])] for k in range(len(irreps.dims))]
    return np.array([part @ part.T for part in parts])


@pytest.mark.parametrize("name", KNOWN)
def test_known_character_tables(name):
    task, (sizes, characters) = make_task(name), KNOWN[name]
    firsts, counts = np.unique(task.conjugacy_classes, return_counts=True)
    found = task.irreps.characters[:, firsts] * task.irreps.degrees[:, None]

    def columns(table):  # with the rows in their order, and the classes in any
        return sorted(np.round(table, 8).T.tolist())

    assert columns(np.vstack([counts, found])) == columns(np.vstack([sizes, characters]))


@pytest.mark.parametrize("name", GROUPS)
def test_orthogonality_and_invariant_projectors(name):
    group, irreps = named_group(name), make_task(name).irreps
    assert broken_axiom(group.table, group.elements.astype(str).tolist()) is None
    chi, halves = irreps.characters * irreps.degrees[:, None], np.where(irreps.indicators == 0, 2, 1)
    np.testing.assert_allclose(chi @ chi.T / group.n, np.diag(1 / halves), atol=1e-9)  # Re χ is half of a pair
    assert (halves * irreps.degrees**2).tolist() == irreps.dims.tolist()
    P = projectors(irreps)
    np.testing.assert_allclose(P.sum(axis=0), np.eye(group.n), atol=1e-9)
    np.testing.assert_allclose(P @ P, P, atol=1e-9)
    for move in (group.table[-1], group.table[:, group.n // 2]):
        np.testing.assert_allclose(P[:, move][:, :, move], P, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "kinds"),
    [("quaternion", [1, 1, 1, 1, -1]), ("dihedral:4", [1] * 5), ("alternating:4", [1, 0, 1]), ("C4", [1, 0, 1])],
)
def test_real_complex_and_quaternionic_irreps_are_told_apart(name, kinds):
    assert make_task(name).irreps.indicators.tolist() == kinds


@pytest.mark.parametrize("name", ["cyclic:2", "cyclic:13", "cyclic:112", "cyclic:3*cyclic:4"])
def test_the_general_method_gives_a_cyclic_group_the_dft(name):
    found, dft = [part @ part.T for part in isotypic_components(named_group(name))], projectors(make_task(name).irreps)
    distances = np.array([np.abs(dft - P[None]).max(axis=(1, 2)) for P in found])
    assert sorted(distances.argmin(axis=1)) == list(range(len(dft))) and distances.min(axis=1).max() < 1e-9


def test_order_720():
    assert make_task("S6").irreps.degrees.tolist() == [1, 1, 5, 5, 5, 5, 9, 9, 10, 10, 16]


@pytest.mark.parametrize("name", GROUPS)
def test_corollary_1_is_the_loss_of_the_logits_and_analyze_finds_their_amplitudes(name):
    group, task = named_group(name), make_task(name)
    alpha = np.random.default_rng(0).uniform(0, 3, len(task.irreps.dims)) * (np.arange(len(task.irreps.dims)) > 0)
    by_label = (alpha @ task.irreps.characters)[group.table[:, group.inverses]].T  # χ(c·y⁻¹), at row y
    assert canonical_loss(task.irreps, alpha) == pytest.approx(-np.diag(log_softmax(by_label, axis=1)).mean())
    if task.n == 12:
        analysis = canonical_subspace(task).analyze(by_label[task.labels], np.eye(12, dtype=bool))
        np.testing.assert_allclose(analysis.spectrum.amplitude, alpha[1:], rtol=1e-4)
        assert analysis.metrics["canonical_energy"] == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "small_first", "loss_first"),
    [("S5", "4b", "5a 6a"), ("A5*C2", "3c 3d", "4b 5a 5b"), ("D5*D6", "2c 2e 2j", "4a 4b 4c 4d")],
)
def test_small_irreps_come_first_and_their_sum_is_faithful(name, small_first, loss_first):
    task = make_task(name)
    modes, control = canonical_subspace(task).modes, least_loss_first(task.irreps.characters, 0.02)
    assert [" ".join(task.irreps.names[k] for k in each) for each in (modes, control)] == [small_first, loss_first]
    assert task.irreps.is_faithful(modes)


def test_a_loose_delta_still_gives_a_faithful_sum():
    task = make_task("C2*C2*C2")
    assert len(canonical_subspace(task, delta=5).modes) == 3


def test_the_exact_search_tries_every_set_of_the_smallest_degree():
    irreps = make_task("dihedral:15").irreps
    modes, eye = range(1, len(irreps.dims)), np.eye(len(irreps.dims))
    for A in (8.0, 9.0, 12.0):
        sets = [list(each) for m in range(1, 7) for each in itertools.combinations(modes, m)]
        fewest = next(each for each in sets if canonical_loss(irreps, A * eye[each].mean(axis=0)) <= 0.02)
        cell = exact_search.fewest_modes(irreps, A, [0.02], exact=True)[0.02]
        assert (len(cell.modes), cell.proved) == (len(fewest), True)


def test_cyclic_groups_keep_the_papers_v_star():
    assert canonical_subspace(make_task("cyclic:113")).modes == (1, 6, 17, 31, 43, 46)
    assert canonical_subspace(make_task("cyclic:112")).modes == (1, 17, 39, 41, 45, 53)


def test_modes_by_name():
    assert Config(task="S5", modes="Standard, sign, 6A").modes == (1, 2, 6)
    assert canonical_subspace(make_task("S5"), modes=["standard-sign"]).modes == (3,)
    assert canonical_subspace(make_task("S5"), modes="4a").projector.trace() == pytest.approx(16)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "symmetric:7"}, "task: symmetric:7 is over the limit of 4096 elements"),
        ({"task": "symmetric:4000*S4000"}, "is over the limit of 4096"),
        ({"task": "cyclic:" + "9" * 5000}, "is over the limit of 4096"),
        ({"task": "cyclic:1"}, "task: cyclic:1 has fewer than two elements"),
        ({"task": "dihedral"}, "task: dihedral needs a size"),
        ({"task": "quaternion:16"}, "task: quaternion is the group of order 8"),
        ({"task": "cyclic:4*"}, "is not one of add, sub, mul, div, a formula .*, cyclic:N"),
        ({"task": "S4", "p": 7}, "p: has no effect with symmetric:4"),
        ({"task": "S4", "modes": "4a"}, "modes: 4a is no irrep's name"),
        ({"task": "S4", "modes": "1a"}, "modes: 1a is the trivial irrep"),
        ({"task": "S4", "modes": "5"}, "modes: 5 is out of range: the modes are 1 to 4"),
        ({"task": "S4", "modes": "3,standard"}, "modes: 3 is repeated"),
        ({"task": "S4", "modes": "sign,2a"}, "modes: 1, 2 cannot tell all 24 classes apart"),
    ],
)
def test_bad_groups_and_modes_are_named(settings, message, tmp_path):
    with pytest.raises(CanonrepError, match=message):
        train(Config(**settings, out=tmp_path))


def test_theory_lists_the_irreps_and_charges_for_their_size(capsys, tmp_path):
    assert cli.run("theory", ["--task=S5", "--irreps", "--format=csv"]) == 0
    listed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert listed[listed.in_v_star == "yes"][["name", "dimensions"]].values.tolist() == [["4b standard_sign", 16]]
    assert cli.run("theory", ["--task=S5", "--delta=0.02", "--amplitude=11", "--format=csv", f"--out={tmp_path}"]) == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out)).cost_c8.tolist() == [11**2 + 8 * 4**2]
    assert len(list(tmp_path.glob("figure?.png"))) == 3


def test_groups_of_one_order_share_a_pack_and_keep_their_own_irreps(tmp_path):
    settings = {name: value for name, value in vars(tiny(steps=20)).items() if name not in ("task", "modes", "out")}
    swept = sweep(grid(task="div, A4, dihedral:6", modes="auto", **settings), out=tmp_path / "sweep", verbose=False)
    assert swept.swept == ("task",) and swept.summary.p.isna().tolist() == [False] * 2 + [True] * 4
    assert [run.spectrum["amplitude"].shape for run in swept.runs.values()] == [(2, 2, 6), (2, 2, 2), (2, 2, 5)]
    assert all(np.isfinite(run.spectrum["amplitude"]).all() for run in swept.runs.values())
    alone = train(tiny(task="A4", p=None, modes=None, steps=20, out=tmp_path / "alone"), verbose=False)
    pd.testing.assert_frame_equal(alone.metrics, swept.run(task="A4").metrics)
    assert load(alone.path).snapshot(42).labels.tolist() == named_group("alternating:4").table.tolist()


@pytest.mark.parametrize(
    ("name", "p"),
    [("add", 12), ("mul", 13), ("mul", 15), ("S5", None), ("A4", None), ("quaternion", None), ("C4*D3", None)],
)
def test_irrep_matrices_multiply_as_the_group_does_and_have_the_irreps_character(name, p):
    task = make_task(name, p)
    for mode, character in enumerate(task.irreps.characters):
        rho = task.irrep_matrices(mode)
        size = task.irreps.degrees[mode] * (1 if task.irreps.indicators[mode] == 1 else 2)
        np.testing.assert_allclose(rho[:, None] @ rho[None], rho[task.labels], atol=1e-8)
        np.testing.assert_allclose(rho @ rho.swapaxes(1, 2), np.tile(np.eye(size), (task.n, 1, 1)), atol=1e-8)
        np.testing.assert_allclose(np.trace(rho, axis1=1, axis2=2), size * character, atol=1e-8)


def test_an_irrep_goes_by_its_name_too():
    task = make_task("S4")
    assert task.irrep_matrices("Standard").shape == (24, 3, 3) and task.irrep_matrices("2a").shape == (24, 2, 2)
    with pytest.raises(CanonrepError, match="mode: 5"):
        task.irrep_matrices(5)
    with pytest.raises(CanonrepError, match="no group's"):
        make_task(table=[[0, 0], [1, 0]]).irrep_matrices(0)
