"""The penalty and the metrics on other people's logits."""

import json
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from figure_words import SPLIT_WORDS, words_of_figures

from canonrep_jax import CanonrepError, canonical_subspace, cli, make_task

P, POWERS = 13, [pow(2, t, 13) for t in range(12)]
SUBSPACE = canonical_subspace(make_task("div", P), modes=[1, 2])
MASK = np.random.default_rng(0).random((P, P)) < 0.3


def clock(amplitudes):
    """Logits [a, b, c] by residue that solve division with these modes, and hold NaN where there is a zero."""
    logits = np.full((P, P, P), np.nan)
    for a, b, c in np.ndindex(12, 12, 12):
        waves = (alpha * np.cos(2 * np.pi * k * (c - a + b) / 12) for k, alpha in amplitudes.items())
        logits[POWERS[a], POWERS[b], POWERS[c]] = sum(waves)
    return logits


LOGITS = clock({1: 3.0, 5: 4.0})


def test_the_penalty_and_its_gradient_are_the_same_in_every_library():
    logits = np.random.default_rng(1).normal(size=(10, P + 2)).astype(np.float32)  # zero and two special tokens too
    z = logits[..., 1:P] - logits[..., 1:P].mean(axis=-1, keepdims=True)
    H = z - z @ SUBSPACE.projector
    gradient = np.pad(2 * H / 10, [(0, 0), (1, 2)])
    tensor, penalty = torch.tensor(logits, requires_grad=True), partial(SUBSPACE.penalty, first_column=1)
    with torch.inference_mode():
        penalty(tensor)
    with torch.autocast("cpu"):
        in_torch = penalty(tensor)
    in_torch.backward()
    in_jax, jax_gradient = jax.jit(jax.value_and_grad(penalty))(jnp.asarray(logits))
    for value in (penalty(logits), SUBSPACE.penalty(logits[..., 1:P]), in_torch.item(), in_jax):
        assert value == pytest.approx((H**2).sum(axis=-1).mean(), rel=1e-5)
    for found in (tensor.grad, jax_gradient):
        np.testing.assert_allclose(found, gradient, atol=1e-6)


@pytest.mark.parametrize(
    ("logits", "left_out"),
    [
        (LOGITS[1:, 1:, 1:], ()),
        (jnp.asarray(LOGITS[1:, 1:, 1:]).reshape(144, 12), ()),
        (torch.tensor(LOGITS, requires_grad=True).reshape(169, 13), ("the 25 pairs with a zero", "column 0")),
        (LOGITS[:, 1:].reshape(156, 13), ("the 12 pairs with a zero", "column 0")),
        (np.pad(LOGITS[1:, 1:], [(0, 0), (0, 0), (0, 2)], constant_values=-np.inf), ("column 0", "columns 13 to 14")),
    ],
)
def test_every_layout_gives_the_planted_answer(logits, left_out):
    analysis = SUBSPACE.analyze(logits, MASK.reshape(-1))
    assert (analysis.active_irreps, analysis.left_out) == ((1, 5), left_out)
    np.testing.assert_allclose(analysis.spectrum.amplitude, [3, 0, 0, 0, 4, 0], atol=1e-5)
    names = ("train_acc", "val_acc", "energy_in_subspace", "learned_energy_in_subspace", "deviation_energy")
    assert [analysis.metrics[name] for name in names] == pytest.approx([1, 1, 9 / 25, 1, 16 * 6])


def test_only_the_mask_tells_a_memorizer_from_a_solution():
    logits = np.where(MASK[..., None], LOGITS, 0)
    with_mask = SUBSPACE.analyze(logits, torch.tensor(MASK))
    assert (with_mask.active_irreps, with_mask.metrics["train_acc"]) == ((), 1)
    without = SUBSPACE.analyze(logits)
    assert (without.active_irreps, with_mask.knows_split, without.knows_split) == ((1, 5), True, False)


def test_special_tokens_in_front_are_noticed():
    logits = np.pad(LOGITS[1:, 1:, 1:], [(0, 0), (0, 0), (2, 0)], constant_values=-9)
    with pytest.raises(CanonrepError, match="most answers would be right with a first_column of 2"):
        SUBSPACE.analyze(logits)
    assert SUBSPACE.analyze(logits, first_column=2).metrics["population_acc"] == 1


def with_nan():
    logits = LOGITS.copy()
    logits[3, 4, 5] = np.nan
    return logits


@pytest.mark.parametrize(
    ("logits", "mask", "message"),
    [
        (np.zeros((100, 12)), None, r"shape \(100, 12\) does not cover every pair; expected \(169, classes\)"),
        (np.zeros((144, 3, 12)), None, "does not cover every pair"),
        (np.zeros(144), None, "does not cover every pair"),
        (np.zeros((144, 11)), None, "11 columns cannot hold 12 classes"),
        (np.zeros((144, 12), complex), None, "not real numbers"),
        (with_nan(), None, "the logit at a = 3, b = 4, class = 5 is NaN"),
        (LOGITS, np.arange(170), "it has the index 169"),
        (LOGITS, np.ones(144), "marks every pair"),
        (LOGITS, np.zeros(50), r"train_mask: its shape is \(50,\)"),
    ],
)
def test_bad_arrays_are_named(logits, mask, message):
    with pytest.raises(CanonrepError, match=message):
        SUBSPACE.analyze(logits, mask)


def test_the_command_orders_files_by_their_step(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for step, amplitudes in {900: {1: 3.0}, 1000: {1: 3.0, 5: 4.0}, 0: {1: 0.0}}.items():
        np.save(f"run 7, step {step} v2.npy", clock(amplitudes))
    np.save("mask.npy", MASK)
    flags = ["--task=div", "--p=13", "--modes=1,2", "--train_mask=mask.npy", "--first_column=1"]
    assert cli.run("analyze", [*flags, "--logits=run*.npy", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["files"]
    assert [(row["step"], row["active_irreps"]) for row in rows] == [(0, []), (900, [1]), (1000, [1, 5])]
    assert len(list(Path("runs/analysis").glob("*.png"))) == 2

    assert cli.run("analyze", [*flags, "--logits=run 7, step 1000 v2.npy"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1] == "Learned subspace: 2 active irreps, with their amplitudes: 1 (3.00), 5 (4.00)"
    assert lines[3] == "Left out: the 25 pairs with a zero; column 0."

    Path("logits.pt").write_text("no tensor")
    for file, message in {"logits.pt": "it is damaged", "mask.npy": "mask.npy: the shape", "x": "no file x"}.items():
        assert cli.run("analyze", [*flags, file]) == 2
        assert message in capsys.readouterr().err


def test_with_no_mask_the_command_calls_nothing_held_out(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = words_of_figures(monkeypatch)
    for step in (1, 2):
        np.save(f"step{step}.npy", step * LOGITS)
    for flags in ([], ["--json"]):
        assert cli.run("analyze", ["--task=div", "--p=13", "--modes=1,2", "--logits=step*.npy", *flags]) == 0
    table = Path("runs/analysis/analysis.csv").read_text()
    assert "all pairs" in words and "population_acc" in table
    assert not SPLIT_WORDS.search(" ".join([*capsys.readouterr(), table, *words]))
