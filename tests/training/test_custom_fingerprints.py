"""An edited piece never resumes, and an unedited one does, after an upgrade on the user's word."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import released_pieces as own
from helpers import DATA, assemble, contents, tiny

from canonrep_jax import CanonrepError, Config, grid, sweep, train
from canonrep_jax.boolean import BooleanConfig
from canonrep_jax.folders import manifest
from canonrep_jax.training import custom


def fingerprints(**pieces):
    config = tiny(hyper={"leak": 0.5, "decay": 0.8})
    config, definition = assemble(config, **{"model": own.Bag(12)} | pieces)
    return custom.inspect_pieces(definition, config, list(pieces)).fingerprints


@pytest.fixture
def upgrade(monkeypatch):
    """To a JAX whose `abs` and `relu` trace otherwise."""

    def install(library="jax"):
        monkeypatch.setattr(
            manifest, "version", lambda name, real=manifest.version: "99" if name == library else real(name)
        )
        monkeypatch.setattr(jnp, "abs", lambda x: jnp.where(x < 0, -x, x))
        monkeypatch.setattr(nn, "relu", lambda x: jnp.where(x > 0, x, 0))

    return install


class Net(nn.Module):
    rate: float = 0.1
    draw: object = nn.initializers.normal(0.3)
    activation: str = "relu"
    sown: int = 0

    @nn.compact
    def __call__(self, tokens, train):
        x = nn.Embed(14, 4, embedding_init=self.draw)(tokens).reshape(len(tokens), -1)
        h = nn.Dropout(self.rate, deterministic=not train)(getattr(nn, self.activation)(x))
        self.sow("intermediates", "features", (h, x)[self.sown])
        return nn.Dense(12, kernel_init=nn.initializers.zeros)(h)


def penalty(start=1200, late=jnp.abs, early=jnp.square, eps=1e-8, field="deviation", slope=1):
    def of(batch):
        x = jax.custom_gradient(lambda x: (x, lambda g: slope * g))(getattr(batch, field))
        return jnp.sqrt(jnp.where(batch.step > start, late(x), early(x)).mean() + eps)

    return of


def optimizer(end=4000, schedule=optax.cosine_decay_schedule, **arguments):
    def of(learning_rate, weight_decay):
        rate = optax.join_schedules([optax.constant_schedule(learning_rate), schedule(learning_rate, 900)], [end])
        return optax.adamw(rate, weight_decay=weight_decay, **arguments)

    return of


EDITS = {
    "a later switch": ("penalty", penalty(), penalty(start=1300)),
    "what follows the switch": ("penalty", penalty(), penalty(late=jnp.tanh)),
    "a small constant": ("penalty", penalty(), penalty(eps=1e-9)),
    "another field": ("penalty", penalty(), penalty(field="projected")),
    "only the gradient": ("penalty", penalty(), penalty(slope=2)),
    "a later decay": ("optimizer", optimizer(), optimizer(end=4001)),
    "the decay's shape": ("optimizer", optimizer(), optimizer(schedule=lambda lr, n: optax.linear_schedule(lr, 0, n))),
    "Adam's ε": ("optimizer", optimizer(), optimizer(eps=1e-9)),
    "Nesterov": ("optimizer", optimizer(), optimizer(nesterov=True)),
    "the dropout rate": ("model", Net(), Net(rate=0.1001)),
    "the initial weights": ("model", Net(), Net(draw=nn.initializers.uniform(0.3))),
    "what a layer of zeros hides": ("model", Net(), Net(activation="tanh")),
    "what is sown": ("model", Net(), Net(sown=1)),
    "a metric": ("metrics", own.largest_logit, lambda batch: {"largest": batch.logits.min(axis=1)}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_the_fingerprint_and_tracing_again_does_not(edit):
    name, before, after = EDITS[edit]
    assert fingerprints(**{name: before}) == fingerprints(**{name: before}) != fingerprints(**{name: after})


def test_the_arrays_that_a_piece_closes_over_count():
    def by_row(weights):
        return lambda batch: (batch.logits.sum(axis=1) * weights).sum()

    assert fingerprints(penalty=by_row(np.arange(16) % 2)) != fingerprints(penalty=by_row(np.arange(16) % 3))


def config(out, steps):
    return Config(**DATA, steps=steps, eval_every=2, out=out)


def test_after_an_upgrade_a_piece_that_traces_otherwise_resumes_on_the_users_word(upgrade, tmp_path, monkeypatch):
    def run(steps, scale=1):
        penalty = lambda batch: scale * own.absolute_deviation(batch)  # noqa: E731
        return train(config(tmp_path, steps), model=Net(), penalty=penalty, optimizer=own.adamw, verbose=False)

    result = run(2)
    upgrade("canonrep-jax")
    before = contents(tmp_path)
    with pytest.raises(CanonrepError, match=r"whether you have edited your model or penalty,.* with canonrep-jax 0"):
        run(4)
    with pytest.raises(CanonrepError, match="whether you have edited your model"):
        result.snapshot(42, model=Net())
    with pytest.raises(CanonrepError, match="whether you have edited your model"):
        train(Config(init_from=f"{tmp_path}@2", steps=4, out=tmp_path.parent / "never"), model=Net())
    assert contents(tmp_path) == before
    monkeypatch.setenv(manifest.UNEDITED, "model,penalty")
    run(2)
    with pytest.raises(CanonrepError, match="your penalty has changed"):
        run(4, scale=2)
    monkeypatch.delenv(manifest.UNEDITED)
    assert run(4).snapshot(42, model=Net()).step == 4


def test_a_sweeps_condition_resumes_beside_other_neighbours_and_on_another_device(tmp_path, monkeypatch):
    pieces = {"model": own.Bag, "penalty": own.leaky_deviation, "optimizer": own.momentum, "verbose": False}
    cells = grid(**DATA, eval_every=2, hyper="leak=0.5,2, decay=0.8")
    sweep([cell | {"steps": 2} for cell in cells], **pieces, out=tmp_path)
    monkeypatch.setattr("canonrep_jax.training.trainer.BaseTrainer.device", staticmethod(lambda: "CPU, 99 cores"))
    results = sweep([cells[1] | {"steps": 4}], **pieces, out=tmp_path)
    assert results.run(hyper_leak=2).summary["steps_done"] == 4


def test_a_metric_keeps_its_meaning_for_as_long_as_its_name(tmp_path):
    def run(steps, **functions):
        metrics = lambda batch: {name: f(batch) for name, f in functions.items()}  # noqa: E731
        return train(config(tmp_path, steps), model=own.Bag, metrics=metrics, verbose=False).metrics

    top, bottom = (lambda batch, f=f: f(batch.logits, axis=1) for f in (jnp.max, jnp.min))
    run(0, x=top)
    run(0, y=bottom)
    with pytest.raises(CanonrepError, match=r"your metric x has changed .*; give it another name"):
        run(2, x=bottom)
    table = run(2, a=lambda batch: batch.step * np.array([0.3, 0.7]).sum(), x=top)
    assert table.custom_val_x.notna().all() and table.custom_a.tolist() == [0, 0, 2, 2]


class Ridge(nn.Module):
    power: int = 1

    @nn.compact
    def __call__(self, x):
        return jnp.abs(nn.Dense(1)(x)) ** self.power


def test_a_boolean_runs_model_is_recognized_too(upgrade, tmp_path):
    run = partial(train, BooleanConfig(f="x0*x1", num_seeds=1, batch_size=4, steps=2, out=tmp_path), verbose=False)
    run(model=Ridge())
    with pytest.raises(CanonrepError, match="your model has changed"):
        run(model=Ridge(2))
    assert run(model=Ridge()).summary["steps_done"] == 2
    upgrade()
    with pytest.raises(CanonrepError, match="whether you have edited your model"):
        run(model=Ridge())
