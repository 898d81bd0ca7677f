"""The one evaluator: the metrics of a seed's examples, from a model's outputs, which come a chunk at a time.

The host adds the chunks up, so memory is bounded and a long evaluation can be interrupted. Which irreps are active is
known only after the last chunk, as are the mean logits by label, so the learned subspace and the excluded loss take a
second pass. Several models of one size are evaluated together, along a leading axis.

Where the logits are z = Wφ for d < n features φ, every linear map of z is one of φ, and costs d × n in place of n × n.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Bool, Float

from canonrep_jax.canonical import deviation
from canonrep_jax.canonical.deviation import Labels, centre, exact_loss
from canonrep_jax.canonical.metrics import Measurements, all_metrics
from canonrep_jax.canonical.sums import (
    TRAIN,
    VAL,
    Features,
    Parts,
    SplitSums,
    active_irreps,
    column_energy,
    logits_of,
    spectra,
    sum_by_part_and_label,
    tally,
)
from canonrep_jax.tasks.examples import Examples
from canonrep_jax.tasks.irreps import Irreps
from canonrep_jax.tasks.splits import Split

T = TypeVar("T")
Readout = Float[np.ndarray, "d n"] | None  # Wᵀ, or None where the logits are their own features


class Target(NamedTuple):
    """What one model is measured against."""

    irreps: Irreps
    subspace: Bool[np.ndarray, " n"]
    delta: float
    label_counts: Float[np.ndarray, "2 n"]  # how many examples of each part of the split have each label
    examples: Examples  # in the order in which the chunks hold them
    knows_split: bool  # if not, all examples count as held out, and no metric of one part is reported

    @classmethod
    def of(cls, irreps: Irreps, modes: Sequence[int], delta: float, examples: Examples) -> "Target":
        labels = np.maximum(examples.last_labels, 0)
        counts = np.stack([np.bincount(labels, part, irreps.n) for part in examples.parts()])
        return cls(irreps, irreps.mask(modes), delta, counts, examples, bool(examples.trained.any()))

    @property
    def label_shares(self) -> Float[np.ndarray, " n"]:
        return self.label_counts.sum(axis=0) / self.label_counts.sum()

    def means(self, sums_by_label: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
        counts = self.label_counts.sum(axis=0)
        return sums_by_label / np.where(counts > 0, counts, 1)[:, None]

    def held_out_means(self, sums_by_label: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
        return sums_by_label / np.maximum(self.label_counts[VAL], 1)[:, None]


class ModelSums(NamedTuple):
    """What a chunk gives of the model besides its logits, where the model is at hand."""

    feature_sums: Any  # [n, d] by label, or None
    custom_sums: Any  # by name, [2] for the two parts of the split
    custom_scalars: Any  # this and the next two are the same for every chunk, and come times its share of all pairs
    readout: Any
    weight_norm: Any
    correct_by_position: Any  # [2, answers], or None where only the last position answers


class Maps(NamedTuple):
    """From a pair's features, each [d, n]."""

    readout: Any  # to its logits; None if those are the features
    coefficients: Any  # to those of its centred logits in the basis
    projection: Any  # to z*

    @classmethod
    def of(cls, readout: Readout, irreps: Irreps, subspace: Bool[np.ndarray, " n"]) -> "Maps":
        coefficients = irreps.basis if readout is None else centre(readout) @ irreps.basis
        return cls(readout, coefficients, coefficients[:, subspace] @ irreps.basis[:, subspace].T)

    def centred(self, features: Features) -> Features:
        """What the last two maps take. Features need no centring, since the readout in those maps has had it."""
        return centre(features) if self.readout is None else features


class FirstSums(NamedTuple):
    """Each field is to be added up over the chunks, except that the predictions are joined."""

    split: SplitSums
    by_label: Any  # [2, n, d]: of the features, for each part of the split
    predictions: Any  # [batch]
    model: ModelSums | None = None


class SecondSums(NamedTuple):
    projected_loss: Any  # [2] by part of the split, for the active irreps
    excluded_loss: Any  # [2]: for the subspace, and for the active irreps


def first_sums(features: Features, labels: Labels, parts: Parts, basis: Any, maps: Maps) -> FirstSums:
    logits, centred = logits_of(features, maps.readout), maps.centred(features)
    split = tally(logits, centred @ maps.projection, centred @ maps.coefficients, labels, parts, basis)
    return FirstSums(split, sum_by_part_and_label(features, labels, parts, len(basis)), logits.argmax(axis=-1))


def second_sums(features: Features, labels: Labels, parts: Parts, maps: Maps, terms: Any) -> SecondSums:
    """Most chunks have no training pair, and so no excluded loss."""
    xp = features.__array_namespace__()

    def excluded() -> Any:
        return deviation.excluded_losses(logits_of(features, maps.readout), labels, parts[TRAIN], terms)

    return SecondSums(
        projected_loss=parts @ exact_loss(maps.centred(features) @ maps.projection, labels),
        excluded_loss=excluded() if xp is np else jax.lax.cond(parts[TRAIN].any(), excluded, lambda: xp.zeros(2)),
    )


def _total(chunks: Iterable[T]) -> T:
    total: Any = None
    for chunk in chunks:
        if total is None:
            total = jax.tree.map(lambda x: np.array(x, np.float64), chunk)
        else:
            jax.tree.map(lambda sums, x: np.add(sums, np.asarray(x), out=sums), total, chunk)
    return total


def _joined(chunks: Iterable[FirstSums]) -> FirstSums:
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
    """For each model, its metrics as numbers and its spectra over the non-trivial modes."""

    def maps(subspaces: Iterable[Bool[np.ndarray, " n"]]) -> Maps:
        by_model = map(Maps.of, readouts, (target.irreps for target in targets), subspaces)
        return jax.tree.map(lambda *each: np.stack(each), *by_model)

    def by_model(sums: T) -> list[T]:
        return [jax.tree.map(partial(np.take, indices=i, axis=0), sums) for i in range(len(targets))]

    first = by_model(_joined(first_pass(maps(target.subspace for target in targets))))
    mean_logits, active, terms = [], [], []
    for target, readout, sums in zip(targets, readouts, first, strict=True):
        mean_logits.append(logits_of(target.means(sums.by_label.sum(axis=0)), readout))
        active.append(active_irreps(sums.split, target.irreps)[target.irreps.column_mode])
        fit = partial(deviation.key_terms, mean_logits[-1], target.label_shares, target.irreps)
        terms.append([fit(target.subspace), fit(active[-1])])
    second = by_model(
        _total(second_pass(maps(active)._replace(coefficients=None), np.array(terms), not np.any(active)))
    )
    return list(map(_row, targets, readouts, active, mean_logits, first, second))


def _row(
    target: Target,
    readout: Readout,
    active: Bool[np.ndarray, " n"],
    mean_logits: Float[np.ndarray, "n n"],
    first: FirstSums,
    second: SecondSums,
) -> dict[str, Any]:
    irreps, model = target.irreps, first.model
    weights = {"readout": model.readout, "weight_norm": model.weight_norm} if model else {}
    by_label: dict[str, Any] = {
        "mean_logits": mean_logits,
        "label_shares": target.label_shares,
        "held_out_logits": logits_of(target.held_out_means(first.by_label[VAL]), readout),
        "held_out_counts": target.label_counts[VAL],
    }
    predictions = first.predictions[: len(target.examples.tokens)]  # the chunks may end early, or be filled up
    predictions = np.pad(predictions, (0, len(target.examples.tokens) - len(predictions)))
    by_example: dict[str, Any] = {"examples": target.examples, "predictions": predictions}
    measured = partial(Measurements, irreps=irreps, delta=target.delta, **by_label, **by_example, **weights)
    excluded = second.excluded_loss / first.split.pairs[TRAIN] if first.split.pairs[TRAIN] else [np.nan] * 2
    deviation_loss = first.split.loss - second.projected_loss
    in_active = first.split._replace(projected_loss=second.projected_loss, deviation_loss=deviation_loss)
    given = measured(subspace=target.subspace, sums=first.split, excluded_loss=excluded[0])
    learned = measured(subspace=active, sums=in_active, excluded_loss=excluded[1])
    row: dict[str, Any] = all_metrics(given, learned, bool(model), target.knows_split) | spectra(first.split, irreps)
    if not model:
        return row

    unknown = np.full(irreps.n, np.nan)
    energy = unknown if model.feature_sums is None else column_energy(target.means(model.feature_sums), irreps)
    row["residual_energy"] = irreps.sum_by_mode(energy)[1:]
    if model.correct_by_position is not None:
        by_position = model.correct_by_position / first.split.pairs[:, None]
        row["train_acc_by_position"], row["val_acc_by_position"] = by_position
    for name, sums in model.custom_sums.items():
        row[f"custom_train_{name}"], row[f"custom_val_{name}"] = sums / first.split.pairs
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
