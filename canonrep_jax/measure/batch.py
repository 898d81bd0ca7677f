"""What a penalty or an extra metric gets to see."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int


@dataclass(frozen=True, kw_only=True)
class Batch:
    """One seed's forward pass on some inputs, with a row for each answer. A penalty only ever sees training inputs."""

    tokens: Int[Array, "batch length"]  # a, op, b, = or a word; the whole input, for each of its answers
    labels: Int[Array, " batch"]
    logits: Float[Array, "batch n"]
    projected: Float[Array, "batch n"]  # z*: the centred logits' part in the subspace
    deviation: Float[Array, "batch n"]  # H: the rest of the centred logits
    projector: Float[Array, "n n"]  # P
    features: Float[Array, "batch d"] | None  # φ, if the model sows it
    readout: Float[Array, "n d"] | None  # W, if the model sows it
    embedding: Float[Array, "n d"] | None  # of the elements, as they enter the model, if it sows that
    params: Any
    position: Int[Array, " batch"] | None = None  # of the token at which each row answers, from 0
    step: Int[Array, ""] | int = 0  # the updates so far
    hyper: Mapping[str, Float[Array, ""]] = field(default_factory=dict)  # `Config.hyper`
