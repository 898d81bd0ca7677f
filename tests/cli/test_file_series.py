"""The step of each of several files, as analyze and dissect read it from their names."""

from pathlib import Path

import pytest

from canonrep_jax import CanonrepError
from canonrep_jax.results.file_series import by_step


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        (["step200_acc0.35", "step100_acc0.91"], {100: 1, 200: 0}),
        (["logits_1k", "logits_2.5k", "logits_500"], {500: 2, 1000: 0, 2500: 1}),
        (["logits_1e3", "logits_2e+03", "logits_500"], {500: 2, 1000: 0, 2000: 1}),
        (["logits_1_000", "logits_2_000"], {1000: 0, 2000: 1}),
        (["logits_500", "logits_1_500", "logits_10,250"], {500: 0, 1500: 1, 10250: 2}),
        (["logits_1K", "logits_1M", "logits_20K"], {1000: 0, 20000: 2, 1000000: 1}),
        (["seed1_step0", "seed1_step100"], {0: 0, 100: 1}),
        (["epoch=3-step=400", "epoch=1-step=200"], {200: 1, 400: 0}),
        (["100", "20"], {20: 1, 100: 0}),
        (["step_1_500"], {1500: 0}),
        (["epoch_10/z", "epoch_9/z"], {9: 1, 10: 0}),
    ],
)
def test_steps_are_read_from_names(names, steps):
    paths = [Path(f"run2/{name}.npy") for name in names]
    assert list(by_step(paths).items()) == [(step, paths[i]) for step, i in steps.items()]


@pytest.mark.parametrize("names", [["100", "1000", "200", "final"], ["after", "before"]])
def test_no_steps_are_made_up_for_names_that_have_none(names):
    paths = [Path(f"run2/logits_{name}.npy") for name in names]
    with pytest.raises(CanonrepError, match="do not give each a step"):
        by_step(paths)
    assert by_step(paths[-1:]) == {0: paths[-1]}


@pytest.mark.parametrize(
    "names",
    [
        ["run_seed1", "run_seed2"],
        ["model_1", "model_2"],
        ["30pct", "50pct"],
        ["lr0.1_step100", "lr0.3_step200"],
        ["epoch1_step50", "epoch2_step10"],
        ["seed1/step_100", "seed2/step_200"],
    ],
)
def test_numbers_that_are_no_steps_make_no_time_series(names):
    with pytest.raises(CanonrepError, match=r"do not give each a step|different seeds or runs"):
        by_step([Path(f"{name}.npy") for name in names])
