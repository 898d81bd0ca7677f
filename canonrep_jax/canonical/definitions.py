"""The paper's definitions for any classification task, and what follows from them (Sections 2, 3.2 and 3.4)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from canonrep_jax.canonical.modes import margin_loss
from canonrep_jax.tasks.irreps import KINDS, Irreps
from canonrep_jax.tasks.task import Task

PerClass = Float[np.ndarray, "n d"]


def quotient(labels: Int[np.ndarray, "*inputs"]) -> tuple[Int[np.ndarray, "*inputs"], Int[np.ndarray, " classes"]]:
    """Factor f* into a projection onto the classes of equal labels and an injection (Definition 1).

    >>> [part.tolist() for part in quotient(np.array([7, 3, 7]))]
    [[1, 0, 1], [3, 7]]
    """
    injection, projection = np.unique(labels, return_inverse=True)
    return projection.reshape(labels.shape), injection


def margins(logits: Float[np.ndarray, "batch n"], labels: Int[np.ndarray, " batch"]) -> Float[np.ndarray, "batch n-1"]:
    """Return γ_y, the correct class's logit less that of each wrong class y (Section 2.4)."""
    wrong = np.arange(logits.shape[1])[None, :] != labels[:, None]
    return logits[~wrong][:, None] - logits[wrong].reshape(len(logits), -1)


def is_canonical(embedding: PerClass, readout: PerClass) -> bool:
    """Tell whether the readout gives row c of the embedding the label c (Definition 2)."""
    classes = np.arange(len(embedding))
    return bool((margins(embedding @ readout.T, classes) > 1e-9).all())


def is_sufficient(embedding: PerClass, readout: PerClass, delta: float) -> bool:
    """Tell whether a representation is canonical, with a mean loss of at most δ (Definition 3)."""
    losses = margin_loss(margins(embedding @ readout.T, np.arange(len(embedding))))
    return is_canonical(embedding, readout) and bool(losses.mean() <= delta)


def irrep_representation(irreps: Irreps, amplitudes: Float[np.ndarray, " modes"]) -> tuple[PerClass, PerClass]:
    """Build an embedding and a readout in a direct sum of irreps (Proposition 4).

    Their logits are Σ_ρ α_ρ χ_ρ(c·y⁻¹) / χ_ρ(e). They are canonical if the sum is faithful.
    """
    used = amplitudes[irreps.column_mode] != 0
    rotations = (irreps.basis * np.sqrt(irreps.n / irreps.dims[irreps.column_mode])[None, :])[:, used]
    return rotations, rotations * amplitudes[irreps.column_mode][None, used]


def representational_deviation(
    features: Float[np.ndarray, "batch d"], V: Float[np.ndarray, "d dim"], readout: PerClass
) -> tuple[Float[np.ndarray, "batch d"], Float[np.ndarray, "batch n"]]:
    """Return h, the features' part off the span of V's columns, and H = Wh (Definition 4)."""
    h = features - features @ V @ np.linalg.pinv(V)
    return h, h @ readout.T


def risk_bound(delta: float, deviation_loss: Float[np.ndarray, " inputs"]) -> float:
    """Return Theorem 1's bound δ + E[d_L(H)], which holds if z* has a loss of at most δ."""
    return delta + float(deviation_loss.mean())


def prefers_sufficient(
    train_loss: Float[np.ndarray, "*batch"], weight_decay: float, readout_deviation: Float[np.ndarray, "*batch"]
) -> Bool[np.ndarray, "*batch"]:
    """Test Section 3.4's condition for leaving memorization, L < λ‖W⊥‖².

    Args:
        train_loss: The training loss L.
        weight_decay: λ.
        readout_deviation: ‖W⊥‖², as in the metric of this name.

    Returns:
        Whether the condition holds, in the shape of `train_loss`.
    """
    return train_loss < weight_decay * readout_deviation


def irrep_list(task: Task, chosen: Sequence[int]) -> pd.DataFrame:
    """Tabulate the real irreps, with each of the names that `modes` takes for them."""
    irreps = task.irreps
    rows = []
    for k, name in enumerate(irreps.names):
        aliases = [alias for alias, mode in task.aliases.items() if mode == k]
        faithful = "yes" if irreps.is_faithful([k]) else "no"
        facts = (irreps.degrees[k], KINDS[irreps.indicators[k]], irreps.dims[k], faithful)
        rows.append((k, " ".join([name, *aliases]), *facts, "yes" if k in chosen else "no"))
    columns = ["mode", "name", "degree", "kind", "dimensions", "faithful", "in_v_star"]
    return pd.DataFrame(rows, columns=columns)


def character_table(task: Task) -> pd.DataFrame:
    """Tabulate the real part of χ. A column is a conjugacy class: its first element and its size."""
    firsts, sizes = np.unique(task.conjugacy_classes, return_counts=True)
    values = task.irreps.characters[:, firsts] * task.irreps.degrees[:, None]
    columns = [
        f"chi({task.elements[g]})" + (f" ×{size}" if size > 1 else "") for g, size in zip(firsts, sizes, strict=True)
    ]
    return pd.DataFrame(values.round(4) + 0.0, columns=columns)
