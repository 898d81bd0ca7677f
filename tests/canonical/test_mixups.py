"""Logits in the layouts and the files that other people's code gives."""

import json
import os

import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import skip_rendering
from scipy.special import log_softmax, softmax

from canonrep_jax import CanonrepError, canonical_subspace, cli, make_task

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
P = 23
RANDOM = np.random.default_rng(0)
MASK = RANDOM.random((P, P)) < 0.3


def subspace(task="sub"):
    return canonical_subspace(make_task(task, P), modes=[1, 2])


def logits_of(task="sub", knows=True):
    """By residue. It is right wherever it `knows`, and noise elsewhere."""
    made, logits = make_task(task, P), np.random.default_rng(1).normal(size=(P, P, P))
    logits[-made.n :, -made.n :] += 8 * np.eye(P)[made.elements[made.labels]]
    return np.where(np.broadcast_to(knows, (P, P))[..., None], logits, np.random.default_rng(2).normal(size=(P, P, P)))


BY_POSITION = np.stack([RANDOM.normal(size=(P * P, P)), logits_of().reshape(-1, P)], axis=1)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, jax.numpy.asarray])
def test_a_position_picks_the_answers_logits(convert):
    plain, logits = subspace(), convert(BY_POSITION)
    assert float(plain.penalty(logits, position=-1)) == pytest.approx(plain.penalty(BY_POSITION[:, 1]), rel=1e-5)
    assert plain.analyze(logits, MASK, position=1).metrics["val_acc"] == 1
    for batch in (logits, logits[:1], logits[:P]):
        with pytest.raises(CanonrepError, match=r"more than one axis before the classes.*position=-1"):
            plain.penalty(batch)
    over_all_positions = plain.penalty(BY_POSITION.reshape(-1, P))
    assert float(plain.penalty(logits, check_layout=False)) == pytest.approx(over_all_positions, rel=1e-5)
    with pytest.raises(CanonrepError, match=r"does not cover every pair.*position=-1"):
        plain.analyze(logits)
    with pytest.raises(CanonrepError, match="position: 2 is not among the 2"):
        plain.analyze(logits, position=2)


@pytest.mark.parametrize("knows", [True, MASK], ids=["solved", "memorized"])
@pytest.mark.parametrize(
    ("task", "mistake", "words"),
    [
        ("sub", lambda z: z.swapaxes(0, 1), "operands seem to be swapped"),
        ("div", lambda z: z.swapaxes(0, 1), "operands seem to be swapped"),
        ("add", lambda z: np.moveaxis(z, -1, 0), "classes seem to be on the first axis"),
        ("mul", lambda z: np.moveaxis(z, -1, 0), "classes seem to be on the first axis"),
        ("add", lambda z: softmax(z, axis=-1), "look like probabilities"),
    ],
)
def test_a_likely_mistake_is_refused_unless_that_is_overruled(task, mistake, words, knows):
    logits = mistake(logits_of(task, knows))
    with pytest.raises(CanonrepError, match=words):
        subspace(task).analyze(logits, MASK)
    assert subspace(task).analyze(logits, MASK, check_layout=False).metrics["val_loss"] > 1


@pytest.mark.parametrize(
    ("group", "words"),
    [("S4", "the order of the elements differs"), ("D12", "a table of dihedral:12")],
)
def test_the_table_of_a_group_in_another_order_is_named(group, words):
    order, random = np.random.default_rng(0).permutation(24), np.random.default_rng(1)
    table = np.argsort(order)[make_task(group).labels[np.ix_(order, order)]]
    logits = 4.5 * np.eye(24)[table] + random.normal(size=(24, 24, 24))
    assert (logits.argmax(axis=-1) != table).any()
    with pytest.raises(CanonrepError, match=f"{words}.*table=FILE"):
        canonical_subspace(make_task("S4")).analyze(logits)
    assert canonical_subspace(make_task(table=table)).analyze(logits).metrics["population_acc"] > 0.9


def test_swapped_operands_of_a_commutative_task_show_in_the_mask():
    with pytest.raises(CanonrepError, match="the transposed mask fits"):
        subspace("add").analyze(logits_of("add", MASK), MASK.T)


@pytest.mark.parametrize("knows", [True, False, MASK], ids=["solved", "untrained", "memorized"])
@pytest.mark.parametrize("task", ["add", "sub", "mul", "div"])
def test_right_logits_pass(task, knows):
    for logits in (logits_of(task, knows), log_softmax(logits_of(task, knows), axis=-1)):
        told = {"first_column": 1} if task in ("mul", "div") else {}
        assert subspace(task).analyze(logits, MASK, **told if knows is False else {}).metrics["val_loss"] > 0
        assert min(subspace(task).penalty(z, **told) for z in (logits, logits[0], logits.reshape(-1, P))) > 0


@pytest.mark.parametrize("specials", [1, 2, 30])
def test_columns_that_fit_the_residues_and_the_units_need_first_column(specials):
    units = logits_of("div")[..., 1:]
    padded, division = np.pad(units, [(0, 0), (0, 0), (0, specials)]), subspace("div")
    for call, logits in ((division.penalty, padded), (division.analyze, np.zeros_like(padded))):
        with pytest.raises(CanonrepError, match=r"first_column=1 for the former, and first_column=0 for the latter"):
            call(logits)
    with pytest.raises(CanonrepError, match="right with a first_column of 0"):
        division.analyze(padded)
    assert division.penalty(padded, first_column=0) == pytest.approx(division.penalty(units))


def test_the_penalty_names_what_it_can_see():
    logits = logits_of().reshape(-1, P)
    with pytest.raises(CanonrepError, match="classes seem to be on the first axis"):
        subspace().penalty(logits.T)
    plain = subspace()
    for _ in range(2):
        with pytest.raises(CanonrepError, match="look like probabilities"):
            plain.penalty(torch.tensor(logits, requires_grad=True).softmax(-1))
    assert canonical_subspace(make_task("mul", 21)).penalty(np.zeros((21, 21, 21)), first_column=1) == 0
    with pytest.raises(CanonrepError, match="classes seem to be on the first axis"):
        subspace().analyze(logits.T)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


SAVERS = {
    "z.npy": lambda name, z: np.save(name, z),
    "z.npz": lambda name, z: np.savez(name, z),
    "both.npz": lambda name, z: np.savez_compressed(name, train_mask=MASK, logits=z),
    "z.pt": lambda name, z: torch.save(torch.tensor(z, requires_grad=True), name),
    "half.PTH": lambda name, z: torch.save({"step": 3, "out": {"z": torch.tensor(z).bfloat16()}}, name),
    "z.safetensors": lambda name, z: safetensors.numpy.save_file({"z": z.astype(ml_dtypes.bfloat16)}, name),
}


@pytest.fixture
def analyze(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    skip_rendering(monkeypatch)
    np.savez("mask.npz", train_mask=MASK, other=MASK.T)

    def run(*flags):
        status = cli.run(
            "analyze", ["--task=sub", f"--p={P}", "--modes=1,2", "--train_mask=mask.npz", "--json", *flags]
        )
        out, errors = capsys.readouterr()
        return errors if status else json.loads(out)["files"][0]

    return run


@pytest.mark.parametrize("name", SAVERS)
def test_every_kind_of_file_gives_the_same_figures_and_a_cut_one_is_named(name, analyze, tmp_path):
    logits = np.round(4 * BY_POSITION) / 4  # which bfloat16 holds exactly
    SAVERS[name](name, logits)
    expected = subspace().analyze(logits[:, 1], MASK).metrics["train_loss"]
    assert analyze(name, "--position=-1")["train_loss"] == pytest.approx(expected, rel=1e-9)
    assert "such as --position=-1" in analyze(name)
    content = (tmp_path / name).read_bytes()
    for length in (0, 3, len(content) // 2):
        (tmp_path / name).write_bytes(content[:length])
        assert name in (message := analyze(name)) and message.count("\n") == 1


def test_the_command_refuses_a_likely_mistake_and_names_its_own_flag(analyze):
    np.save("swapped.npy", logits_of().swapaxes(0, 1))
    assert "--nocheck_layout" in analyze("swapped.npy")
    assert analyze("swapped.npy", "--nocheck_layout")["val_acc"] < 0.1


def test_pickled_code_is_not_run_and_several_arrays_need_a_name(analyze, tmp_path):
    torch.save({"logits": Payload()}, "code.pt")
    np.savez("code.npz", logits=np.array([Payload()]))
    np.save("code.npy", np.array([Payload()]))
    assert all(f"code.{kind}" in analyze(f"code.{kind}") for kind in ("pt", "npz", "npy"))
    assert not (tmp_path / "ran").exists()
    np.savez("two.npz", before=logits_of(knows=False), after=logits_of())
    assert "no array called logits; it has before, after" in analyze("two.npz")
    assert analyze("two.npz", "--key=after")["val_acc"] == 1
