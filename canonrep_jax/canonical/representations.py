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
    """Definition 1: f* as the projection π onto the classes of equal labels, and their injection into the labels.

    >>> [part.tolist() for part in quotient(np.array([7, 3, 7]))]
    [[1, 0, 1], [3, 7]]
    """
    injection, projection = np.unique(labels, return_inverse=True)
    return projection.reshape(labels.shape), injection


def margins(logits: Float[np.ndarray, "batch n"], labels: Int[np.ndarray, " batch"]) -> Float[np.ndarray, "batch n-1"]:
    """Section 2.4: γ_y, the correct class's logit less that of each wrong class y."""
    wrong = np.arange(logits.shape[1])[None, :] != labels[:, None]
    return logits[~wrong][:, None] - logits[wrong].reshape(len(logits), -1)


def class_margins(embedding: PerClass, readout: PerClass) -> Float[np.ndarray, "n n-1"]:
    """The margins of the logits Wφ̃, where row c of the embedding φ̃ stands for the class with label c."""
    return margins(embedding @ readout.T, np.arange(len(embedding)))


def is_canonical(embedding: PerClass, readout: PerClass) -> bool:
    """Definition 2: the readout gives each class its own label, and so the embedding is faithful too."""
    return bool((class_margins(embedding, readout) > 1e-9).all())


def is_sufficient(embedding: PerClass, readout: PerClass, delta: float) -> bool:
    """Definition 3, by Proposition 1: canonical, with a cross-entropy of at most δ over equally likely classes."""
    return is_canonical(embedding, readout) and bool(margin_loss(class_margins(embedding, readout)).mean() <= delta)


def irrep_representation(irreps: Irreps, amplitudes: Float[np.ndarray, " modes"]) -> tuple[PerClass, PerClass]:
    """Proposition 4: an embedding and a readout in a direct sum of irreps. They are canonical if the sum is faithful.

    Their logits are Σ_ρ α_ρ χ_ρ(c·y⁻¹) / χ_ρ(e).
    """
    used = amplitudes[irreps.column_mode] != 0
    rotations = (irreps.basis * np.sqrt(irreps.n / irreps.dims[irreps.column_mode])[None, :])[:, used]
    return rotations, rotations * amplitudes[irreps.column_mode][None, used]


def representational_deviation(
    features: Float[np.ndarray, "batch d"], V: Float[np.ndarray, "d dim"], readout: PerClass
) -> tuple[Float[np.ndarray, "batch d"], Float[np.ndarray, "batch n"]]:
    """Definition 4: h, the features' part off the span of V's columns, and the logit deviation H = Wh."""
    h = features - features @ V @ np.linalg.pinv(V)
    return h, h @ readout.T


def risk_bound(delta: float, deviation_loss: Float[np.ndarray, " inputs"]) -> float:
    """Theorem 1: R(f) ≤ δ + E[d_L(H)]. It holds only if the model's own z* has a loss of at most δ."""
    return delta + float(deviation_loss.mean())


def prefers_sufficient(
    train_loss: Float[np.ndarray, "*batch"], weight_decay: float, readout_deviation: Float[np.ndarray, "*batch"]
) -> Bool[np.ndarray, "*batch"]:
    """Section 3.4's condition for leaving memorization: L < λ‖W⊥‖², where λ is the weight decay."""
    return train_loss < weight_decay * readout_deviation


def irrep_list(task: Task, chosen: Sequence[int]) -> pd.DataFrame:
    """A row per real irrep, with each of the names that `modes` takes for it."""
    irreps, modes = task.irreps, range(len(task.irreps.dims))
    aliases = [[name for name, mode in task.aliases.items() if mode == k] for k in modes]
    return pd.DataFrame(
        {
            "mode": modes,
            "name": [" ".join([irreps.names[k], *aliases[k]]) for k in modes],
            "degree": irreps.degrees,
            "kind": [KINDS[indicator] for indicator in irreps.indicators],
            "dimensions": irreps.dims,
            "faithful": ["yes" if irreps.is_faithful([k]) else "no" for k in modes],
            "in_v_star": ["yes" if k in chosen else "no" for k in modes],
        }
    )


def character_table(task: Task) -> pd.DataFrame:
    """The real part of χ, with a column per conjugacy class: its first element and its size."""
    firsts, sizes = np.unique(task.conjugacy_classes, return_counts=True)
    values = task.irreps.characters[:, firsts] * task.irreps.degrees[:, None]
    columns = [f"chi({task.elements[g]})" + f" ×{size}" * int(size > 1) for g, size in zip(firsts, sizes, strict=True)]
    return pd.DataFrame(values.round(4) + 0.0, columns=columns)
