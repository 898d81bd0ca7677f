"""One snapshot in one file, which needs nothing beside it."""

import json

import flax.linen as nn
import numpy as np
import pytest
import safetensors.numpy
from helpers import DATA, MODEL, random_snapshot, tiny

from canonrep_jax import CanonrepError, Config, Snapshot, load
from canonrep_jax.models.plain import with_hooks


class Lookup(nn.Module):
    num_classes: int
    scale: float = 1.0

    @nn.compact
    def __call__(self, tokens, train):
        return self.scale * nn.Embed(self.num_classes, self.num_classes)(tokens[:, 0])


def assert_same(loaded, snapshot):
    assert (loaded.seed, loaded.step, repr(loaded)) == (snapshot.seed, snapshot.step, repr(snapshot))
    for name in ("tokens", "labels", "train_mask", "held_out"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(snapshot, name))
    np.testing.assert_array_equal(loaded.logits(), snapshot.logits())


def config_with_files(kind, folder):
    folder.mkdir()
    if kind == "data":
        rows = [f"{a} {b} {c},{(a + b + c) % 3}" for a, b, c in np.ndindex(3, 3, 3)]
        (folder / "words.csv").write_text("\n".join(["input,target", *rows]))
        return Config(data=folder / "words.csv", frac=0.5, lam=0, num_seeds=1, **MODEL)
    np.save(folder / "table.npy", np.add.outer(np.arange(5), np.arange(5)) % 5)
    np.save(folder / "mask.npy", np.tri(5, dtype=bool))
    return Config(table=folder / "table.npy", train_mask=folder / "mask.npy", label_noise=0.3, seed=7, **MODEL)


@pytest.mark.parametrize("kind", ["table", "data"])
def test_it_holds_the_users_files_and_not_their_place(kind, tmp_path):
    snapshot = random_snapshot(config_with_files(kind, tmp_path / "private"))
    snapshot.save(tmp_path / "model.safetensors")
    (tmp_path / "private").rename(tmp_path / "gone")
    assert_same(load(tmp_path / "model.safetensors"), snapshot)
    assert b"private" not in (tmp_path / "model.safetensors").read_bytes()


def test_other_programs_find_the_weights_under_their_names(tmp_path):
    snapshot = random_snapshot(tiny())
    snapshot.save(str(tmp_path / "new folder/model.safetensors"))
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "new folder/model.safetensors"), snapshot.weights)
    assert repr(snapshot) == "<Snapshot of seed 42 at step 0: Transformer of 2,544 weights, on div with 12 classes>"


def test_someone_elses_model(tmp_path):
    ours = random_snapshot(tiny(task="add", p=7))
    _, state = with_hooks(ours._model, ours.weights)
    theirs = Snapshot.from_transformer_lens(state, "add", 7, activation="gelu_tanh")
    theirs.save(tmp_path / "theirs.safetensors")
    loaded = load(tmp_path / "theirs.safetensors")
    assert_same(loaded, theirs)
    with pytest.raises(CanonrepError, match="training pairs are not known"):
        loaded.loss(loaded.params)


def test_your_own_model_has_to_be_passed(tmp_path):
    file, snapshot = tmp_path / "own.safetensors", random_snapshot(Config(**DATA), model=Lookup(12))
    snapshot.save(file)
    assert_same(load(file, model=Lookup), snapshot)
    with pytest.raises(CanonrepError, match="model of your own"):
        load(file).logits()
    with pytest.raises(CanonrepError, match="it computes something else"):
        load(file, model=Lookup(12, scale=2.0))


def test_it_replaces_only_a_snapshot(tmp_path):
    snapshot, theirs, ours = random_snapshot(tiny()), tmp_path / "theirs.safetensors", tmp_path / "ours.safetensors"
    safetensors.numpy.save_file({"w": np.ones(2)}, theirs)
    before = theirs.read_bytes()
    for path in (theirs, tmp_path):
        with pytest.raises(CanonrepError, match="exists and is no saved snapshot"):
            snapshot.save(path)
    assert theirs.read_bytes() == before
    with pytest.raises(CanonrepError, match=r"not written by Snapshot\.save; Snapshot\.from_transformer_lens"):
        load(theirs)
    snapshot.save(ours)
    random_snapshot(tiny(seed=3)).save(ours)
    assert load(ours).seed == 3


def test_a_damaged_or_a_newer_file_is_named(tmp_path):
    file = tmp_path / "model.safetensors"
    random_snapshot(tiny()).save(file)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(CanonrepError, match=r"model\.safetensors is damaged"):
        load(file)
    for record, message in (({"format_version": 2}, "is damaged"), ({"format_version": 99}, "upgrade canonrep-jax")):
        safetensors.numpy.save_file({}, file, {"canonrep": json.dumps(record)})
        with pytest.raises(CanonrepError, match=message):
            load(file)
