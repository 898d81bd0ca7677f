"""Every metric, declared once. Its function's name is its column, and its docstring is its line in the docs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from canonrep_jax.canonical import modes
from canonrep_jax.canonical.definitions import margins
from canonrep_jax.canonical.sums import TRAIN, VAL, SplitSums, active_irreps, amplitudes, column_energy
from canonrep_jax.tasks.examples import Examples
from canonrep_jax.tasks.irreps import Irreps

FIT = "The fit"
DEVIATION = "The deviation"
PROGRESS = "Nanda et al.'s progress measures"
WEIGHTS = "The weights"
PARTS = "Parts of the split"
SQUARED = "The squared error"

MAX_LEVERAGE = 0.999  # past this share in its own fit, the other pairs say nothing of a pair's logits


@dataclass(frozen=True, eq=False, kw_only=True)
class Measurements:
    """What the metrics of one model are derived from, on the host and in float64."""

    irreps: Irreps
    delta: float
    subspace: Bool[np.ndarray, " n"]  # V*, or for the `learned_` twins the span of the active irreps
    sums: SplitSums  # for that subspace
    restricted_logits: Float[np.ndarray, "n n"]  # by label: the subspace's key terms, and the constant one
    label_shares: Float[np.ndarray, " n"]  # of all pairs
    held_out_logits: Float[np.ndarray, "n n"]  # their mean by label
    held_out_counts: Float[np.ndarray, " n"]  # by label
    examples: Examples
    predictions: Int[np.ndarray, " inputs"]
    excluded_loss: float
    readout: Float[np.ndarray, "n d"] | None
    weight_norm: float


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
        METRICS[compute.__name__] = Metric(
            compute, topic, relative, needs_weights, needs_group or relative, needs_split
        )
        return compute

    return declare


def all_metrics(given: Measurements, learned: Measurements, has_weights: bool, knows_split: bool) -> dict[str, float]:
    """Compute every column. A topic's twins follow it, and are NaN with no active irreps."""

    def value(each: Metric, m: Measurements) -> float:
        lacks_group = each.needs_group and len(m.irreps.dims) == 1
        lacks_split = each.needs_split and not knows_split
        return np.nan if lacks_group or lacks_split else each.compute(m)

    topics: dict[str, dict[str, float]] = {}
    available = {name: x for name, x in METRICS.items() if has_weights or not x.needs_weights}
    for name, each in available.items():
        topics.setdefault(each.topic, {})[name] = value(each, given)
    for name, each in available.items():
        if each.relative:
            twin = value(each, learned) if learned.subspace.any() else np.nan
            topics[each.topic][f"learned_{name}"] = twin
    return {name: x for columns in topics.values() for name, x in columns.items()}


def _share(part: float, whole: float) -> float:
    return part / whole if whole > 0 else np.nan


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
    losses = modes.margin_loss(margins(m.restricted_logits, np.arange(m.irreps.n)))
    return float(m.label_shares @ losses)


@metric(PROGRESS, relative=True)
def val_restricted_loss(m: Measurements) -> float:
    """The same, fitted and measured on the held-out pairs alone. While a model only memorizes, it stays near or above
    ln n, the loss of a uniform guess."""
    # A fit to few pairs would give each its own logits back, whichever irreps those are made of.
    # So each pair is predicted by the fit to all others, which is one step from the whole fit.
    labels = np.flatnonzero(m.held_out_counts)
    means, counts = m.held_out_logits[labels], m.held_out_counts[labels]
    waves = m.irreps.basis[:, m.subspace | (m.irreps.column_mode == 0)][labels]
    weights = np.sqrt(counts)[:, None]
    solver = np.linalg.pinv(weights * waves, rtol=1e-10) * weights.T  # from means to coefficients
    fitted = waves @ (solver @ means)
    leverage = (waves * solver.T).sum(axis=1) / counts  # one pair's share in its own fit
    kept = leverage < MAX_LEVERAGE
    if not kept.any() or not np.isfinite(fitted).all():  # the second for a model that has diverged
        return np.nan
    own = leverage[kept, None]
    predicted = (fitted[kept] - own * means[kept]) / (1 - own)
    losses = modes.margin_loss(margins(predicted, labels[kept]))
    return float(np.average(losses, weights=counts[kept]))


@metric(PROGRESS, relative=True)
def excluded_loss(m: Measurements) -> float:
    """The cross-entropy over the training pairs when the key terms are removed. It rises as the model relies on them,
    also if that is only to memorize."""
    return m.excluded_loss


@metric(WEIGHTS, needs_weights=True, needs_split=False)
def weight_norm(m: Measurements) -> float:
    """The Euclidean norm of all parameters."""
    return m.weight_norm


def _accuracy(right: Bool[np.ndarray, " inputs"], among: Bool[np.ndarray, " inputs"]) -> float:
    return _share(int(right[among].sum()), int(among.sum()))


def _held_out_accuracy_by_twin(m: Measurements, seen: bool) -> float:
    if m.examples.twin_seen is None:
        return np.nan
    among = m.examples.held_out & (m.examples.twin_seen == seen)
    return _accuracy(m.predictions == m.examples.last_labels, among)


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
    cosets = m.irreps.abelian_cosets
    right = cosets[m.predictions.astype(int)] == cosets[m.examples.last_labels]
    return _accuracy(right, m.examples.held_out) if cosets.any() else np.nan


@metric(PARTS)
def corrupted_acc(m: Measurements) -> float:
    """With label noise, the share of the corrupted pairs on which the model gives the wrong label it was trained on."""
    labels = m.examples.last_labels
    return _accuracy(m.predictions == labels, labels != m.examples.true_labels)


@metric(PARTS)
def corrupted_true_acc(m: Measurements) -> float:
    """The share of them on which it gives the true label."""
    labels = m.examples.true_labels
    return _accuracy(m.predictions == labels, labels != m.examples.last_labels)


@metric(SQUARED)
def train_mse(m: Measurements) -> float:
    """The mean square of the logits minus the one-hot target, on the training pairs: `--loss=squared_error`."""
    return _share(m.sums.squared_error[TRAIN], m.sums.pairs[TRAIN])


@metric(SQUARED)
def val_mse(m: Measurements) -> float:
    """The same on the held-out pairs."""
    return m.sums.squared_error[VAL] / m.sums.pairs[VAL]
