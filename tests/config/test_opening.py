"""A config only names its files. They are opened when it is trained."""

import dataclasses
import pickle
from unittest.mock import Mock, patch

import numpy as np
import pytest
from helpers import ROOT

from canonrep_jax import CanonrepError, Config, grid, load, sweep, train
from canonrep_jax.config.condition import Condition
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.tasks import data_file

TRUNK = ROOT / "tests/data/release-1/built-in"
MISSING = [
    ({"table": "gone.csv"}, "table: cannot read gone.csv"),
    ({"train_mask": "gone.npy"}, "train_mask: cannot read gone.npy"),
    ({"data": "gone.csv"}, "data: cannot read gone.csv"),
    ({"init_from": "gone@10"}, "init_from: gone does not exist"),
]


@pytest.mark.parametrize(("settings", "message"), MISSING)
def test_building_a_config_touches_no_disk_and_training_names_the_cause(settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    disk = Mock(side_effect=FileNotFoundError)
    with monkeypatch.context() as watched:
        for name in ("builtins.open", "io.open", "os.stat", "os.lstat", "os.scandir", "os.listdir"):
            watched.setattr(name, disk)
        plain = Config(**settings)
        configs = [plain, dataclasses.replace(plain, lam=0), Config.from_preset("fast", **settings)]
    assert not disk.called
    for config in configs:
        with pytest.raises(CanonrepError, match=message):
            train(config)
    with pytest.raises(CanonrepError, match=message):
        sweep([plain])
    with pytest.raises(CanonrepError, match=f"{min(settings)}: it has not been opened yet"):
        _ = plain.n
    assert not any(tmp_path.iterdir())


def test_a_bad_setting_beside_a_file_is_still_refused_at_once():
    with pytest.raises(CanonrepError, match="lam: -1 is not zero or more"):
        Config(init_from="gone@10", lam=-1)


def test_a_changed_copy_of_an_unopened_fork_knows_which_settings_were_given():
    trunk = load(TRUNK).settings
    assert trunk["frac"] != RunConfig.frac and trunk["batch_size"] != RunConfig.batch_size
    fork = Config(init_from=f"{TRUNK}@20", batch_size=RunConfig.batch_size)
    changed = pickle.loads(pickle.dumps(dataclasses.replace(fork, frac=RunConfig.frac))).opened()
    assert (changed.frac, changed.batch_size, changed.d_model) == (
        RunConfig.frac,
        RunConfig.batch_size,
        trunk["d_model"],
    )
    assert dict(changed.given).keys() == {"frac", "batch_size", "init_from"}
    assert fork.opened().frac == trunk["frac"] and dataclasses.replace(fork, init_from=None).resolved == RunConfig()


def test_a_preset_suits_itself_to_a_table_once_that_is_opened(tmp_path):
    np.save(tmp_path / "table.npy", table := np.add.outer(np.arange(250), np.arange(250)) % 250)
    config = Config.from_preset("fast", table=tmp_path / "table.npy")
    assert config.opened().opened().eval_every == Config.from_preset("fast", table=table).eval_every == 2 * 50
    assert dataclasses.replace(config, eval_every=7).opened().eval_every == 7


def test_a_sweep_reads_each_file_once(tmp_path):
    (tmp_path / "words.csv").write_text("input,target\n0 1,1\n1 1,0\n")
    with patch.object(data_file, "_text", wraps=data_file._text) as reading:
        conditions = Condition.sharing(grid(data=tmp_path / "words.csv", frac=0.5, lr=[0.1, 0.2, 0.3]))
    assert reading.call_count == 1 and [each.config.n for each in conditions] == [2, 2, 2]
