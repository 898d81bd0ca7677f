"""What is asked of a finished run is measured at its last step, and nothing is trained again."""

import pytest
from helpers import TINY, contents
from released_pieces import largest_logit

from canonrep_jax import Config, sweep, train

WORDS = TINY | {"task": "S3", "p": None, "modes": None, "length": 3, "positions": "none", "steps": 20}
ADDITIONS = {"val_acc_length_5": {"test_lengths": 5}, "custom_val_largest": {"metrics": largest_logit}}


def alone(settings, out):
    pieces = {"metrics": settings.pop("metrics", None)}
    return train(Config(**settings, out=out), **pieces)


def in_a_sweep(settings, out):
    return sweep([settings], out=out).run()


@pytest.mark.parametrize("start", [alone, in_a_sweep])
@pytest.mark.parametrize("column", ADDITIONS)
def test_a_length_or_a_metric_that_is_added_is_measured_at_the_last_step(column, start, tmp_path):
    before = start(dict(WORDS), tmp_path / "late")
    late = start(WORDS | ADDITIONS[column], tmp_path / "late")
    at_once = start(WORDS | ADDITIONS[column], tmp_path / "at_once")
    assert late.summary["final"] == at_once.summary["final"] and None not in late.summary["final"][column]
    assert late.metrics[before.metrics.columns].equals(before.metrics)
    assert late.metrics[column].isna().tolist() == [True, True, False, False]

    checkpoints = contents(late.path / "checkpoints")
    start(WORDS | ADDITIONS[column], tmp_path / "late")
    assert contents(late.path / "checkpoints") == checkpoints
