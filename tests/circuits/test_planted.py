"""The analyses, on models whose circuit is known."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from planted import P, gromov, state_dict

from canonrep_jax import CanonrepError, Snapshot, circuits, make_task, plots
from canonrep_jax.circuits.fourier import explained_variance, natural_order


def test_gromovs_closed_form_solves_the_task_and_each_neuron_has_its_planted_frequency():
    snapshot, planted = gromov(range(1, 12))
    assert (snapshot.logits().argmax(axis=-1) == snapshot.labels).all()
    assert circuits.analyze(snapshot).active_irreps == tuple(range(1, 12))
    neurons = circuits.neurons(snapshot)
    assert neurons["mode"].tolist() == planted.tolist()
    # cos ω(a + b) and cos ω(a - b) have a variance of 1/2 each, and the two terms at 2ω of 1/8 each.
    np.testing.assert_allclose(neurons[["share", "variance"]], [[0.8, 1.25]] * len(planted), rtol=1e-4)


def test_removing_the_only_irrep_gives_chance_and_removing_any_other_changes_nothing():
    table = circuits.ablations(gromov([4], scale=4)[0]).set_index(["kind", "part"])
    whole = np.log(np.exp(50 * (np.cos(2 * np.pi * np.arange(P) / P) - 1)).sum())
    assert table.alone_loss["irrep", "all"] == pytest.approx(whole, rel=1e-3)
    for part in (("irrep", "4"), ("irrep", "active"), ("neurons", "4")):
        assert table.removed_loss[part] == pytest.approx(np.log(P), rel=1e-4)
        assert table.alone_loss[part] == pytest.approx(whole, rel=1e-3) and table.alone_acc[part] == 1
        assert table.removed_acc[part] == pytest.approx(1 / P, abs=0.02)
    others = table.loc["irrep"].drop(["4", "active", "all"])
    assert len(others) == 10 and (others.removed_acc == 1).all()
    np.testing.assert_allclose(others[["removed_loss", "alone_loss"]], [[whole, np.log(P)]] * 10, rtol=1e-3)


def test_the_spectra_and_the_circles_are_those_of_the_planted_frequencies():
    snapshot, _ = gromov([3, 7])
    spectra = circuits.spectra(snapshot).set_index("mode")
    expected = np.isin(spectra.index, [3, 7])
    assert spectra.active.tolist() == expected.tolist()
    for column in ("embedding", "readout", "logits"):
        np.testing.assert_allclose(spectra[column], expected / 2, atol=1e-5)
    for k, points in circuits.circles(snapshot).groupby("mode"):
        z = (points.x + 1j * points.y).to_numpy()
        np.testing.assert_allclose(np.abs(z), 5, rtol=1e-4)
        np.testing.assert_allclose(np.abs(np.angle(z[1:] / z[:-1])), 2 * np.pi * k / P, rtol=1e-4)


def test_a_neuron_that_is_an_entry_of_an_irrep_of_s4_belongs_to_it():
    task = make_task("S4")
    entries = [task.irrep_matrices(mode)[task.labels][..., 0, -1] for mode in range(1, 5)]
    variance, *explained = explained_variance(np.stack(entries, axis=-1).astype(np.float32), task.irreps)
    np.testing.assert_allclose(explained / variance, np.eye(4), atol=1e-5)


def test_a_head_that_writes_nothing_can_be_removed_and_the_other_is_enough():
    weights = state_dict(8, 3, layers=2)
    weights["blocks.0.attn.W_O"][1] = 0
    table = circuits.ablations(Snapshot.from_transformer_lens(weights, p=7))
    whole, heads = table.alone_loss[0], table.query("kind == 'head' and layer == 0")
    assert (heads.alone_loss.iloc[0], heads.removed_loss.iloc[1]) == pytest.approx((whole, whole), rel=1e-6)
    assert heads.removed_loss.iloc[0] != pytest.approx(whole, rel=1e-4)


def test_attention_is_from_the_last_token_to_a_and_to_b():
    w = state_dict(9, 4)
    maps = circuits.attention(Snapshot.from_transformer_lens(w, p=7))
    x = w["embed.W_E"][[2, 7, 5, 8]] + w["pos_embed.W_pos"]
    q, k = (x @ w[f"blocks.0.attn.W_{name}"][1] + w[f"blocks.0.attn.b_{name}"][1] for name in "QK")
    scores = np.exp(k @ q[-1] / np.sqrt(3))
    assert maps.shape == (1, 2, 2, 7, 7)
    np.testing.assert_allclose(maps[0, 1, :, 2, 5], scores[[0, 2]] / scores.sum(), rtol=1e-5)
    assert make_task("mul", 7).elements[natural_order(make_task("mul", 7))].tolist() == [1, 3, 2, 6, 4, 5]


def test_progress_is_measured_by_the_irreps_of_the_latest_snapshot():
    early, late = gromov([3], step=0)[0], gromov([7], step=9)[0]
    table = circuits.progress([late, early])
    assert table.step.tolist() == [0, 9] and table.val_acc.tolist() == [1, 1]
    np.testing.assert_allclose(table.restricted_loss, [np.log(P), table.val_loss[1]], rtol=1e-4)
    assert table.val_restricted_loss[0] >= np.log(P)
    assert table.val_restricted_loss[1] == pytest.approx(table.val_loss[1], rel=1e-4)
    np.testing.assert_allclose(table.excluded_loss, [table.train_loss[0], np.log(P)], rtol=1e-4)


@pytest.mark.parametrize(
    ("columns", "ends"),
    [
        ({}, [pd.NA]),
        ({"restricted_loss": 0.1, "val_restricted_loss": 2.0}, [pd.NA]),
        ({"val_restricted_loss": 1.9, "learned_val_restricted_loss": np.nan}, [pd.NA]),  # no irrep is active
        ({"val_restricted_loss": [2, 2, 1]}, [20, pd.NA]),
    ],
)
def test_a_circuit_forms_only_once_the_held_out_pairs_show_it_and_an_open_phase_is_the_last(columns, ends):
    curves = pd.DataFrame({"step": [0, 10, 20], "train_acc": [0, 1, 1], "val_loss": [2, 9, 8], "val_acc": 0} | columns)
    assert circuits.phases(curves, 7).ends.tolist() == ends


def test_the_figure_of_the_phases_shows_the_held_out_restricted_loss_and_never_the_other():
    progress = circuits.progress([gromov([3], step=0)[0], gromov([7], step=9)[0]]).assign(restricted_loss=0.13)
    lines = {line.get_label(): line.get_ydata() for line in plots.training_phases(progress).axes[0].lines}
    assert lines["held-out restricted loss"].tolist() == progress.val_restricted_loss.tolist()
    older = plots.training_phases(progress.drop(columns="val_restricted_loss")).axes[0]
    assert [line.get_label() for line in older.lines] == ["training", "held-out", "excluded loss"]


@pytest.mark.parametrize("name", ["analyze", "spectra", "circles", "neurons", "ablations"])
def test_a_diverged_model_is_refused(name):
    snapshot, _ = gromov([4])
    diverged = dataclasses.replace(snapshot, weights=snapshot.weights | {"left": np.nan * snapshot.weights["left"]})
    with pytest.raises(CanonrepError, match="has diverged"):
        getattr(circuits, name)(diverged)
