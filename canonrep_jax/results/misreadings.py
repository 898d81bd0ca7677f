"""Signs that someone else's model is not what it is read as. They lead to a refusal, and never to another reading."""

import itertools
import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Bool, Float, Int

from canonrep_jax.canonical.deviation import exact_loss
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.errors import SettingError
from canonrep_jax.models.layers import ACTIVATIONS
from canonrep_jax.results import state_dicts
from canonrep_jax.results.state_dicts import Reading, State, Tokens
from canonrep_jax.tasks import hidden_group
from canonrep_jax.tasks.examples import table_tokens
from canonrep_jax.tasks.spec import TaskSpec, labels_of
from canonrep_jax.tasks.task import OPERATIONS, is_prime

SAMPLE = 512  # pairs that are looked at, at most
LARGEST_MODULUS = 1024  # that is tried
LOWER_LOSS = 0.85  # GELU in the place of ReLU took ReLU models to 0.92 of their loss at best, and GELU ones under 0.8
OVERRULE = "To read it as it is, pass check_layout=False"

Right = Bool[np.ndarray, " pairs"]
Among = Bool[np.ndarray, "n n"] | bool


class OtherOrder(SettingError):
    """The model answers as the task's group does, with its elements in another order."""

    table: Int[np.ndarray, "n n"]  # that its answers imply


def clearly_more(right: Right, other: Right) -> bool:
    """Say whether the share of right answers is larger than the other by four standard errors."""
    share = np.concatenate([right, other]).mean()
    return bool(right.mean() - other.mean() > 4 * math.sqrt(share * (1 - share) * (1 / len(right) + 1 / len(other))))


class Trial(NamedTuple):
    """One state dict, read in one way, as a model of one task."""

    state: State
    spec: TaskSpec
    reading: Reading

    def logits(self, pairs: Int[np.ndarray, " pairs"]) -> Float[np.ndarray, "pairs n"]:
        """Compute the logits of pairs, each given as a·n + b. They are all zero if the reading overflows."""
        model, weights = state_dicts.build(self.state, self.spec, self.reading)
        filled = np.resize(pairs, max(len(pairs), SAMPLE))  # so that there are few shapes to compile
        tokens = jnp.asarray(table_tokens(filled, self.spec.n), jnp.int32)
        logits = model.apply({"params": jax.device_put(unflatten_dict(weights, "."))}, tokens, train=False)
        logits = np.asarray(logits, np.float64)[: len(pairs)]
        return logits if np.isfinite(logits).all() else np.zeros_like(logits)

    def sample(self, among: Among = True) -> tuple[Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"]]:
        """Draw some of the pairs in a mask, and return them with their labels."""
        labels = labels_of(self.spec)
        pairs = np.random.RandomState(0).permutation(np.flatnonzero((labels >= 0) & among))[:SAMPLE]
        return pairs, labels.flat[pairs]

    def right(self, among: Among = True) -> Right:
        pairs, labels = self.sample(among)
        return self.logits(pairs).argmax(axis=1) == labels

    def is_above_chance(self, right: Right) -> bool:
        """Say whether the model beats always answering with the commonest label, by four standard errors."""
        labels = labels_of(self.spec)
        guess = np.bincount(labels[labels >= 0]).max() / np.count_nonzero(labels >= 0)
        return bool(right.mean() > guess + 4 * math.sqrt(guess * (1 - guess) / len(right)))


def _other_tokens(trial: Trial) -> list[Tokens]:
    """List other common tokens: a and b swapped, b's own vocabulary, the units from 0, and the special ones first."""
    sequence, offsets = trial.reading["tokens"]
    others = trial.reading["tokens"].others

    def renumbered(first: int) -> tuple[int | str, ...]:
        return tuple(first + others.index(x) if isinstance(x, int) else x for x in sequence)

    p = trial.spec.p or trial.spec.n
    swapped = tuple({"a": "b", "b": "a"}.get(x, x) for x in sequence)
    counted_from_zero = Tokens(renumbered(trial.spec.n)) if others else Tokens(sequence, (-1, -1))
    others_first = Tokens(renumbered(0), (len(others), len(others)))
    return [Tokens(swapped, offsets), Tokens(renumbered(2 * p), (0, p)), counted_from_zero, others_first]


def _other_trials(trial: Trial, assumed: Collection[str]) -> Iterator[tuple[str, Trial]]:
    """Try other values for what is assumed. Yield each trial with the arguments that ask for it."""
    choices = {
        "activation": list(ACTIVATIONS),
        "normalization": ["none", "layernorm", "rmsnorm"],
        "tokens": list(dict.fromkeys([trial.reading["tokens"], *_other_tokens(trial)])),
    }
    for values in itertools.product(*(choices[name] for name in assumed)):
        changes = {name: x for name, x in zip(assumed, values, strict=True) if x != trial.reading[name]}
        if changes:
            advice = " ".join(f"{name}={x}" for name, x in changes.items())
            yield advice, trial._replace(reading=trial.reading | changes)


def _other_tasks(trial: Trial) -> Iterator[tuple[str, Trial]]:
    """Try the four operations, with each modulus that nearly fills the vocabulary."""
    vocabulary, _ = state_dicts.vocabulary_sizes(trial.state)
    moduli = range(max(vocabulary - 3, 3), min(vocabulary + 1, LARGEST_MODULUS) + 1)
    for p, (task, (on_units, _)) in itertools.product(moduli, OPERATIONS.items()):
        if is_prime(p) or not on_units:
            spec = TaskSpec(task, p)
            with suppress(SettingError):
                reading = trial.reading | {"tokens": state_dicts.usual_tokens(trial.state, spec)}
                yield f"task={task} p={p}", Trial(trial.state, spec, reading)


def _refuse_a_better_one(trial: Trial, assumed: Collection[str], among: Among, own: Right) -> None:
    better = {}
    for advice, other in itertools.chain(_other_trials(trial, assumed), _other_tasks(trial)):
        with suppress(SettingError):  # the vocabulary has no room for it
            right = other.right(among if other.spec == trial.spec else True)
            if other.is_above_chance(right) and (clearly_more(right, own) or right.all()):
                better[advice] = right.mean()
    if better:
        advice = max(better, key=lambda advice: (better[advice], -advice.count("=")))
        problem = f"as it is read, the model answers {own.mean():.0%} of the pairs tried, but {better[advice]:.0%}"
        raise SettingError("weights", f"{problem} with {advice}; give what its authors used. {OVERRULE}")


def _refuse_a_smoother_activation(trial: Trial, among: Among, right: Right) -> None:
    """Refuse ReLU for a model that gives nearly the same answers with GELU or SiLU, and is surer of them."""
    pairs, labels = (each[right] for each in trial.sample(among))
    losses = {}
    for activation in ("relu", "gelu", "silu"):
        other = trial._replace(reading=trial.reading | {"activation": activation})
        losses[activation] = exact_loss(other.logits(pairs), labels).mean()
    best = min(losses, key=losses.__getitem__)
    if losses[best] < LOWER_LOSS * losses["relu"]:
        problem = f"its loss is {losses['relu']:.2g} with relu, which is assumed, but {losses[best]:.2g} with {best}"
        raise SettingError("activation", f"{problem}; give the one that its authors used")


def _refuse_another_group(trial: Trial) -> None:
    n = trial.spec.n
    labels = labels_of(trial.spec)
    table = hidden_group.other_group(lambda a: trial.logits(a * n + np.arange(n)).argmax(axis=1), labels)
    if table is not None:
        error = OtherOrder("task", f"{hidden_group.describe(table, labels)}; {hidden_group.HOW_TO_GIVE}. {OVERRULE}")
        error.table = table
        raise error


def check(trial: Trial, assumed: Collection[str], config: RunConfig) -> bool:
    """Refuse a reading that does not fit, and say whether the model shows any sign of training."""
    among = config.train_mask.array() if config.train_mask else True
    right = trial.right(among)
    if right.mean() >= config.grok_acc:
        if "activation" in assumed:
            _refuse_a_smoother_activation(trial, among, right)
        return True
    _refuse_a_better_one(trial, assumed, among, right)
    _refuse_another_group(trial)
    is_trained = trial.is_above_chance(right)
    arguments = ", ".join(f"{name}=" for name in assumed if name != "tokens")
    if is_trained and config.train_mask and arguments:
        problem = f"as it is read, the model answers only {right.mean():.0%} of its training pairs"
        raise SettingError("weights", f"{problem}; give {arguments} and any other options as config=. {OVERRULE}")
    return is_trained
