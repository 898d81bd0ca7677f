"""What is kept for the folders of version 0.1.0. `test_release.py` resumes whole folders."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import released_pieces as own
from helpers import ROOT, assemble, tiny

from canonrep_jax import Batch, Config, train
from canonrep_jax.folders import checkpoints, manifest, migrations
from canonrep_jax.folders.history import section
from canonrep_jax.folders.run_folder import checkpoint_of
from canonrep_jax.training import custom, older_pieces, step

FIRST = ROOT / "tests/data/release-1"


@pytest.mark.parametrize(
    ("custom_pieces", "before", "after"),
    [
        ({}, ["1.0.mu", "1.2.count"], ["0.mu", "2.count"]),
        ({}, ["0.embedding", "1.1.0.mu", "1.1.2.count"], ["0.embedding", "1.0.mu", "1.2.count"]),
        ({}, ["1.embedding", "2.1.0.mu", "2.1.2.count"], ["1.embedding", "2.0.mu", "2.2.count"]),
        ({}, ["exp_avg.embedding"], ["exp_avg.embedding"]),
        ({"optimizer": "idea:nested"}, ["1.0.mu", "1.2.count"], ["1.0.mu", "1.2.count"]),
    ],
)
def test_only_the_built_in_optimizer_loses_its_empty_link(custom_pieces, before, after):
    arrays = {f"state.opt_state.{name}": np.array(i) for i, name in enumerate(before)}
    migrated = migrations.migrated_checkpoint(arrays, {"custom": custom_pieces, "settings": {}})
    assert section("state.opt_state", migrated) == {name: i for i, name in enumerate(after)}


def test_a_checkpoint_is_migrated_once_whatever_its_manifest_says(tmp_path):
    """Behind one gradient filter, today's names are those that the plain optimizer used to have."""
    path = shutil.copytree(min(FIRST.glob("sweep/*/config.json")).parent, tmp_path / "run")
    stored = manifest.read(path) | {"format_version": manifest.FORMAT_VERSION}
    (path / manifest.FILE).write_text(json.dumps(stored))
    migrated = checkpoint_of(path)
    assert "state.opt_state.1.2.count" in migrated
    checkpoints.save(path / "checkpoints", migrated)
    assert checkpoint_of(path).keys() - {checkpoints.FORMAT} == checkpoint_of(path, age=1).keys() == migrated.keys()


def test_a_fork_of_a_released_trunk_carries_its_optimizers_state(tmp_path):
    trunk = FIRST / "built-in"
    fork = train(Config(init_from=f"{trunk}@20", steps=21, out=tmp_path), verbose=False)
    assert manifest.read(fork.path)["starts"][0]["optimizer_state"] == "carried"
    before, after = checkpoints.restore(trunk / "checkpoints"), checkpoints.restore(tmp_path / "checkpoints", age=1)
    np.testing.assert_array_equal(after["state.opt_state.0.nu"], before["state.opt_state.1.0.nu"])


def test_a_new_field_of_a_batch_changes_no_fingerprint(monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Wider(Batch):
        novelty: int = 0

    def fingerprints():
        given = {"penalty": own.absolute_deviation, "optimizer": own.adamw, "metrics": own.largest_logit}
        config, definition = assemble(tiny(), model=own.Bag(12), **given)
        inspection = custom.inspect_pieces(definition, config, list(given))
        released = {"starts": [{"fingerprints": {"penalty": "", "optimizer": ""}}]}
        return set(inspection.fields), older_pieces.with_released_hashes(released, definition, inspection)

    fields, before = fingerprints()
    for module in (custom, older_pieces, step):
        monkeypatch.setattr(module, "Batch", Wider)
    assert fingerprints() == (fields | {"novelty"}, before)


def test_a_forks_earlier_trunks_are_looked_up(tmp_path):
    grandparent = {"run": "gone", "step": 1, "id": "a", "settings": {}}
    trunk = {"starts": [{"time": "noon"}], "settings": {"init_from": grandparent}}
    (tmp_path / "config.json").write_text(json.dumps(trunk))
    origin = {"run": str(tmp_path), "step": 2, "id": "noon", "settings": {"init_from": None}}
    assert migrations.with_ancestors({"init_from": origin})["init_from"]["settings"] == trunk["settings"]
    replaced = {"init_from": origin | {"id": "another"}}
    assert migrations.with_ancestors(replaced) == replaced
