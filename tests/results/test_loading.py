"""`load` tells a saved snapshot from a folder."""

import shutil

import numpy as np
import pytest
import released_pieces
from helpers import ROOT

from canonrep_jax import CanonrepError, Result, Snapshot, load

RELEASE = ROOT / "tests/data/release-2"


@pytest.mark.parametrize("name", ["one.safetensors", "renamed.bin"])
def test_it_opens_a_saved_snapshot_whatever_it_is_called(name, tmp_path):
    saved = load(RELEASE / "gromov").snapshot(43, 0)
    saved.save(tmp_path / "one.safetensors")
    opened = load(str((tmp_path / "one.safetensors").rename(tmp_path / name)))
    assert isinstance(opened, Snapshot) and (opened.seed, opened.step) == (43, 0)
    np.testing.assert_array_equal(opened.logits(), saved.logits())


def test_it_takes_the_users_model_for_a_snapshot_and_not_for_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CANONREP_UNEDITED", "model")  # it was trained with another JAX
    saved = load(RELEASE / "hyper").snapshot(42, 0, model=released_pieces.Bag)
    saved.save(tmp_path / "own.safetensors")
    np.testing.assert_array_equal(load(tmp_path / "own.safetensors", released_pieces.Bag).logits(), saved.logits())
    with pytest.raises(CanonrepError, match=r"model: .* snapshot\(seed, model"):
        load(RELEASE / "hyper", model=released_pieces.Bag)


def test_a_folder_named_like_a_snapshot_is_a_folder_and_other_files_are_refused(tmp_path):
    assert isinstance(load(shutil.copytree(RELEASE / "gromov", tmp_path / "run.safetensors")), Result)
    with pytest.raises(CanonrepError, match=r"cannot read .*missing\.safetensors"):
        load(tmp_path / "missing.safetensors")
    with pytest.raises(CanonrepError, match="is no run folder"):
        load(RELEASE / "mask.csv")
