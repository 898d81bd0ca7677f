"""The one evaluator: the metrics of a seed's examples, from a model's outputs, which come a chunk at a time.

The host adds the chunks up, so memory is bounded and a long evaluation can be interrupted. Which irreps are active is
known only after the last chunk, as are the mean logits by label, so the learned subspace and the excluded loss take a
second pass. Several models of one size are evaluated together, along a leading axis.

Where the logits are z = Wφ for d < n features φ, every linear map of z is one of φ, and costs d × n in place of n × n.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from canonrep_jax.canonical.deviation import Labels, Values, centre, exact_loss, predicted
from canonrep_jax.canonical.metrics import Measurements, all_metrics
from canonrep_jax.canonical.subsets import subset_columns
from canonrep_jax.canonical.sums import (
    TRAIN,
    VAL,
    Features,
    Parts,
    PerPart,
    SplitSums,
    active_irreps,
    column_energy,
    logits_of,
    spectra,
    sum_by_part,
    sum_by_part_and_label,
    tally,
)
from canonrep_jax.tasks.examples import PAD, Examples
from canonrep_jax.tasks.irreps import Irreps
from canonrep_jax.tasks.splits import Split

T = TypeVar("T")
Readout = Float[np.ndarray, "d n"] | None  # Wᵀ, or None where the logits are their own features
ByLabel = Float[np.ndarray, "n n"]  # a row of logits per label
Mask = Bool[np.ndarray, " n"]  # the columns of the basis that span a subspace


class Target(NamedTuple):
    """What one model is measured against."""

    irreps: Irreps
    subspace: Mask
    delta: float
    label_counts: Float[np.ndarray, "2 n"]  # how many examples of each part of the split have each label
    examples: Examples  # in the order in which the chunks hold them

    @classmethod
    def of(cls, irreps: Irreps, modes: Sequence[int], delta: float, examples: Examples) -> "Target":
        labels = np.maximum(examples.last_labels, 0)
        counts = np.stack([np.bincount(labels, part, irreps.n) for part in examples.parts()])
        return cls(irreps, irreps.mask(modes), delta, counts, examples)

    @property
    def label_shares(self) -> Float[np.ndarray, " n"]:
        return self.label_counts.sum(axis=0) / self.label_counts.sum()

    def means(self, sums_by_label: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
        counts = self.label_counts.sum(axis=0)
        return sums_by_label / np.where(counts > 0, counts, 1)[:, None]


class ModelSums(NamedTuple):
    """What a chunk gives of the model besides its logits, where the model is at hand."""

    feature_sums: Float[Values, "n d"] | None  # by label
    custom_sums: dict[str, PerPart]
    # The next three are the same for every chunk, and come times its share of all pairs.
    custom_scalars: dict[str, Float[Values, ""]]
    readout: Float[Values, "n d"] | None
    weight_norm: Float[Values, ""]
    correct_by_position: Float[Values, "2 answers"] | None  # None if only the last one answers


class Maps(NamedTuple):
    """The linear maps that a pass applies to each pair's features."""

    readout: Float[Values, "d n"] | None  # to its logits; None if those are the features
    coefficients: Float[Values, "d n"] | None  # to those of its centred logits in the basis
    projection: Float[Values, "d n"]  # to z*

    @classmethod
    def of(cls, readout: Readout, irreps: Irreps, subspace: Mask) -> "Maps":
        coefficients = irreps.basis if readout is None else centre(readout) @ irreps.basis
        return cls(readout, coefficients, coefficients[:, subspace] @ irreps.basis[:, subspace].T)

    def centred(self, features: Features) -> Features:
        """Centre the input of the last two maps, unless the readout in them is centred."""
        return centre(features) if self.readout is None else features


class FirstSums(NamedTuple):
    """Each field is to be added up over the chunks, except that the predictions are joined."""

    split: SplitSums
    by_label: Float[Values, "2 n d"]  # of the features, for each part of the split
    predictions: Int[Values, " batch"]
    model: ModelSums | None = None


class SecondSums(NamedTuple):
    projected_loss: PerPart  # for the active irreps
    excluded_loss: Float[Values, "2"]  # for the subspace, and for the active irreps


def key_terms(mean_logits: ByLabel, target: Target, subspace: Mask) -> ByLabel:
    """Fit the logits of all pairs by the subspace's waves in the label, by least squares.

    These are Nanda et al.'s terms cos and sin of 2πk(a + b) / n, for the key frequencies k. The restricted loss keeps
    only them and the constant, and the excluded loss removes them.
    """
    waves = target.irreps.basis[:, subspace]
    waves = waves - target.label_shares @ waves
    weights = np.sqrt(target.label_shares)[:, None]
    fit = np.linalg.pinv(weights * waves) @ (weights * mean_logits)  # lstsq would refuse NaN
    return waves @ fit


def first_sums(features: Features, labels: Labels, parts: Parts, basis: Float[Values, "n n"], maps: Maps) -> FirstSums:
    logits, centred = logits_of(features, maps.readout), maps.centred(features)
    split = tally(logits, centred @ maps.projection, centred @ maps.coefficients, labels, parts, basis)
    return FirstSums(split, sum_by_part_and_label(features, labels, parts, len(basis)), predicted(logits))


def second_sums(
    features: Features, labels: Labels, parts: Parts, maps: Maps, terms: Float[Values, "2 n n"]
) -> SecondSums:
    xp = features.__array_namespace__()

    def excluded() -> Float[Values, "2"]:
        logits, trained = logits_of(features, maps.readout), parts[TRAIN]
        return xp.stack([trained @ exact_loss(logits - each[labels], labels) for each in terms])

    projected_loss = parts @ exact_loss(maps.centred(features) @ maps.projection, labels)
    if xp is np:
        return SecondSums(projected_loss, excluded())
    has_training_pairs = parts[TRAIN].any()  # most chunks have none
    return SecondSums(projected_loss, jax.lax.cond(has_training_pairs, excluded, lambda: xp.zeros(2)))


def _total(chunks: Iterable[T]) -> T:
    """Add up the chunks' sums in float64, one chunk at a time."""
    rest = iter(chunks)
    total = jax.tree.map(lambda x: np.array(x, np.float64), next(rest))
    for chunk in rest:
        jax.tree.map(lambda sums, x: np.add(sums, np.asarray(x), out=sums), total, chunk)
    return total


def _joined(chunks: Iterable[FirstSums]) -> FirstSums:
    """Add up the chunks' sums, and concatenate their predictions."""
    predictions = []

    def without_predictions(chunk: FirstSums) -> FirstSums:
        predictions.append(np.asarray(chunk.predictions))
        return chunk._replace(predictions=None)

    total = _total(map(without_predictions, chunks))
    return total._replace(predictions=np.concatenate(predictions, axis=-1))


# Each goes through the chunks with these maps, and the second with key terms [models, 2, n, n] too. If told that only
# the training pairs matter, it may leave out chunks that have none.
FirstPass = Callable[[Maps], Iterable[FirstSums]]
SecondPass = Callable[[Maps, Float[np.ndarray, "models 2 n n"], bool], Iterable[SecondSums]]


def evaluate(
    first_pass: FirstPass, second_pass: SecondPass, targets: Sequence[Target], readouts: Sequence[Readout]
) -> list[dict[str, Any]]:
    """Return each model's metrics as numbers, and its spectra over the non-trivial modes."""

    def maps(subspaces: Iterable[Mask]) -> Maps:
        by_model = map(Maps.of, readouts, (target.irreps for target in targets), subspaces)
        return jax.tree.map(lambda *each: np.stack(each), *by_model)

    def by_model(sums: T) -> list[T]:
        return [jax.tree.map(partial(np.take, indices=i, axis=0), sums) for i in range(len(targets))]

    first = by_model(_joined(first_pass(maps(target.subspace for target in targets))))
    active, terms = [], []
    for target, readout, sums in zip(targets, readouts, first, strict=True):
        means = logits_of(target.means(sums.by_label.sum(axis=0)), readout)
        learned = active_irreps(sums.split, target.irreps)[target.irreps.column_mode]
        active.append(learned)
        terms.append([key_terms(means, target, each) for each in (target.subspace, learned)])
    onto_active = maps(active)._replace(coefficients=None)
    second = by_model(_total(second_pass(onto_active, np.array(terms), not np.any(active))))
    return list(map(_row, targets, readouts, active, terms, first, second))


def _row(
    target: Target, readout: Readout, active: Mask, terms: list[ByLabel], first: FirstSums, second: SecondSums
) -> dict[str, Any]:
    """Derive one model's metrics, for its target's subspace and for its own active irreps."""
    irreps, split, model = target.irreps, first.split, first.model
    constant = target.label_shares @ logits_of(target.means(first.by_label.sum(axis=0)), readout)
    held_out_means = first.by_label[VAL] / np.maximum(target.label_counts[VAL], 1)[:, None]
    excluded = second.excluded_loss / (split.pairs[TRAIN] or np.nan)
    count = len(target.examples.tokens)
    predictions = first.predictions[:count]  # the chunks may end early, or be filled up
    given = Measurements(
        irreps=irreps,
        delta=target.delta,
        subspace=target.subspace,
        sums=split,
        restricted_logits=terms[0] + constant,
        label_shares=target.label_shares,
        held_out_logits=logits_of(held_out_means, readout),
        held_out_counts=target.label_counts[VAL],
        examples=target.examples,
        predictions=np.pad(predictions, (0, count - len(predictions))),
        excluded_loss=excluded[0],
        readout=model.readout if model else None,
        weight_norm=model.weight_norm if model else np.nan,
    )
    projected = second.projected_loss
    learned = replace(
        given,
        subspace=active,
        sums=split._replace(projected_loss=projected, deviation_loss=split.loss - projected),
        restricted_logits=terms[1] + constant,
        excluded_loss=excluded[1],
    )
    knows_split = bool(target.examples.trained.any())
    row: dict[str, Any] = all_metrics(given, learned, bool(model), knows_split) | spectra(split, irreps)
    if not model:
        return row

    examples = target.examples
    unknown = np.full(irreps.n, np.nan)
    energy = unknown if model.feature_sums is None else column_energy(target.means(model.feature_sums), irreps)
    row["residual_energy"] = irreps.sum_by_mode(energy)[1:]
    if model.correct_by_position is not None:
        reaching = sum_by_part((examples.tokens != PAD).astype(float), examples.parts())
        by_position = model.correct_by_position / np.where(reaching > 0, reaching, np.nan)
        row["train_acc_by_position"], row["val_acc_by_position"] = by_position
    correct = given.predictions == examples.last_labels
    for name, members in examples.subsets.items():
        row |= subset_columns(name, correct[members & examples.held_out])
    for name, sums in model.custom_sums.items():
        row[f"custom_train_{name}"], row[f"custom_val_{name}"] = sums / split.pairs
    return row | {f"custom_{name}": value for name, value in model.custom_scalars.items()}


def evaluate_table(
    logits: Float[np.ndarray, "n n n"], split: Split, irreps: Irreps, modes: Sequence[int], delta: float
) -> dict[str, Any]:
    """Evaluate one model's logits for all pairs, by NumPy in float64.

    A row of the table is a chunk, so a memory-mapped file may be larger than the memory.
    """
    target = Target.of(irreps, modes, delta, split.examples(np.arange(split.labels.size)))
    labels = np.maximum(split.labels, 0)
    parts = np.stack([split.train_mask, split.held_out], axis=1).astype(np.float64)

    def each_row(sums: Callable[..., T], *stacked: object) -> Iterator[T]:
        """Reduce the rows one by one, as a stack of a single model."""
        against = jax.tree.map(lambda x: x[0], stacked)
        for z, y, weights in zip(logits, labels, parts, strict=True):
            yield jax.tree.map(lambda x: x[None], sums(np.asarray(z, np.float64), y, weights, *against))

    (row,) = evaluate(
        lambda maps: each_row(first_sums, irreps.basis[None], maps),
        lambda maps, terms, _only_training: each_row(second_sums, maps, terms),
        [target],
        [None],
    )
    return row
