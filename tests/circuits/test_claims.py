"""The output says no more than was measured."""

import numpy as np
import pandas as pd
import pytest
from helpers import DATA, MODEL, prepared

from canonrep_jax import CanonrepError, Config, circuits, cli, make_task, plots, train
from canonrep_jax.results.summary import seed_phases
from canonrep_jax.tasks import groups


def test_no_model_is_called_memorizing_while_it_answers_most_held_out_pairs():
    curves = {"step": [0, 50, 100, 150], "val_loss": [5, 4.8, 0.2, 0.01], "val_acc": [0, 0.1, 0.96, 1]}
    for train_acc, memorizing_ends in (([0, 0.3, 0.98, 0.98], 0), ([0, 1, 1, 1], 50)):
        assert circuits.phases(pd.DataFrame(curves | {"train_acc": train_acc}), 113).ends[0] == memorizing_ends
    never = dict.fromkeys(["grok_step", "diverged_step"], np.nan)
    seeds = pd.DataFrame({"val_acc": [0.96, 0.6, 0.6], "classes": [113, 113, 2], **never})
    phases = seed_phases(seeds.assign(memorize_step=5, steps_done=9))
    assert phases.tolist() == ["partly generalizing", "partly generalizing", "memorizing"]


@pytest.mark.slow
def test_a_dissection_says_what_was_given_and_compares_with_step_0(tmp_path, capsys):
    for lam in (0.01, 0):
        train(Config.from_preset("fast", **DATA | MODEL, steps=20, lam=lam, out=tmp_path / str(lam)), verbose=False)
        assert cli.run("dissect", [str(tmp_path / str(lam))]) == 0
    given, control = capsys.readouterr().out.split("Seed 42")[1:]
    assert "The irreps 1, 2 were given to it, and not found by training: its embeddings started inside them" in given
    assert "They held 100% of the embeddings at step 0" in given and "given" not in control


def test_attention_maps_name_the_elements_at_their_ticks():
    figure = plots.attention_maps(np.ones((1, 1, 2, 3, 3)), [2, 0, 1], elements="xyz")
    assert [tick.get_text() for tick in figure.axes[0].get_xticklabels()] == ["z", "x", "y"]


def test_too_many_measured_words_are_blamed_on_eval_samples(monkeypatch):
    monkeypatch.setattr("canonrep_jax.training.hardware.memory_limit", lambda: 2**33)
    with pytest.raises(CanonrepError, match="eval_samples: the job needs about"):
        prepared(Config.from_preset("tracking", length=64, eval_samples=10**7))


def test_other_peoples_names_of_groups_are_read_where_they_are_unambiguous():
    names = {"Dic26": "dicyclic:26", "S4_x_Z5": "symmetric:4*cyclic:5", "Z/5Z x Dic_3": "cyclic:5*dicyclic:3"}
    assert {name: Config(task=name).task for name in names} == names
    with pytest.raises(CanonrepError, match="write dicyclic:12 for the order 48, or dicyclic:3 for 12"):
        Config(task="Dic12")
    table = make_task("Dic5").labels
    assert groups.is_group(table) and len(table) == 20 and (table != table.T).any()
    assert np.count_nonzero(table.diagonal() == 0) == 2  # a single element of order 2
