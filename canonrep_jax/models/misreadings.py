"""Signs that a model has been trained, but on other labels than those that it is measured against."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from jaxtyping import Bool, Int

from canonrep_jax.errors import SettingError
from canonrep_jax.models import fitting, numberings, readings
from canonrep_jax.models.fitting import Trial
from canonrep_jax.models.readings import Choices, Reading
from canonrep_jax.models.state_dicts import State
from canonrep_jax.tasks.groups import answers
from canonrep_jax.tasks.spec import TaskSpec, is_prime, labels_of
from canonrep_jax.tasks.task import OPERATIONS

LARGEST_MODULUS = 1024  # that is tried
OVERRULE = "To read it as it is, pass check_layout=False"


def refuse(setting: str, problem: str) -> SettingError:
    return SettingError(setting, f"{problem}. {OVERRULE}")


def _clearly_more(other: Bool[np.ndarray, " pairs"], own: Bool[np.ndarray, " _"]) -> bool:
    """Whether the share of right answers is larger by four standard errors."""
    share = np.concatenate([other, own]).mean()
    return bool(other.mean() - own.mean() > 4 * math.sqrt(share * (1 - share) * (1 / len(other) + 1 / len(own))))


def _other_tasks(vocabulary: int) -> Iterator[TaskSpec]:
    """The four operations, with each modulus that nearly fills the vocabulary."""
    for p in range(max(vocabulary - 3, 3), min(vocabulary + 1, LARGEST_MODULUS) + 1):
        for task, (multiplicative, _) in OPERATIONS.items():
            if not multiplicative or is_prime(p):
                yield TaskSpec(task, p)


def refuse_another_task(state: State, labels: Int[np.ndarray, "n n"], reading: Reading, choices: Choices) -> None:
    sizes, own = readings.sizes_of(state), Trial(state, labels).fit(reading).right
    norms = [{"normalization": x} for x in choices.get("normalization", [])] or [{}]
    found = {}
    for spec in _other_tasks(sizes.inputs):
        try:
            other = reading | {"numbering": numberings.usual(spec, sizes, None)}
        except SettingError:  # the vocabulary has no room for it
            continue
        trial = Trial(state, labels_of(spec))
        other = max((other | norm for norm in norms), key=lambda each: trial.fit(each).right.mean())
        if trial.is_above_chance(other) and _clearly_more(trial.fit(other).right, own):
            found[spec] = trial.fit(other).right.mean()
    if found:
        spec = max(found, key=found.__getitem__)
        problem = f"the model answers {found[spec]:.0%} of {spec.title}, and {own.mean():.0%} of this task"
        raise refuse("task", f"{problem}; give task={spec.task} p={spec.p}")


def refuse_swapped_operands(state: State, labels: Int[np.ndarray, "n n"], reading: Reading) -> None:
    transposed = Trial(state, labels.T)
    own, swapped = Trial(state, labels).fit(reading).right, transposed.fit(reading).right
    if transposed.is_above_chance(reading) and _clearly_more(swapped, own):
        sequence = ",".join(str({"a": "b", "b": "a"}.get(x, x)) for x in reading["numbering"].sequence)
        problem = f"the operands seem to be swapped: {swapped.mean():.0%} of the answers are right that way"
        raise refuse("tokens", f"{problem}, and not {own.mean():.0%}; give tokens={sequence}")


def other_group(
    state: State, labels: Int[np.ndarray, "n n"], best: Reading, choices: Choices
) -> Int[np.ndarray, "n n"] | None:
    """The table of a group that the model has learned, in place of the labels.

    The labels are then no guide to the reading. So the one whose answers vary the most along a row is tried too.
    """
    n = len(labels)

    def rows(reading: Reading, first: int, count: int) -> Int[np.ndarray, "count n"]:
        return fitting.logits(state, reading, np.arange(first * n, (first + count) * n)).argmax(axis=1).reshape(-1, n)

    def row(reading: Reading, a: int) -> Int[np.ndarray, " n"]:
        return rows(reading, a, 1)[0]

    usual, count = readings.usual(choices), min(max(fitting.SAMPLE // n, 1), n)
    candidates = [usual, best]
    if Trial(state, labels).fit(best).right.mean() < answers.LEAST_AGREEMENT:
        candidates += fitting.neighbours(usual, {name: x for name, x in choices.items() if name != "numbering"})
    most_varied = max(candidates, key=lambda each: answers.variety(rows(each, 0, count)))
    for reading in {tuple(each.values()): each for each in (most_varied, best)}.values():
        if (table := answers.other_group(partial(row, reading), labels)) is not None:
            return table
    return None
