"""Appending to a history, and saving it, cost no more than a run is long."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import summary, tiny

from canonrep_jax import train
from canonrep_jax.folders import checkpoints, files
from canonrep_jax.folders.history import History, Table
from canonrep_jax.launch import loop, recorder


def test_appending_copies_each_row_a_bounded_number_of_times():
    table, moved, place = Table(), 0, None
    for i in range(5000):
        table.append({"x": np.array([[i, -i]], float)})
        if table.columns["x"].base is not place:
            moved, place = moved + i, table.columns["x"].base
    assert moved < 2 * 5000 and table.columns["x"][:, 1].tolist() == [-i for i in range(5000)]


def test_a_column_is_empty_where_it_was_not_measured_and_a_provisional_row_leaves_no_trace():
    history = History()
    for history.step, row in enumerate([{"a": 1.0}, {"a": 2.0, "b": 3.0}, {"b": 4.0}, {"a": 9.0, "b": 9.0}]):
        history.add_evaluation({name: np.array([x]) for name, x in row.items()}, provisional=history.step == 3)
    history = History.from_arrays(history.to_arrays())
    history.drop_provisional()
    assert not history.just_evaluated
    history.add_evaluation({"a": np.array([5.0])}, provisional=False)
    np.testing.assert_equal(history.evaluations["a"][:, 0], [1, 2, np.nan, 5])
    np.testing.assert_equal(history.evaluations["b"][:, 0], [np.nan, 3, 4, np.nan])
    assert history.eval_steps.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("checkpoint_every", [None, 1])
def test_saves_that_grow_slow_grow_rare_unless_a_checkpoint_is_asked_for(checkpoint_every, tmp_path, monkeypatch):
    """On a clock by which an evaluation takes a minute, and a save a second for each evaluation so far."""
    now, rows, spent = [0.0], [0], {"checkpoints": [], "tables": []}

    def evaluated(_):
        now[0], rows[0] = now[0] + 60, rows[0] + 1

    def slow(name, real):
        def save(*args):
            now[0] += rows[0]
            spent[name].append(rows[0])
            return real(*args)

        return save

    for module in (loop, recorder):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(checkpoints, "save", slow("checkpoints", lambda *_: None))
    monkeypatch.setattr(files, "render", slow("tables", files.render))
    train(tiny(steps=60, eval_every=1, checkpoint_every=checkpoint_every, out=tmp_path), callback=evaluated)
    assert summary(tmp_path)["steps_done"] == 60
    for name in ["tables"] if checkpoint_every else spent:
        assert len(spent[name]) > 3 and sum(spent[name][:-2]) <= recorder.SAVING_SHARE * now[0]
    assert (len(spent["checkpoints"]) == 61) == bool(checkpoint_every)
