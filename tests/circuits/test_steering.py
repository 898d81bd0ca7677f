"""Looking at irreps of the user's choice, and at a model in which nearly all are active."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from planted import P, gromov

from canonrep_jax import CanonrepError, circuits, plots
from canonrep_jax.circuits.dissection import dissect
from canonrep_jax.plots import page


@pytest.fixture(scope="module")
def snapshot():
    return gromov([3, 7], step=20)[0]


def test_the_tables_mark_the_chosen_irreps_and_still_say_which_are_active(snapshot):
    spectra = circuits.spectra(snapshot, irreps="7, 5").set_index("mode")
    assert (spectra.index[spectra.chosen].tolist(), spectra.index[spectra.active].tolist()) == ([5, 7], [3, 7])
    neurons = circuits.neurons(snapshot, irreps=np.array([7, 9]))
    assert neurons.chosen.tolist() == (neurons["mode"] == 7).tolist()
    np.testing.assert_allclose(neurons.chosen_share, neurons.chosen, atol=1e-5)  # 9 is the second harmonic of 7
    assert circuits.analyze(snapshot, irreps=7).metrics["energy_in_subspace"] == pytest.approx(0.5)
    ablations = circuits.ablations(snapshot, irreps=[7]).set_index(["kind", "part"])
    assert ablations.loc["neurons"]["size"].to_dict() == {"7": 25, "others": 25}
    labels = [label.get_text() for label in plots.ablation_losses(ablations.reset_index()).axes[0].get_yticklabels()]
    assert labels[:3] == ["all chosen irreps", "irrep 7", "irrep 3, the worst other"]


def test_the_plane_of_an_irrep_that_the_embeddings_lack_is_marked_as_a_blob(snapshot):
    noise = np.random.default_rng(0).normal(0, 0.05, snapshot.weights["left"].shape).astype(np.float32)
    noisy = dataclasses.replace(snapshot, weights=snapshot.weights | {"left": snapshot.weights["left"] + noise})
    titles = [ax.get_title() for ax in plots.circles(circuits.circles(noisy, irreps=[5, 7])).axes]
    assert titles[0] == "k = 7: 100%" and titles[1].startswith("k = 5: a blob")


def test_an_active_irrep_whose_embeddings_are_a_blob_is_named_and_not_drawn(snapshot):
    weights = {name: np.pad(x, ((0, 0), (0, 1))) for name, x in snapshot.weights.items()}
    waves = np.cos(2 * np.pi * np.outer(np.arange(P), [3, 5]) / P)
    weights["left"][:, -1] = 30 * waves.sum(axis=1)  # a neuron that nothing reads, and that mixes 3 with 5
    wider = dataclasses.replace(snapshot, weights=weights, _model=snapshot._model.clone(d_ff=51))
    found = dissect(wider)
    assert found.active_irreps == (3, 7) and set(found.tables["circles"]["mode"]) == {7}
    assert "For 3, the embeddings form only a blob" in found.summary


def test_progress_the_phases_and_the_page_follow_the_chosen_irreps(snapshot):
    early = gromov([3], step=10)[0]
    table = circuits.progress([early, snapshot], irreps=[7])
    assert table.restricted_loss[0] == pytest.approx(np.log(P), rel=1e-4) and table.restricted_loss[1] < 1
    of_the_run = {"step": [0, 10, 20], "train_acc": [0, 1, 1], "val_loss": 9, "learned_val_restricted_loss": 0.1}
    found = dissect(snapshot, [early], pd.DataFrame(of_the_run).assign(val_acc=0), irreps=[7])
    assert found.tables["phases"].ends[0] == 20  # the run's own irreps would end the first phase at 10
    assert f"all pairs</dt><dd>{table.restricted_loss[1]:.3g}<" in page.page(found, {}, "", "").decode()


def test_with_nearly_every_irrep_active_only_chosen_ones_get_circles():
    dense = gromov(range(1, 10))[0]
    found = dissect(dense)
    assert "9 of 11 count as active" in found.summary and "circles" not in found.tables
    assert set(dissect(dense, irreps=[2]).tables["circles"]["mode"]) == {2}


@pytest.mark.parametrize(
    ("irreps", "problem"),
    [([], "is empty"), (0, "less than 1"), ([12], "out of range"), ("sign", "no irrep's name"), ([2.5], "not a whole")],
)
def test_irreps_that_the_group_lacks_are_refused(snapshot, irreps, problem):
    with pytest.raises(CanonrepError, match=f"^irreps: .*{problem}"):
        circuits.spectra(snapshot, irreps=irreps)
