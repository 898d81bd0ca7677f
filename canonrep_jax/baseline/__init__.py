"""The same model, penalty and optimizer in PyTorch. It needs the torch extra, and is imported only on demand."""

from canonrep_jax.baseline.model import Transformer, from_torch, to_torch

__all__ = ["Transformer", "from_torch", "to_torch"]
