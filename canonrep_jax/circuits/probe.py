"""A snapshot's model, run on all pairs in float32, with what it computes kept for the analyses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from canonrep_jax import parsing
from canonrep_jax.canonical import subspace
from canonrep_jax.canonical.subspace import Analysis
from canonrep_jax.errors import CanonrepError, SettingError, require_type
from canonrep_jax.models.architectures import MLP
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.models.plain import forward, with_hooks
from canonrep_jax.models.roles import HEADS, NEURONS, PATTERN, Site
from canonrep_jax.results.inference import in_batches
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.tasks.examples import table_tokens
from canonrep_jax.tasks.irreps import Irreps
from canonrep_jax.tasks.task import Task, numbers_in

Chosen = Iterable[int | str] | int | str | None  # irreps by number or by name, as `modes` takes them


@partial(jax.jit, static_argnums=0)
def _logits(model: nn.Module, variables: PyTree, tokens: Int[Array, "batch 4"]) -> PyTree:
    return {"logits": model.apply(variables, tokens, train=False)}


@partial(jax.jit, static_argnums=0)
def _sites(model: nn.Module, variables: PyTree, tokens: Int[Array, "batch 4"]) -> dict[Site, Array]:
    seen: dict[Site, Array] = {}
    model.apply(variables, tokens, train=False, hook=seen.setdefault)
    return {site: x for site, x in seen.items() if site[0] in (HEADS, NEURONS, PATTERN)}


def _numbers(task: Task, irreps: Chosen) -> tuple[int, ...]:
    """Read the user's irreps as modes. Unlike a penalty's, they need not tell all classes apart."""
    try:
        return numbers_in(task, parsing.named("irreps", parsing.mode_set, irreps))
    except SettingError as error:
        raise SettingError("irreps", error.args[1]) from None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Probe(Snapshot):
    """A snapshot that keeps what it has computed, so that several analyses can share that."""

    chosen: tuple[int, ...] = ()  # the irreps that the user asked to look at

    @classmethod
    def of(cls, snapshot: Snapshot, irreps: Chosen = None) -> "Probe":
        require_type("snapshot", snapshot, Snapshot, "a Snapshot")
        snapshot._of.config.form.require_table("snapshot", "looking inside a model")
        snapshot._of.require_group("snapshot", "looking inside a model")
        chosen = () if irreps is None else _numbers(snapshot._of.task, irreps)
        if isinstance(snapshot, Probe):
            return replace(snapshot, chosen=chosen) if chosen else snapshot
        model, weights = with_hooks(snapshot._own_model, snapshot.weights)
        return cls(**vars(replace(snapshot, _model=model, weights=weights)), chosen=chosen)

    @property
    def task(self) -> Task:
        return self._of.task

    def by_operands(self, by_tokens: np.ndarray) -> np.ndarray:
        """Reorder an array over the pairs of tokens by the operands, if those are renamed."""
        return by_tokens if self.task.tokens is None else by_tokens[np.ix_(*self.task.tokens)]

    @property
    def irreps(self) -> Irreps:
        return self.task.irreps

    @property
    def has_hooks(self) -> bool:
        """Whether the model shows its heads and neurons, which the user's own does not."""
        return isinstance(self._model, HookedTransformer | MLP)

    @cached_property
    def variables(self) -> PyTree:
        return {"params": self.params}

    @cached_property
    def _all_logits(self) -> Float[np.ndarray, "n n n"]:
        if not self.has_hooks:
            return super().logits()
        return in_batches(partial(_logits, self._model, self.variables), self._entering(), self.task.n)["logits"]

    @cached_property
    def diverged(self) -> bool:
        return not np.isfinite(self._all_logits).all()

    def refuse_if_diverged(self) -> None:
        if self.diverged:
            raise CanonrepError(f"the model has diverged: at step {self.step} its logits are not finite")

    def logits(self, tokens: ArrayLike | None = None) -> Float[np.ndarray, "... n"]:
        self.refuse_if_diverged()
        return self._all_logits if tokens is None else super().logits(tokens)

    @cached_property
    def sites(self) -> dict[Site, Float[np.ndarray, "n n position unit width"]]:
        """The heads, neurons and attention, for each pair of tokens that enter the model."""
        self.refuse_if_diverged()
        n = self.task.n
        tokens = table_tokens(np.arange(n * n).reshape(n, n), n)
        return in_batches(partial(_sites, self._model, self.variables), tokens, n) if self.has_hooks else {}

    @cached_property
    def sown(self) -> dict[str, Float[np.ndarray, "n d"]]:
        """The embedding and the readout, as far as the model shows them."""
        _, sown = jax.jit(partial(forward, self._own_model, self._of.config.form))(self.params, self.tokens[0, :1])
        return {name: np.asarray(sown[name], np.float64) for name in ("readout", "embedding") if name in sown}

    def measured(self, modes: Sequence[int] = ()) -> Analysis:
        """Measure the logits against these modes, or else against the run's subspace."""
        return subspace.analyze(self.task, modes or self._of.modes, self._of.config.delta, self._split, self.logits())

    @cached_property
    def analysis(self) -> Analysis:
        return self.measured(self.chosen)

    @property
    def key_irreps(self) -> tuple[int, ...]:
        """The irreps that the analyses look at: the chosen ones, or else the active ones."""
        return self.chosen or self.analysis.active_irreps


def analyze(snapshot: Snapshot, *, irreps: Chosen = None) -> Analysis:
    """Find a model's active irreps, and compute every metric that needs only its logits.

    Args:
        snapshot: A model of a table with a group on its classes.
        irreps: Irreps, by number or by name, to measure against in place of the run's subspace.

    Returns:
        The `active_irreps`, the `metrics` and the `spectrum`.
    """
    return Probe.of(snapshot, irreps).analysis


def attention(snapshot: Snapshot) -> Float[np.ndarray, "layer head 2 n n"]:
    """Measure how much the last token, "=", attends to a and to b.

    Args:
        snapshot: A model of a table with a group on its classes.

    Returns:
        The weights as [layer, head, attended operand, a, b]. An MLP has no layers here.
    """
    probe = Probe.of(snapshot)
    if not isinstance(model := probe._model, HookedTransformer):
        return np.zeros((0, 0, 2, probe.task.n, probe.task.n), np.float32)
    keys = [model.sequence.index(operand) for operand in "ab"]
    patterns = [probe.sites[PATTERN, layer][:, :, -1] for layer in range(model.num_layers)]
    return np.stack([probe.by_operands(x[..., keys]) for x in patterns]).transpose(0, 3, 4, 1, 2)
