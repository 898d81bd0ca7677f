"""Functions on {±1}^d: what a network should learn of one, and what it does learn.

`analyze` is the public interface. Everything in the submodules may change.
"""

from canonrep_jax.boolean.analysis import analyze

__all__ = ["analyze"]
