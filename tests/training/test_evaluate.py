"""The chunked evaluation, on a model whose logits are known, and against each model's plain logits."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assemble

from canonrep_jax import Config, canonical_subspace
from canonrep_jax.canonical.deviation import exact_matmul
from canonrep_jax.canonical.seed_task import SeedTask, split_of
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.tasks.spec import task_of
from canonrep_jax.training import evaluate, hardware
from canonrep_jax.training.trainer import JaxTrainer

N = 37  # 1,369 pairs: on a CPU two chunks, the second padded
ALPHA = {2: 5.0, 9: 3.0, 11: 0.2}


def waves(t):
    angles = 2 * np.pi / N * t[:, None] * jnp.array([list(ALPHA)])
    return jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], axis=1)


class Clock(nn.Module):
    """Solves addition with the logits Σ α_k cos(2πk(c - a - b) / n)."""

    @nn.compact
    def __call__(self, tokens, train):
        features = waves((tokens[:, 0] + tokens[:, 2]) % N)
        readout = waves(jnp.arange(N)) * self.param("alpha", lambda _: jnp.array([[*ALPHA.values()] * 2]))
        self.sow("intermediates", "features", features)
        self.sow("intermediates", "readout", readout)
        return exact_matmul(features, readout.T)


def loss(modes):
    logits = sum(ALPHA[k] * np.cos(2 * np.pi * k * np.arange(N) / N) for k in modes)
    return np.log(np.exp(logits).sum()) - logits[0]


def held_out_restricted_loss(labels, modes):
    """The clock's logits depend on the label alone, so one regression without one of its pairs serves for each."""
    z = sum(a * np.cos(2 * np.pi * k * (np.arange(N) - labels[:, None]) / N) for k, a in ALPHA.items())
    x = np.stack([f(2 * np.pi * k * labels / N) for k in (0, *modes) for f in (np.cos, np.sin)], axis=1)
    _, firsts = np.unique(labels, return_index=True)
    predicted = np.array([x[i] @ np.linalg.lstsq(np.delete(x, i, 0), np.delete(z, i, 0))[0] for i in firsts])
    return (np.log(np.exp(predicted).sum(axis=1)) - predicted.diagonal())[labels].mean()


@pytest.mark.parametrize("cache_bytes", [0, 2**30])
def test_every_column_of_a_known_model(cache_bytes, monkeypatch):
    monkeypatch.setattr(evaluate, "FEATURE_CACHE_BYTES", cache_bytes)
    extra = lambda batch: {"a": batch.tokens[:, 0], "first": batch.params["alpha"][0, 0]}  # noqa: E731
    trainer = JaxTrainer.alone(*assemble(Config(p=N, modes=[2, 3], num_seeds=1), model=Clock(), metrics=extra))
    row = {name: values[0] for name, values in trainer.evaluate([0], lambda _: None).items()}

    energy = {k: a * a * N / 2 for k, a in ALPHA.items()}
    total, pairs, num_train = sum(energy.values()), np.random.RandomState(42).permutation(N * N), round(0.3 * N * N)
    expected = dict.fromkeys(["train_loss", "val_loss", "population_loss", "canonical_loss"], loss(ALPHA))
    expected |= dict.fromkeys(["train_acc", "val_acc", "val_quotient_acc", "population_acc", "canonical_energy"], 1)
    expected |= {"num_active": 2, "diverged": 0}
    expected |= {"weight_norm": np.sqrt(4 * total / N), "custom_first": 5}
    expected |= {"custom_train_a": np.mean(pairs[:num_train] // N), "custom_val_a": np.mean(pairs[num_train:] // N)}
    expected |= dict.fromkeys(["train_mse", "val_mse"], (total - 2 * sum(ALPHA.values()) + 1) / N)
    expected |= {
        "val_acc_with_twin": 1,
        "val_acc_without_twin": 1,
        "corrupted_acc": np.nan,
        "corrupted_true_acc": np.nan,
    }
    held_out_labels = (pairs[num_train:] // N + pairs[num_train:]) % N
    for prefix, modes, fitted in (("", [2], [2, 3]), ("learned_", [2, 9], [2, 9])):
        inside = sum(energy[k] for k in modes)
        relative = {
            "projected_loss": loss(modes),
            "projected_sufficient": 0,
            "deviation_loss": loss(ALPHA) - loss(modes),
            "deviation_loss_train": loss(ALPHA) - loss(modes),
            "deviation_energy": total - inside,
            "energy_in_subspace": inside / total,
            "readout_deviation": 2 * (total - inside),
            "restricted_loss": loss(modes),
            "val_restricted_loss": held_out_restricted_loss(held_out_labels, fitted),
            "excluded_loss": loss(set(ALPHA) - set(modes)),
        }
        expected |= {prefix + name: value for name, value in relative.items()}
    assert {name: x for name, x in row.items() if not x.ndim} == pytest.approx(expected, rel=2e-4, nan_ok=True)

    modes = range(1, N // 2 + 1)
    np.testing.assert_allclose(row["amplitude"], [ALPHA.get(k, 0) for k in modes], atol=1e-4)
    np.testing.assert_allclose(row["logit_energy"], [energy.get(k, 0) for k in modes], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(row["residual_energy"], [N * (k in ALPHA) for k in modes], atol=1e-3)
    assert row["active"].tolist() == [k in (2, 9) for k in modes]


NARROW = {"d_model": 8, "d_ff": 16, "num_heads": 2}  # fewer features than classes, so the logits' maps go through them
MODELS = [
    NARROW | {"num_layers": 2},
    NARROW | {"num_layers": 1, "tied": False, "d_model": 48},
    NARROW | {"num_layers": 1, "readout_bias": True},
    NARROW | {"num_layers": 2, "architecture": "nanda", "normalization": "none"},
    NARROW | {"num_layers": 1, "architecture": "nanda", "tied": False},
    {"architecture": "gromov", "d_ff": 16},
    {"architecture": "chughtai", "d_model": 8, "d_ff": 48},
]


@pytest.mark.parametrize("layout", ["cpu", "gpu"])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: "-".join(map(str, model.values())))
def test_the_evaluation_equals_a_plain_one(model, layout, monkeypatch):
    """The plain one computes every position of every pair, and measures those logits in float64."""
    monkeypatch.setattr(evaluate, "FEATURE_CACHE_BYTES", 2**15)  # it holds some of the narrow chunks
    monkeypatch.setattr(hardware, "evaluation_chunk", lambda _: 5 * N)  # eight, of which the last is padded
    monkeypatch.setattr("canonrep_jax.canonical.sums.NOISE_FLOOR", 0)  # so that an untrained model has active irreps
    seeds = {"num_seeds": 2, "vmap_width": 2 if layout == "gpu" else 1}
    config, definition = assemble(Config(task="sub", p=N, dtype="float32", layout=layout, **model, **seeds))
    monkeypatch.setattr(JaxTrainer, "needs", ())  # it takes no step
    trainer = JaxTrainer.alone(config, definition)
    row = trainer.evaluate([1], lambda _: None)
    snapshot = Snapshot._from_all_seeds(config, definition.model, [], trainer.weights(trainer.everyone), 0, 43)
    plain = canonical_subspace(task_of(config.spec)).analyze(snapshot.logits(), snapshot.train_mask)
    assert plain.active_irreps
    assert {name: row[name][0] for name in plain.metrics} == pytest.approx(plain.metrics, 1e-4, 1e-5, nan_ok=True)
    for name, values in plain.spectrum.items():
        np.testing.assert_allclose(row[name][0], values, rtol=1e-4, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("active", [False, True])
def test_so_it_does_with_uneven_rows_left_out_pairs_and_renamed_operands(active, monkeypatch):
    """With no active irrep, the second pass stops after the training pairs."""
    monkeypatch.setattr(hardware, "evaluation_chunk", lambda _: 3 * N)
    monkeypatch.setattr("canonrep_jax.canonical.sums.NOISE_FLOOR", 0 if active else np.inf)
    monkeypatch.setattr(JaxTrainer, "needs", ())
    rng, (a, b) = np.random.RandomState(0), np.mgrid[:N, :N]
    table = np.where((rng.rand(N, N) < 0.2) | (a == 5), -1, (a + b) % N)
    settings = {"table": table, "structure": "add", "train_mask": rng.rand(N, N) < a / N / 2, "dtype": "float32"}
    config, definition = assemble(Config(**settings, **NARROW, num_seeds=1))
    names = np.stack([rng.permutation(N), rng.permutation(N)])
    monkeypatch.setattr(SeedTask, "dataset", lambda own: split_of(own.config, own.seed).dataset(own.seed, names))
    trainer = JaxTrainer.alone(config, definition)
    row = trainer.evaluate([0], lambda _: None)
    snapshot = Snapshot._from_all_seeds(config, definition.model, [], trainer.weights(trainer.everyone), 0, 42)
    plain = canonical_subspace(task_of(config.spec)).analyze(snapshot.logits()[np.ix_(*names)], snapshot.train_mask)
    assert bool(plain.active_irreps) == active
    assert {name: row[name][0] for name in plain.metrics} == pytest.approx(plain.metrics, 1e-4, 1e-5, nan_ok=True)
