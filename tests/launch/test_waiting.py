"""What saves a user's time must change no result."""

import jax
import matplotlib  # noqa: F401  (a process that has loaded it draws by itself)
import numpy as np
import pytest
from helpers import assert_same_run, random_snapshot, tiny

from canonrep_jax import plots, train
from canonrep_jax.canonical.deviation import predicted
from canonrep_jax.training.trainer import JaxTrainer


@pytest.mark.parametrize("changes", [{}, {"grok_acc": 1e-9, "stop_loss": 1e9, "stop_early": True}, {"lr": 1e30}])
def test_training_on_during_an_evaluation_gives_the_same_bits(changes, tmp_path, monkeypatch):
    config = tiny(**{"layout": "gpu", "steps": 40, "eval_every": 10, "checkpoint_every": 15} | changes)
    begun, work_ahead = [], JaxTrainer.work_ahead
    monkeypatch.setattr(JaxTrainer, "work_ahead", lambda *args: begun.append(work_ahead(*args)) or begun[-1])
    train(config.updated(out=tmp_path / "ahead"))
    monkeypatch.setattr(JaxTrainer, "work_ahead", lambda *_: False)
    train(config.updated(out=tmp_path / "in turn"))
    assert begun and all(begun)
    assert_same_run(tmp_path / "ahead", tmp_path / "in turn")


@pytest.mark.figures
def test_a_finished_run_draws_only_the_figures_that_it_lacks(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(plots.Drawing, "rendered", lambda drawing: drawn.append(drawing.function) or b"a picture")
    config = tiny(steps=0, out=tmp_path)
    train(config)
    (tmp_path / "curves.png").unlink()
    train(config)
    assert drawn[3:] == ["learning_curves"]
    train(config.updated(grok_acc=0.5))
    assert len(drawn) == 7


def test_the_prediction_is_the_first_largest_logit():
    logits = np.random.RandomState(0).randint(3, size=(50, 7)).astype("float32")
    np.testing.assert_array_equal(predicted(jax.device_put(logits)), logits.argmax(axis=1))


def test_a_single_block_goes_by_token_only_on_pairs():
    snapshot = random_snapshot(tiny(num_layers=1, dtype="float32"))
    n = len(snapshot.classes)
    for tokens in ([[1, n, 2, n + 1]], [[n + 1, 3, n, 0]]):
        whole = snapshot._model.clone(prune=False).apply({"params": snapshot.params}, jax.numpy.array(tokens), False)
        np.testing.assert_allclose(snapshot.logits(tokens), whole, atol=1e-4)


def test_a_hook_that_is_a_function_sees_numbers_and_agrees_with_an_array():
    snapshot, seen = random_snapshot(tiny()), []
    pair = snapshot.tokens[1, 2]
    by_function = snapshot.apply(snapshot.params, pair, {"block_0.neurons": lambda x: seen.append(float(x.sum())) or 0})
    np.testing.assert_allclose(snapshot.apply(snapshot.params, pair, {"block_0.neurons": 0}), by_function, atol=1e-4)
    assert len(seen) == 1
