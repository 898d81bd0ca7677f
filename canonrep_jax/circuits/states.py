"""What a model of words holds at each position, and which representation each head of the orthogonal model is."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.sparse.csgraph import connected_components

from canonrep_jax.canonical.sums import active_irreps, amplitudes, sum_by_label, tally
from canonrep_jax.circuits.fourier import energy_by_mode, shares
from canonrep_jax.errors import CanonrepError, SettingError, require_type
from canonrep_jax.models.plain import forward
from canonrep_jax.models.recurrent import Orthogonal
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.tasks.examples import PAD, lengths_of
from canonrep_jax.tasks.task import Task

MOST_ANSWERS = 2**15  # that an analysis looks at
PAIRS_OF_WORDS = 1024
TRACKED = 0.99  # the share of a direction's mean square that the class has to explain
COUPLED = 1e-3  # the mean square of an entry within an irreducible block is about 1 / size, and outside it 0
HEAD_COLUMNS = ["head", "distance", "tracked", "tracked_distance", "sizes", "irreps"]

ByClass = Float[np.ndarray, "classes size size"]


class Answers:
    """A snapshot's measured words, with a row for each of their answers."""

    def __init__(self, snapshot: Snapshot) -> None:
        require_type("snapshot", snapshot, Snapshot, "a Snapshot")
        if not (words := snapshot._words):
            raise SettingError("snapshot", "this analysis is for a model of words, and not of a table's pairs")
        self.snapshot, self.form = snapshot, snapshot._of.config.form
        rows = np.arange(0, len(words.tokens), math.ceil(words.labels.size / MOST_ANSWERS))
        self.tokens = words.tokens[rows]
        is_last = np.arange(self.form.length) == lengths_of(self.tokens)[:, None] - 1
        self.word, self.position = np.nonzero(self.tokens != PAD if self.form.answers > 1 else is_last)
        self.labels = self.of_each(words.labels[rows], self.form.answers > 1).reshape(-1).astype(int)
        self.held_out = words.held_out[rows][self.word]

    def of_each(self, values: np.ndarray, by_position: bool) -> np.ndarray:
        return values[self.word, self.position] if by_position else values[self.word]

    def logits(self) -> Float[np.ndarray, "answers n"]:
        logits = self.snapshot.logits(self.tokens)
        if not np.isfinite(logits).all():
            raise CanonrepError(f"the model has diverged: at step {self.snapshot.step} its logits are not finite")
        return self.of_each(logits, logits.ndim == 3).astype(float)

    def sown(self) -> dict[str, np.ndarray]:
        """Return what the model sows on one word."""
        _, sown = forward(self.snapshot._own_model, self.form, self.snapshot.params, self.snapshot._entering()[:1])
        return {name: np.asarray(x, float) for name, x in sown.items()}

    def features(self) -> Float[np.ndarray, "answers d"]:
        features = self.snapshot.activations("features", tokens=self.tokens)["features"]
        return self.of_each(features, features.ndim == 3).astype(float)

    def class_means(self, values: Float[np.ndarray, "answers d"]) -> Float[np.ndarray, "n d"]:
        """Average over each class. One that has no answer gets zeros."""
        sums = sum_by_label(values, self.labels, np.ones((2, len(values))) / 2, self.form.classes)
        return sums / np.maximum(np.bincount(self.labels, minlength=self.form.classes), 1)[:, None]


def positions(snapshot: Snapshot) -> pd.DataFrame:
    """Measure how well a model of words knows the answer at each position, and how much else its features hold.

    Args:
        snapshot: A model of words.

    Returns:
        A row per `position` that answers, counted from 1, with the `accuracy` on the held-out words. Its `spread` is
        the features' mean square distance from their class's mean, as a share of that from the mean of all. It is near
        0 if they depend on the class alone, and empty if the model sows no features.
    """
    answers = Answers(snapshot)
    table = pd.DataFrame({"position": answers.position + 1, "accuracy": answers.logits().argmax(1) == answers.labels})
    table["spread"] = np.nan
    if "features" in answers.sown():
        features = answers.features()
        within = np.square(features - answers.class_means(features)[answers.labels]).sum(axis=1)
        table["spread"] = within / max(features.var(axis=0).sum(), np.finfo(float).tiny)
    return table[answers.held_out].groupby("position", as_index=False).mean()


def word_spectra(snapshot: Snapshot) -> pd.DataFrame:
    """Compute the table of `spectra` for a model of words, over all their answers."""
    answers = Answers(snapshot)
    irreps = snapshot._of.task.irreps
    logits = answers.logits()
    parts = np.stack([~answers.held_out, answers.held_out]).astype(float)
    sums = tally(logits, logits, logits @ irreps.basis, answers.labels, parts, irreps.basis)
    columns = {"mode": np.arange(len(irreps.dims)), "irrep": irreps.names, "active": active_irreps(sums, irreps)}
    table = pd.DataFrame(columns | {"amplitude": amplitudes(sums, irreps)})[1:].reset_index(drop=True)
    table["logits"] = shares(irreps.sum_by_mode(sums.energy.sum(axis=0))[1:])
    sown = answers.sown()
    for name in ("embedding", "readout"):
        table[name] = shares(energy_by_mode(sown[name], irreps)) if name in sown else np.nan
    return table


def _irreducible_blocks(rho: ByClass) -> Iterator[Float[np.ndarray, "size _"]]:
    """Yield an orthonormal basis of each subspace on which these matrices are an irrep.

    The mean of ρ X ρᵀ over a group commutes with every ρ, so for a random symmetric X its eigenspaces are those
    subspaces (Schur's lemma). Directions that do not depend on the class alone have been averaged away in ρ.
    """
    explained, directions = np.linalg.eigh((rho @ rho.mT).mean(axis=0))
    tracked = directions[:, explained > TRACKED]
    inside = tracked.T @ rho @ tracked
    x = np.random.RandomState(0).standard_normal(inside.shape[1:])
    _, basis = np.linalg.eigh((inside @ (x + x.T) @ inside.mT).mean(axis=0))
    count, block = connected_components(np.square(basis.T @ inside @ basis).mean(axis=0) > COUPLED, directed=False)
    yield from (tracked @ basis[:, block == each] for each in range(count))


def _irrep_name(task: Task, classes: Int[np.ndarray, " classes"], character: Float[np.ndarray, " classes"]) -> str:
    """Name the irrep that has this character, as χ(g) / χ(e), or else give a question mark."""
    errors = np.abs(task.irreps.characters[:, classes] - character).max(axis=1)
    return task.irreps.names[errors.argmin()] if errors.min() < 0.1 else "?"


def heads(snapshot: Snapshot) -> pd.DataFrame:
    """Find how far each head of the orthogonal model is from a homomorphism, and which irreps it holds.

    Let S(u) be a head's state after the word u, and ρ(y) the mean of S over the class y. For a homomorphism, S(u) S(v)
    is the ρ of a class, whatever u and v are. Only the names of the irreps need the group.

    Args:
        snapshot: A model with `architecture="orthogonal"`, trained on words.

    Returns:
        A row per `head`. Its `distance` is the root mean square of ‖S(u) S(v) - ρ(y)‖ / √size, for the class y that is
        nearest over all heads: 0 for a homomorphism, and about 1 for a head that tracks nothing. Often only some
        dimensions are `tracked`, and the `tracked_distance` is that within those. They split into real irreps, whose
        `sizes` are listed, and whose names are the `irreps` if the group is known.
    """
    answers = Answers(snapshot)
    if not isinstance(model := snapshot._model, Orthogonal):
        raise SettingError("snapshot", "only the orthogonal model has heads that can be representations")
    answers.logits()
    shape, task = (-1, model.num_heads, model.head_size, model.head_size), snapshot._of.task
    flat = answers.features() / np.sqrt(model.head_size)
    classes = np.unique(answers.labels)
    means = answers.class_means(flat)[classes]
    u, v = flat[np.random.RandomState(0).randint(len(flat), size=(2, PAIRS_OF_WORDS))]
    products = (u.reshape(shape) @ v.reshape(shape)).reshape(len(u), -1)
    nearest = (2 * products @ means.T - np.square(means).sum(axis=1)).argmax(axis=1)
    errors = (products - means[nearest]).reshape(shape)

    def distance(rows: Float[np.ndarray, "pairs rows size"]) -> float:
        return float(np.sqrt(np.square(rows).sum(axis=2).mean())) if rows.size else np.nan

    rows = []
    for head, rho in enumerate(means.reshape(shape).swapaxes(0, 1)):
        blocks = sorted(_irreducible_blocks(rho), key=lambda basis: -basis.shape[1])
        tracked = np.hstack([np.zeros((model.head_size, 0)), *blocks])
        characters = [np.trace(basis.T @ rho @ basis, axis1=1, axis2=2) / basis.shape[1] for basis in blocks]
        names = [_irrep_name(task, classes, each) for each in characters] if task.structured else []
        sizes = " ".join(str(basis.shape[1]) for basis in blocks)
        own = errors[:, head]
        rows.append([head, distance(own), tracked.shape[1], distance(tracked.T @ own), sizes, " ".join(names)])
    return pd.DataFrame(rows, columns=HEAD_COLUMNS)
