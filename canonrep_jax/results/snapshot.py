"""One seed at one step: its split and its weights, and what the model computes with them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Bool, Float, Int

from canonrep_jax.errors import CanonrepError, SettingError, require_type
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.models.plain import activations, with_hooks
from canonrep_jax.models.transformer import Transformer
from canonrep_jax.results import conversions
from canonrep_jax.results.rows import in_batches
from canonrep_jax.runs.history import Arrays
from canonrep_jax.settings.config import Config
from canonrep_jax.settings.seed_task import SeedTask
from canonrep_jax.settings.splits import split_of
from canonrep_jax.tasks.array_files import as_numpy
from canonrep_jax.tasks.examples import Examples, table_tokens
from canonrep_jax.tasks.splits import Split

TOKENS_PER_BATCH = 2048  # of words
WEIGHTS = ("readout", "embedding")  # which a model may sow too, with as many rows as a batch here


@dataclass(frozen=True, eq=False, kw_only=True)
class Snapshot:
    """Dropout is off. Arrays over a table's pairs are indexed [a, b, ...], in natural order.

    Those over words have one leading axis, for the training and held-out words that the run is measured on.
    """

    seed: int
    step: int
    weights: Arrays = field(repr=False)
    _of: SeedTask = field(repr=False)
    _model: nn.Module | None = field(repr=False)  # None: the user's own, which was not passed
    _knows_split: bool = field(default=True, repr=False)  # someone else's weights may come without one

    @property
    def _split(self) -> Split | None:
        return split_of(self._of.config, self.seed) if self._knows_split else None

    def _check_convertible(self) -> None:
        self._of.config.form.require_table("snapshot", "converting a model")
        if self._of.task.tokens is not None:
            raise CanonrepError("this seed's operands are renamed, which a converted model would not know")

    @property
    def _own_model(self) -> nn.Module:
        if self._model is None:
            raise SettingError("model", "this run has a model of your own; pass it to snapshot(model=...)")
        return self._model

    @cached_property
    def _words(self) -> Examples | None:
        return self._of.dataset().measured if self._of.config.words else None

    @property
    def tokens(self) -> Int[np.ndarray, "*inputs length"]:
        """The inputs, as they enter the model."""
        if self._words:
            return self._words.tokens.astype(int)
        task = self._of.task
        return table_tokens(np.arange(task.n**2).reshape(task.n, task.n), task.n, task.tokens).astype(int)

    @property
    def labels(self) -> Int[np.ndarray, "..."]:
        """As this seed is trained on them, with any label noise. A pair that is left out has -1.

        With an answer at every position, the positions are the last axis.
        """
        if words := self._words:
            return (words.labels if words.labels.shape[1] > 1 else words.last_labels).astype(int)
        return (self._split or self._of.task).labels.copy()

    @property
    def train_mask(self) -> Bool[np.ndarray, "*inputs"] | None:
        """True for the training inputs. It is None for someone else's weights that came with no mask."""
        if self._words:
            return self._words.trained.copy()
        return split.train_mask if (split := self._split) else None

    @property
    def held_out(self) -> Bool[np.ndarray, "*inputs"] | None:
        """True for the inputs that `val_acc` is measured on, or None where `train_mask` is."""
        if self._words:
            return self._words.held_out.copy()
        return split.held_out if (split := self._split) else None

    def logits(self, tokens: Any = None) -> Float[np.ndarray, "... n"]:
        """For each label. Give your own `tokens`, with the positions last, to have them for other inputs."""
        model, everywhere = self._own_model, self._of.config.form.answers > 1

        def compute(variables: Any, tokens: Array) -> dict[str, Any]:
            logits: Any = model.apply(variables, tokens, train=False)
            return {"logits": logits[:, -1] if logits.ndim == 3 and not everywhere else logits}

        return self._on(tokens, compute, self.weights)["logits"]

    def activations(self, *names: str, tokens: Any = None) -> Arrays:
        """By name: those that are asked for, or all. Your own model gives what it sows in "intermediates"."""
        for name in names:
            require_type("names", name, str, "text, with each name an argument of its own")

        model, weights = with_hooks(self._own_model, self.weights, self._of.config.form.is_table)

        def compute(variables: Any, tokens: Array) -> dict[str, Array]:
            if isinstance(model, HookedTransformer):
                found = activations(model, variables, tokens)
            else:
                sown = model.apply(variables, tokens, train=False, mutable="intermediates")[1].get("intermediates", {})
                last = {name: values[-1] for name, values in flatten_dict(sown, sep=".").items()}
                found = {name: x for name, x in last.items() if x.shape[:1] == (len(tokens),) and name not in WEIGHTS}
            if unknown := set(names) - set(found):
                raise CanonrepError(f"there is no activation {min(unknown)!r}; there are {', '.join(found)}")
            return {name: found[name] for name in names or found}

        return self._on(tokens, compute, weights)

    def torch_model(self) -> Any:
        """A `baseline.Transformer` with these weights, in float32 and in evaluation mode."""
        self._check_convertible()
        return conversions.as_torch_model(self._of.config, self._model, self.weights)

    def to_transformer_lens(self) -> Any:
        """A TransformerLens `HookedTransformer` that computes the same in float32, on the CPU.

        The elements are the tokens 0 to n - 1. The paper's transformer takes [a, n, b, n + 1] and Nanda's [a, b, n],
        and the logits are those of the last position.
        """
        self._check_convertible()
        return conversions.as_transformer_lens(self._own_model, self.weights)

    @classmethod
    def from_transformer_lens(
        cls,
        weights: Any,
        task: str = Config.task,
        p: int | None = Config.p,
        *,
        table: Any = None,
        group: str | None = None,
        structure: str | None = None,
        train_mask: Any = None,
        activation: str = "relu",
        normalization: str | None = None,
        tokens: str | Sequence[int | str] | None = None,
    ) -> "Snapshot":
        """Someone else's transformer. TransformerLens need not be installed, and no pickled code is run.

        Args:
            weights: A state dict, or a .pt, .safetensors or .npz file of one. The sizes are read off its arrays.
            task, p, table, group, structure, train_mask: As for `Config`. Without a mask, what needs the split is NaN.
            activation: The MLPs', which the arrays do not tell.
            normalization: Only for a model whose LayerNorms have been folded away, and so have no arrays.
            tokens: Its sequence, such as "a,b,113". By default it is a, b or a, b, = or a, op, b, =, by its number of
                positions, with op and = numbered after the elements.
        """
        split = {"frac": 0.5} if train_mask is None else {"train_mask": train_mask}
        given = {"task": task, "p": p, "table": table, "group": group, "structure": structure, **split}
        config = Config(**given, seed=0, num_seeds=1).opened()
        model, state = conversions.from_state_dict(config, weights, activation, normalization, tokens)
        knows_split = train_mask is not None
        return Snapshot(seed=0, step=0, weights=state, _of=SeedTask(config, 0), _model=model, _knows_split=knows_split)

    def _checked(self, given: Any) -> Int[np.ndarray, "*inputs length"]:
        tokens, form = as_numpy("tokens", given), self._of.config.form
        if not (tokens.size and tokens.ndim and np.isin(tokens, np.arange(form.vocabulary)).all()):
            raise SettingError("tokens", f"they must be an array of whole numbers from 0 to {form.vocabulary - 1}")
        has_one_length = form.is_table or ("positions" in self.weights and isinstance(self._model, Transformer))
        if has_one_length and tokens.shape[-1] != form.length:
            raise SettingError("tokens", f"this model takes {form.length} positions, not {tokens.shape[-1]}")
        return tokens.astype(int)

    def _on(self, given: Any, compute: Callable[[Any, Array], dict[str, Any]], weights: Arrays) -> Arrays:
        """On the given tokens, or else on the snapshot's own."""
        tokens = self.tokens if given is None else self._checked(given)
        size = self._of.task.n if self._of.config.form.is_table else max(TOKENS_PER_BATCH // tokens.shape[-1], 1)
        variables = jax.device_put({"params": unflatten_dict(weights, ".")})
        return in_batches(partial(jax.jit(compute), variables), tokens, size)
