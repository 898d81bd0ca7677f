"""Which settings a sweep is said to be over, and which a legend names."""

import pytest

from canonrep_jax import grid
from canonrep_jax.config.condition import Condition
from canonrep_jax.results.run_settings import differing
from canonrep_jax.results.summary import swept


def swept_by(conditions):
    opened = Condition.sharing(conditions)
    return swept({str(i): {"settings": each.settings, "custom": each.custom} for i, each in enumerate(opened)})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"optimizer": "adamw,lion", "adam_eps": 1e-8}, ("optimizer",)),
        ({"optimizer": "adamw,lion", "adam_eps": [1e-8, 1e-7]}, ("optimizer", "adam_eps")),
        ({"optimizer": "adamw,muon", "weight_decay": "auto,0.5"}, ("optimizer", "weight_decay")),
        ({"architecture": "transformer,gromov", "num_heads": 2}, ("architecture",)),
        ({"task": "div,A4", "p": 13}, ("task",)),
    ],
    ids=str,
)
def test_a_setting_that_some_conditions_lack_is_swept_only_if_the_others_differ_in_it(settings, expected):
    assert swept_by(grid(**settings)) == expected


def test_values_that_were_chosen_in_pairs_are_both_swept():
    assert swept_by([{"task": "add", "p": 113}, {"task": "div", "p": 13}]) == ("task", "p")
    assert swept_by([{"length": 3, "samples": 100}, {"length": 4, "samples": 200}]) == ("length", "samples")


def test_what_a_presets_control_lacks_is_in_a_legend_and_is_no_axis_of_a_sweep():
    conditions = grid(preset="fast", lam=[0, 0.01])
    assert swept_by(conditions) == ("lam",)
    assert differing([each.settings for each in Condition.sharing(conditions)]) == ["lam", "embed_lam", "embed_init"]
