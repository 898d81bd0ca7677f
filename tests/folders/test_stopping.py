import numpy as np
from helpers import tiny

from canonrep_jax.folders.history import History
from canonrep_jax.launch.prepare import goal_of


def test_milestones_and_the_early_stop():
    def row(acc, loss, diverged=(0, 0)):
        arrays = {"val_acc": acc, "train_acc": [1, 0.5], "val_loss": loss, "diverged": diverged, "active": [[0], [1]]}
        return {name: np.array(values, float) for name, values in arrays.items()}

    config = tiny(grok_acc=0.9)
    assert goal_of(config).stop_reason(row([0.9, 1], [0.02, 0])) == "grokked"
    assert goal_of(config).stop_reason(row([0.89, 1], [0.02, 0])) is None
    assert goal_of(config).stop_reason(row([1, 1], [0.03, 0])) is None
    assert goal_of(config).stop_reason(row([np.nan, 1], [np.nan, 0], [1, 0])) == "grokked"
    assert goal_of(tiny(stop_early=False)).stop_reason(row([1, 1], [0, 0])) is None

    history = History()
    for history.step, acc in ((0, 0.1), (20, 0.95), (40, 0.2), (60, 1)):
        history.add_evaluation(row([acc, 0.5], [1, 1]), provisional=False)
    got = goal_of(config).summarize(history)
    assert (got["grok_step"], got["memorize_step"], got["active_irreps"]) == ([20, None], [0, None], [[], [1]])
    assert got["stable_step"] == [None, None]  # the first seed has only just come back
    history.step = 80
    history.add_evaluation(row([0.9, 0.5], [1, 1]), provisional=False)
    assert goal_of(config).summarize(history)["stable_step"] == [60, None]
