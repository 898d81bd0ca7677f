"""The canonical start and the penalty on the embedding, for a user's own model in Flax or in any library."""

import json

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import DATA, assemble, prepared
from released_pieces import Attender

from canonrep_jax import CanonrepError, Config, canonical_subspace, make_task, train

SUBSPACE = canonical_subspace(make_task("div", 13), modes=[1, 2])


class Nameless(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, tokens, train):
        x = nn.Embed(self.num_classes + 2, 8, name="embed")(tokens).reshape(len(tokens), -1)
        return nn.Dense(self.num_classes, bias_init=nn.initializers.normal(1), name="out")(nn.relu(nn.Dense(16)(x)))


class Named(Nameless):
    embedding_name = "embed.embedding"
    readout_name = "out.kernel"


def fast(**changes):
    return Config.from_preset("fast", **DATA | changes)


@pytest.mark.parametrize("library", [np.asarray, jnp.asarray, torch.tensor])
def test_the_start_and_the_penalty_are_the_same_in_every_library(library):
    table = np.random.RandomState(0).randn(15, 6).astype("float32")
    P, elements = SUBSPACE.projector, table[1:13]
    started = SUBSPACE.start(library(table), first_row=1)
    assert type(started) is type(library(table)) and started.dtype == library(table).dtype
    np.testing.assert_allclose(started, np.vstack([table[:1], np.sqrt(3) * P @ elements, table[13:]]), atol=1e-5)
    outside = elements - elements.mean(axis=0) - P @ elements
    assert float(SUBSPACE.embedding_penalty(library(table), first_row=1)) == pytest.approx(np.mean(outside**2), 1e-5)
    assert float(SUBSPACE.embedding_penalty(started, first_row=1)) < 1e-10
    with pytest.raises(CanonrepError, match="first_row: the rows could be all residues"):
        SUBSPACE.start(library(table))


def test_a_run_that_began_without_the_presets_start_goes_on_without_it(tmp_path):
    settings = DATA | {"preset": "fast", "optimizer": "sgd", "out": tmp_path}
    train(Config(**settings | {"embed_init": "random", "embed_lam": 0, "steps": 0}), model=Attender)
    with pytest.raises(CanonrepError, match="holds another run"):
        train(Config(**settings), model=Attender)
    stored = json.loads((tmp_path / "config.json").read_text())
    del stored["starts"][0]["format_version"]  # as before format 3
    (tmp_path / "config.json").write_text(json.dumps(stored))
    resumed = train(Config(**settings | {"steps": 2}), model=Attender)
    assert (resumed.summary["steps_done"], resumed.settings["embed_init"]) == (2, "random")


def test_a_model_that_names_its_arrays_gets_the_whole_recipe(tmp_path):
    def outside(result, step):
        w = result.snapshot(42, step).weights
        arrays = (w["embed.embedding"], w["out.kernel"].T, w["out.bias"][:, None])
        return [float(SUBSPACE.embedding_penalty(x, first_row=0)) for x in arrays]

    held, free = (train(fast(steps=60, embed_lam=x, out=tmp_path / str(x)), model=Named) for x in (100, 0))
    assert max(outside(held, 0)) < 1e-10 and outside(held, 60)[0] < outside(free, 60)[0] / 10
    assert held.settings["embed_init"] == "canonical" and held.metrics.readout_deviation.notna().all()
    assert assemble(fast(), model=Named(12))[1].hidden == {"Dense_0.kernel"}


@pytest.mark.parametrize(
    ("names", "changes", "problem"),
    [
        ({}, {}, "embed_init: the canonical start acts on the embedding; .*its matrices are Dense_0.kernel, embed"),
        ({}, {"embed_init": "random"}, "embed_lam: it acts on the embedding; .*embedding_name"),
        ({"embedding_name": "embed.embedding"}, {}, "embed_init: the canonical start acts on the readout"),
        ({"embedding_name": "embed"}, {}, "model: its embedding_name is 'embed', but its matrices are"),
    ],
)
def test_what_cannot_apply_is_refused(names, changes, problem):
    with pytest.raises(CanonrepError, match=problem):
        prepared(fast(**changes), model=type("Own", (Nameless,), names))
    assert prepared(fast(lam=0), model=Nameless).config.optimizer == "muon"
