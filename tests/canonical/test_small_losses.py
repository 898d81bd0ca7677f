"""Grokking is studied at losses far under float32's rounding of 1."""

import dataclasses
import io

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
from helpers import assemble

from canonrep_jax import Config, canonical_subspace, cli, make_task
from canonrep_jax.canonical.deviation import exact_loss
from canonrep_jax.training.trainer import JaxTrainer

P = 13
TASK = make_task("add", P)
MASK = np.random.default_rng(0).random((P, P)) < 0.3
OF_THE_LOGITS = ["train_loss", "val_loss", "population_loss", "canonical_loss", "projected_loss"]
OF_THE_LOGITS += ["restricted_loss", "val_restricted_loss"]


def losses(logits, labels):
    margins = logits - np.take_along_axis(logits, labels[..., None], -1)
    return np.log1p(np.where(np.eye(logits.shape[-1], dtype=bool)[labels], 0, np.exp(margins)).sum(-1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("margin", [2, 25, 49])
def test_every_loss_of_an_analysis(margin, dtype):
    logits = (margin * np.eye(P, dtype=dtype))[TASK.labels]
    found = canonical_subspace(TASK, modes=range(1, 7)).analyze(logits, MASK).metrics
    names = [*OF_THE_LOGITS, "learned_projected_loss", "learned_restricted_loss"]
    assert [found[name] for name in names] == pytest.approx([np.log1p(12 * np.exp(-margin))] * 9, rel=1e-9, abs=0)


def test_the_deviation_and_the_excluded_loss_are_as_exact():
    offsets = np.arange(P) - TASK.labels[..., None]
    inside, outside = (a * np.cos(2 * np.pi * k * offsets / P) for a, k in ((150, 1), (200, 2)))
    found = canonical_subspace(TASK, modes=[1]).analyze(inside + outside, MASK).metrics
    whole, projected, rest = (losses(z, TASK.labels).mean() for z in (inside + outside, inside, outside))
    assert rest < 1e-9
    expected = pytest.approx([whole - projected, rest], rel=1e-8, abs=0)
    assert [found["deviation_loss"], found["excluded_loss"]] == expected


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_float64_logits_keep_their_precision(library):
    logits = 1e9 + 20 * np.eye(P)[TASK.labels]  # float32 cannot tell these apart
    given = pytest.importorskip("torch").tensor(logits) if library == "torch" else logits
    found = canonical_subspace(TASK, modes=[1]).analyze(given).metrics
    assert found["population_loss"] == pytest.approx(12 * np.exp(-20), rel=1e-5, abs=0)
    assert not jax.config.jax_enable_x64


class Certain(nn.Module):
    @nn.compact
    def __call__(self, tokens, train):
        return self.param("margin", lambda _: np.float32(48)) * jax.nn.one_hot((tokens[:, 0] + tokens[:, 2]) % P, P)


def test_every_loss_of_a_run():
    config = Config(p=P, modes=range(1, 7), num_seeds=1, batch_size=8)
    trainer = JaxTrainer.alone(*assemble(config, model=Certain()))
    row, log = trainer.evaluate([0], lambda _: None), trainer.advance(1)
    found = [*(row[name].item() for name in OF_THE_LOGITS), log["loss"].item()]
    assert found == pytest.approx([12 * np.exp(-48)] * 8, rel=1e-3, abs=0)


def test_a_large_loss_and_a_wrong_answer_are_exact_too():
    logits = np.float32([[0, 1000, -1000], [3, 3, 3]])
    assert exact_loss(jax.numpy.asarray(logits), jax.numpy.array([2, 0])).tolist() == pytest.approx([2000, np.log(3)])


def test_progress_measures_weigh_each_class_by_its_pairs():
    """Against a regression over the pairs themselves, on a table in which one class never occurs."""
    labels = np.minimum(TASK.labels, np.arange(P)[:, None]).clip(1)
    logits = np.random.default_rng(0).normal(size=(P, P, P)) + 3 * np.eye(P)[labels]
    found = canonical_subspace(dataclasses.replace(TASK, labels=labels), modes=[1, 2]).analyze(logits, MASK).metrics
    waves = np.stack([f(2 * np.pi * k * labels.ravel() / P) for k in (1, 2) for f in (np.cos, np.sin)], axis=1)
    waves -= waves.mean(axis=0)
    terms = (waves @ np.linalg.lstsq(waves, logits.reshape(-1, P))[0]).reshape(P, P, P)
    expected = [losses(terms + logits.mean(axis=(0, 1)), labels).mean(), losses(logits - terms, labels)[MASK].mean()]
    assert [found["restricted_loss"], found["excluded_loss"]] == pytest.approx(expected, rel=1e-9)


def test_the_theorys_table_shows_a_small_loss(capsys):
    assert cli.run("theory", ["--p=13", "--amplitude=60", "--delta=1e-9", "--format=csv"]) == 0
    assert 0 < pd.read_csv(io.StringIO(capsys.readouterr().out)).loss.item() < 1e-9
