"""What a model has only memorized must not look learned."""

import dataclasses

import numpy as np
import pytest
from scipy.special import log_softmax

from canonrep_jax import canonical_subspace, make_task
from canonrep_jax.canonical import subspace
from canonrep_jax.tasks.splits import Split

P = 23
TASK = make_task("add", P)


def mask_of(frac, seed=0):
    return np.random.default_rng(seed).random((P, P)) < frac


def clock(mode, amplitude):
    return amplitude * np.cos(2 * np.pi * mode * (np.arange(P) - TASK.labels[..., None]) / P)


def measured(logits, mask, modes, task=TASK):
    return canonical_subspace(task, modes=modes).analyze(logits, mask).metrics


@pytest.mark.parametrize("frac", [0.5, 0.9])
@pytest.mark.parametrize("modes", [[1, 4, 9], range(1, 12)])
def test_a_memorized_random_table_lowers_only_the_restricted_loss_of_all_pairs(modes, frac):
    rng, mask = np.random.default_rng(1), mask_of(frac)
    labels = rng.integers(P, size=(P, P))
    answers = np.where(mask, labels, rng.integers(P, size=(P, P)))
    logits = np.where(mask, 60, 6)[..., None] * np.eye(P)[answers]
    found = measured(logits, mask, modes, dataclasses.replace(TASK, labels=labels))
    assert found["train_acc"] == 1 and found["restricted_loss"] < 0.2 * np.log(P)
    assert found["val_restricted_loss"] > 0.97 * np.log(P)


def test_the_held_out_restricted_loss_finds_a_circuit_under_noise_and_ignores_the_training_pairs():
    rng, mask = np.random.default_rng(1), mask_of(0.3)
    logits = clock(1, 4) + clock(5, 4) + rng.normal(0, 6, (P, P, P))
    found = measured(logits, mask, [1, 5])
    assert found["val_loss"] > np.log(P) and found["val_restricted_loss"] < 0.3 * np.log(P)
    logits[mask] = 50 * np.eye(P)[TASK.labels[mask]]
    assert measured(logits, mask, [1, 5])["val_restricted_loss"] == pytest.approx(found["val_restricted_loss"], 1e-12)


def test_no_held_out_pair_takes_part_in_its_own_fit():
    """Against one regression for each pair."""
    mask = mask_of(0.9)
    logits = clock(2, 3) + np.random.default_rng(1).normal(size=(P, P, P))
    z, y = logits[~mask], TASK.labels[~mask]
    waves = np.stack([f(2 * np.pi * k * y / P) for k in (0, 2, 3) for f in (np.cos, np.sin)], axis=1)
    others = ~np.eye(len(y), dtype=bool)
    predicted = np.array([waves[i] @ np.linalg.lstsq(waves[rest], z[rest])[0] for i, rest in enumerate(others)])
    expected = np.mean([-log_softmax(predicted[y == label].mean(axis=0))[label] for label in y])
    assert measured(logits, mask, [2, 3])["val_restricted_loss"] == pytest.approx(expected, rel=1e-9)


def test_a_few_held_out_pairs_do_not_credit_modes_that_the_model_lacks():
    logits, mask = clock(7, 10) + clock(10, 10), np.ones((P, P), bool)
    mask[0, ::2] = False
    found = measured(logits, mask, [1, 2, 4])
    assert found["val_acc"] == 1 and found["val_restricted_loss"] > np.log(P)
    assert measured(logits, mask, [7, 10])["val_restricted_loss"] == pytest.approx(found["val_loss"])
    assert np.isnan(measured(logits, mask, [1, 2, 3, 4, 5, 6])["val_restricted_loss"])  # 13 waves fit any 12 pairs


def test_with_no_mask_there_are_only_figures_of_all_pairs():
    mask = mask_of(0.5)
    logits = np.where(mask[..., None], clock(1, 9), -clock(1, 1))
    known, unknown = measured(logits, mask, [1]), measured(logits, None, [1])
    given = {name.removeprefix("learned_") for name, value in unknown.items() if not np.isnan(value)}
    of_the_fit = {"population_loss", "population_acc", "restricted_loss", "projected_loss", "projected_sufficient"}
    of_the_deviation = {"deviation_loss", "deviation_energy", "energy_in_subspace"}
    assert given == of_the_fit | of_the_deviation | {"num_active"}
    assert all(unknown[name] == pytest.approx(known[name]) for name in of_the_fit | of_the_deviation)
    assert unknown["population_acc"] == pytest.approx(mask.mean())


def test_pairs_that_are_in_neither_part_count_in_no_figure_but_do_as_twins():
    """Such are the pairs that only a fork's ancestors have trained on."""
    seen, train_mask = np.triu(mask_of(0.6), 1), np.eye(P, dtype=bool)
    forked = Split(TASK.labels, TASK.labels, train_mask).without(seen)
    logits = np.where((seen | seen.T)[..., None], clock(1, 9), -clock(1, 1))
    found = subspace.analyze(TASK, [1], 0.02, forked, logits).metrics
    assert (found["val_acc_with_twin"], found["val_acc_without_twin"]) == (1, 0)
    assert found["val_acc"] == pytest.approx(seen.sum() / (~seen & ~train_mask).sum())
    logits[seen] = 0
    assert subspace.analyze(TASK, [1], 0.02, forked, logits).metrics == pytest.approx(found, nan_ok=True)
