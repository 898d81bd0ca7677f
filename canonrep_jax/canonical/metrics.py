"""Every metric, declared once. Its function's name is its column, and its docstring is its line in the docs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from canonrep_jax.canonical import deviation, modes
from canonrep_jax.canonical.sums import TRAIN, VAL, SplitSums, active_irreps, amplitudes, column_energy
from canonrep_jax.tasks.examples import Examples
from canonrep_jax.tasks.irreps import Irreps


@dataclass(frozen=True, eq=False, kw_only=True)
class Measurements:
    """What the metrics of one model are derived from, on the host and in float64."""

    irreps: Irreps
    delta: float
    subspace: Bool[np.ndarray, " n"]  # V*, or for the `learned_` twins the span of the active irreps
    sums: SplitSums  # for that subspace
    mean_logits: Float[np.ndarray, "n n"]  # by label
    label_shares: Float[np.ndarray, " n"]  # of all pairs
    held_out_logits: Float[np.ndarray, "n n"]  # their mean by label
    held_out_counts: Float[np.ndarray, " n"]  # by label
    examples: Examples
    predictions: Int[np.ndarray, " inputs"]
    excluded_loss: float
    readout: Float[np.ndarray, "n d"] | None = None
    weight_norm: float = np.nan


class Metric(NamedTuple):
    compute: Callable[[Measurements], float]
    topic: str
    relative: bool  # to the subspace, so that it gets a twin with the prefix `learned_`
    needs_weights: bool  # so that logits alone do not give it
    needs_group: bool  # on the classes; it is NaN for a table that has none
    needs_split: bool  # it is NaN where nobody has said which pairs the model was trained on


METRICS: dict[str, Metric] = {}
Formula = Callable[[Measurements], float]


def metric(
    topic: str, relative: bool = False, needs_weights: bool = False, needs_group: bool = False, needs_split: bool = True
) -> Callable[[Formula], Formula]:
    def declare(compute: Formula) -> Formula:
        needs = (needs_weights, needs_group or relative, needs_split)
        METRICS[compute.__name__] = Metric(compute, topic, relative, *needs)
        return compute

    return declare


def all_metrics(given: Measurements, learned: Measurements, weights: bool, knows_split: bool) -> dict[str, float]:
    """By column. Each topic's twins follow it, and are NaN where the model has no active irreps."""
    row: dict[str, float] = {}
    has_group, has_active = len(given.irreps.dims) > 1, learned.subspace.any()

    def value(each: Metric, m: Measurements) -> float:
        defined = (has_group or not each.needs_group) and (knows_split or not each.needs_split)
        return each.compute(m) if defined else np.nan

    for topic in dict.fromkeys(each.topic for each in METRICS.values()):
        chosen = {name: x for name, x in METRICS.items() if x.topic == topic and (weights or not x.needs_weights)}
        row |= {name: value(x, given) for name, x in chosen.items()}
        twins = {name: x for name, x in chosen.items() if x.relative}
        row |= {f"learned_{name}": value(x, learned) if has_active else np.nan for name, x in twins.items()}
    return row


def at_length(length: int) -> str:
    """The column of the accuracy on longer words."""
    return f"val_acc_length_{length}"


def _share(part: float, whole: float) -> float:
    return part / whole if whole > 0 else np.nan


FIT, DEVIATION, PROGRESS, WEIGHTS = "The fit", "The deviation", "Nanda et al.'s progress measures", "The weights"
PARTS, SQUARED = "Parts of the split", "The squared error"


@metric(FIT)
def train_loss(m: Measurements) -> float:
    """The cross-entropy on the training pairs, without the penalty."""
    return _share(m.sums.loss[TRAIN], m.sums.pairs[TRAIN])


@metric(FIT)
def train_acc(m: Measurements) -> float:
    """The accuracy on the training pairs."""
    return _share(m.sums.correct[TRAIN], m.sums.pairs[TRAIN])


@metric(FIT)
def val_loss(m: Measurements) -> float:
    """The cross-entropy on the held-out pairs."""
    return m.sums.loss[VAL] / m.sums.pairs[VAL]


@metric(FIT)
def val_acc(m: Measurements) -> float:
    """The accuracy on the held-out pairs."""
    return m.sums.correct[VAL] / m.sums.pairs[VAL]


@metric(FIT, needs_split=False)
def population_loss(m: Measurements) -> float:
    """The cross-entropy over all pairs. It equals `projected_loss` + `deviation_loss`."""
    return m.sums.loss.sum() / m.sums.pairs.sum()


@metric(FIT, needs_split=False)
def population_acc(m: Measurements) -> float:
    """The accuracy over all pairs, the training pairs included."""
    return m.sums.correct.sum() / m.sums.pairs.sum()


@metric(FIT, needs_group=True)
def canonical_loss(m: Measurements) -> float:
    """The loss that Corollary 2 predicts from the measured amplitudes of all modes."""
    return float(modes.canonical_loss(m.irreps, amplitudes(m.sums, m.irreps)))


@metric(FIT, needs_group=True)
def canonical_energy(m: Measurements) -> float:
    """The share of held-out logit energy that Σ α_k cos(2πk(c − y)/n) explains. It stays low while a model only
    memorizes, even inside the subspace."""
    explained = np.sum(amplitudes(m.sums, m.irreps) ** 2 * m.irreps.n / m.irreps.dims)
    return _share(explained, m.sums.energy[VAL].sum() / m.sums.pairs[VAL])


@metric(FIT, needs_group=True, needs_split=False)
def num_active(m: Measurements) -> float:
    """The number of active irreps."""
    return float(active_irreps(m.sums, m.irreps).sum())


@metric(DEVIATION, relative=True, needs_split=False)
def projected_loss(m: Measurements) -> float:
    """The cross-entropy of z* over all pairs."""
    return m.sums.projected_loss.sum() / m.sums.pairs.sum()


@metric(DEVIATION, relative=True, needs_split=False)
def projected_sufficient(m: Measurements) -> float:
    """1 if `projected_loss` is at most δ, which Theorem 1 assumes."""
    return float(projected_loss(m) <= m.delta)


@metric(DEVIATION, relative=True, needs_split=False)
def deviation_loss(m: Measurements) -> float:
    """Proposition 2's d_L(H), the loss that H adds to that of z*, averaged over all pairs. It can be negative."""
    return m.sums.deviation_loss.sum() / m.sums.pairs.sum()


@metric(DEVIATION, relative=True)
def deviation_loss_train(m: Measurements) -> float:
    """d_L(H) averaged over the training pairs."""
    return _share(m.sums.deviation_loss[TRAIN], m.sums.pairs[TRAIN])


@metric(DEVIATION, relative=True, needs_split=False)
def deviation_energy(m: Measurements) -> float:
    """The mean of ‖H‖² over all pairs, which is what the penalty charges for."""
    return m.sums.energy.sum(axis=0)[~m.subspace].sum() / m.sums.pairs.sum()


@metric(DEVIATION, relative=True, needs_split=False)
def energy_in_subspace(m: Measurements) -> float:
    """The share of the logits' energy that lies in the subspace: Σ‖z*‖² / Σ‖z‖²."""
    energy = m.sums.energy.sum(axis=0)
    return _share(energy[m.subspace].sum(), energy.sum())


@metric(DEVIATION, relative=True, needs_weights=True, needs_split=False)
def readout_deviation(m: Measurements) -> float:
    """Section 3.4's ‖W⊥‖²: the squared norm of the centred readout outside the subspace."""
    return np.nan if m.readout is None else float(column_energy(m.readout, m.irreps)[~m.subspace].sum())


@metric(PROGRESS, relative=True, needs_split=False)
def restricted_loss(m: Measurements) -> float:
    """The cross-entropy over all pairs when only the key terms and the constant one are kept, as Nanda et al. define
    it. It includes the training pairs, so memorizing lowers it too."""
    terms = deviation.key_terms(m.mean_logits, m.label_shares, m.irreps, m.subspace)
    return deviation.restricted_loss(m.mean_logits, m.label_shares, terms)


@metric(PROGRESS, relative=True)
def val_restricted_loss(m: Measurements) -> float:
    """The same, fitted and measured on the held-out pairs alone. While a model only memorizes, it stays near or above
    ln n, the loss of a uniform guess."""
    return deviation.held_out_restricted_loss(m.held_out_logits, m.held_out_counts, m.irreps, m.subspace)


@metric(PROGRESS, relative=True)
def excluded_loss(m: Measurements) -> float:
    """The cross-entropy over the training pairs when the key terms are removed. It rises as the model relies on them,
    also if that is only to memorize."""
    return m.excluded_loss


@metric(WEIGHTS, needs_weights=True, needs_split=False)
def weight_norm(m: Measurements) -> float:
    """The Euclidean norm of all parameters."""
    return m.weight_norm


def _accuracy(m: Measurements, labels: Int[np.ndarray, " inputs"], among: Bool[np.ndarray, " inputs"]) -> float:
    return _share(int((m.predictions == labels)[among].sum()), int(among.sum()))


def _held_out_accuracy_by_twin(m: Measurements, seen: bool) -> float:
    """A twin may have been seen by this run, or by one that it is forked from."""
    examples = m.examples
    if examples.twin_seen is None:
        return np.nan
    return _accuracy(m, examples.last_labels, examples.held_out & (examples.twin_seen == seen))


def _corrupted(examples: Examples) -> Bool[np.ndarray, " inputs"]:
    return examples.last_labels != examples.true_labels


@metric(PARTS)
def val_acc_with_twin(m: Measurements) -> float:
    """For a commutative task, the accuracy on the held-out pairs (a, b) whose twin (b, a) is trained on."""
    return _held_out_accuracy_by_twin(m, seen=True)


@metric(PARTS)
def val_acc_without_twin(m: Measurements) -> float:
    """The same for those whose twin is not. A model that has learned only to commute stays at chance here."""
    return _held_out_accuracy_by_twin(m, seen=False)


@metric(PARTS, needs_group=True)
def val_quotient_acc(m: Measurements) -> float:
    """The held-out accuracy in the group's abelian quotient, which for S₅ is that of the sign. It is `val_acc` in an
    abelian group, and empty in one such as A₅, whose quotient is trivial."""
    cosets, examples = m.irreps.abelian_cosets, m.examples
    right = cosets[m.predictions.astype(int)] == cosets[examples.last_labels]
    return _share(int(right[examples.held_out].sum()), int(examples.held_out.sum())) if cosets.any() else np.nan


@metric(PARTS)
def corrupted_acc(m: Measurements) -> float:
    """With label noise, the share of the corrupted pairs on which the model gives the wrong label it was trained on."""
    return _accuracy(m, m.examples.last_labels, _corrupted(m.examples))


@metric(PARTS)
def corrupted_true_acc(m: Measurements) -> float:
    """The share of them on which it gives the true label."""
    return _accuracy(m, m.examples.true_labels, _corrupted(m.examples))


@metric(SQUARED)
def train_mse(m: Measurements) -> float:
    """The mean square of the logits minus the one-hot target, on the training pairs: `--loss=squared_error`."""
    return _share(m.sums.squared_error[TRAIN], m.sums.pairs[TRAIN])


@metric(SQUARED)
def val_mse(m: Measurements) -> float:
    """The same on the held-out pairs."""
    return m.sums.squared_error[VAL] / m.sums.pairs[VAL]
