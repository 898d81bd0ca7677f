"""A snapshot's model, run on all pairs in float32, with what it computes kept for the analyses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from canonrep_jax import parsing
from canonrep_jax.canonical import subspace
from canonrep_jax.canonical.deviation import Labels, Logits, Values, centre, exact_loss, exact_matmul, is_label
from canonrep_jax.canonical.subspace import Analysis
from canonrep_jax.errors import CanonrepError, SettingError, require_type
from canonrep_jax.models.architectures import MLP
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.models.plain import forward, with_hooks
from canonrep_jax.models.roles import PATTERN, UNITS, Site
from canonrep_jax.results.patching import in_batches
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.tasks.examples import table_tokens
from canonrep_jax.tasks.irreps import Irreps
from canonrep_jax.tasks.spec import numbers_in
from canonrep_jax.tasks.task import Task

SCORES = ["removed_loss", "removed_acc", "alone_loss", "alone_acc"]
Tie = Float[Values, ""]  # logits that differ by no more than this are equal


def tie_of(whole: Logits) -> Tie:
    """What an ablation leaves may be only the rounding error of the whole model's logits, so those set the scale."""
    return 1e-6 * abs(whole).max()


def scores(logits: Logits, labels: Labels, tie: Tie) -> Float[Array, "batch 2"]:
    """Classes that tie for the first place share the credit, so that logits with no information score as chance."""
    first = logits >= logits.max(axis=-1, keepdims=True) - tie
    credit = (first & is_label(logits, labels)).any(axis=-1) / first.sum(axis=-1)
    return jnp.stack([exact_loss(logits, labels), credit], axis=-1)


def removed_and_alone(logits: Logits, component: Logits, labels: Labels, tie: Tie) -> Float[Array, "batch 4"]:
    return jnp.concatenate([scores(logits - component, labels, tie), scores(component, labels, tie)], axis=-1)


def summed(by_pair: Float[Array, "batch score"], labels: Labels) -> Float[Array, " score"]:
    """A pair that is left out has the label -1, and does not count."""
    return jnp.where(labels[:, None] >= 0, by_pair, 0).sum(axis=0)


@jax.jit
def of_subspaces(bases: Float[Array, "part n dim"], logits: Logits, labels: Labels) -> Float[Array, "part 4"]:
    """The summed `SCORES` of the logits' component in each of these orthonormal bases."""
    centred = centre(logits)
    tie = tie_of(logits)

    def of_one(basis: Float[Array, "n dim"]) -> Float[Array, " 4"]:
        component = exact_matmul(exact_matmul(centred, basis), basis.T)
        return summed(removed_and_alone(centred, component, labels, tie), labels)

    return jax.lax.map(of_one, bases)


Chosen = Iterable[int | str] | int | str | None  # irreps by number or by name, as `modes` takes them


@partial(jax.jit, static_argnums=0)
def _logits(model: nn.Module, variables: Any, tokens: Int[Array, "batch 4"]) -> dict[str, Any]:
    return {"logits": model.apply(variables, tokens, train=False)}


@partial(jax.jit, static_argnums=0)
def _sites(model: nn.Module, variables: Any, tokens: Int[Array, "batch 4"]) -> dict[Site, Array]:
    seen: dict[Site, Array] = {}
    model.apply(variables, tokens, train=False, hook=seen.setdefault)
    return {site: x for site, x in seen.items() if site[0] in UNITS}


def _numbers(task: Task, irreps: Chosen) -> tuple[int, ...]:
    """Unlike the modes of a penalty, they need not tell all classes apart."""
    try:
        return numbers_in(task, parsing.named("irreps", parsing.mode_set, irreps))
    except SettingError as error:
        raise SettingError("irreps", error.args[1]) from None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Probe(Snapshot):
    """Each analysis makes one of its snapshot, unless it is handed one."""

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
        return by_tokens if self.task.tokens is None else by_tokens[np.ix_(*self.task.tokens)]

    @property
    def irreps(self) -> Irreps:
        return self.task.irreps

    @property
    def has_hooks(self) -> bool:
        """The user's own model marks no heads or neurons, so only its logits and its sown weights are looked at."""
        return isinstance(self._model, HookedTransformer | MLP)

    @cached_property
    def variables(self) -> Any:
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

    def logits(self, tokens: Any = None) -> Float[np.ndarray, "... n"]:
        self.refuse_if_diverged()
        return self._all_logits if tokens is None else super().logits(tokens)

    @cached_property
    def sites(self) -> dict[Site, Float[np.ndarray, "n n position unit width"]]:
        """By the tokens that enter, which differ from the operands where those are renamed."""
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
        """Relative to these modes, or else to the run's subspace."""
        return subspace.analyze(self.task, modes or self._of.modes, self._of.config.delta, self._split, self.logits())

    @cached_property
    def analysis(self) -> Analysis:
        return self.measured(self.chosen)

    @property
    def key_irreps(self) -> tuple[int, ...]:
        """Those that the analyses look at: the chosen ones, or else the active ones."""
        return self.chosen or self.analysis.active_irreps


def analyze(snapshot: Snapshot, *, irreps: Chosen = None) -> Analysis:
    """Its `active_irreps`, and every metric that needs only its logits. `irreps` take the place of the subspace."""
    return Probe.of(snapshot, irreps).analysis


def attention(snapshot: Snapshot) -> Float[np.ndarray, "layer head 2 n n"]:
    """How much the last token, "=", attends to a and to b, for every pair (a, b). An MLP has no layers here."""
    probe = Probe.of(snapshot)
    if not isinstance(model := probe._model, HookedTransformer):
        return np.zeros((0, 0, 2, probe.task.n, probe.task.n), np.float32)
    keys = [model.sequence.index(operand) for operand in "ab"]
    patterns = np.stack(
        [probe.by_operands(probe.sites[PATTERN, layer][:, :, -1][..., keys]) for layer in range(model.num_layers)]
    )
    return patterns.transpose(0, 3, 4, 1, 2)
