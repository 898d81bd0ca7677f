"""One seed at one step: its split and its weights, and what the model computes with them."""

import os
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Bool, Float, Int

from canonrep_jax import parsing
from canonrep_jax.canonical.seed_task import SeedTask, dataset_of, split_of
from canonrep_jax.config.settings import DIAGNOSTICS, RunConfig, named_setting
from canonrep_jax.errors import CanonrepError, SettingError, require_type
from canonrep_jax.folders.history import Arrays
from canonrep_jax.models.architectures import MLP
from canonrep_jax.models.plain import activation_names, activations, forward
from canonrep_jax.models.transformer import Transformer
from canonrep_jax.results import foreign, saving, transformer_lens
from canonrep_jax.results.checkpoint_files import read_checkpoint
from canonrep_jax.results.diagnosing import diagnose
from canonrep_jax.results.patching import Hooks, in_batches, named_hook, require_activations
from canonrep_jax.tasks.array_files import as_numpy
from canonrep_jax.tasks.examples import Examples, table_tokens
from canonrep_jax.tasks.spec import elements_of
from canonrep_jax.tasks.splits import Split
from canonrep_jax.tasks.words import ListedWords
from canonrep_jax.training.diagnostics import PlainModel
from canonrep_jax.training.step import in_true_float32

TOKENS_PER_BATCH = 2048  # of words


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Snapshot:
    """Dropout is off. Arrays over a table's pairs are indexed [a, b, ...], in natural order.

    Those over words have one leading axis, for the training and held-out words that the run is measured on.
    """

    seed: int
    step: int
    weights: Arrays
    earlier: tuple["Snapshot", ...] = ()  # the other checkpoints, if someone else's file holds a whole history
    _of: SeedTask
    _model: nn.Module | None  # None: the user's own, which was not passed
    _knows_split: bool = True  # someone else's weights may come without one
    _doubtful: bool = False  # someone else's weights answer so little that they may be misread

    def __repr__(self) -> str:
        config, count = self._of.config, sum(x.size for x in self.weights.values())
        model = "your own model" if self._model is None else type(self._model).__name__
        task = f"{config.task} with {config.n} classes"
        return f"<Snapshot of seed {self.seed} at step {self.step:,}: {model} of {count:,} weights, on {task}>"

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
            raise SettingError("model", "this run has a model of your own; pass it to snapshot(model=...) or load")
        return self._model

    @property
    def _plain(self) -> PlainModel:
        return PlainModel.of(self._own_model, self._of.config)

    @cached_property
    def _training_examples(self) -> tuple[Int[np.ndarray, "training length"], Int[np.ndarray, "training answers"]]:
        if not self._knows_split:
            raise SettingError("train_mask", "these weights came without one, so their training pairs are not known")
        dataset = self._of.dataset()
        return dataset.tokens, dataset.labels

    @cached_property
    def _words(self) -> Examples | None:
        return dataset_of(self._of.config, self.seed).measured if self._of.config.words else None

    @property
    def tokens(self) -> Int[np.ndarray, "*inputs length"]:
        """The inputs. Where a search has renamed the operands, the methods below do that for them."""
        if self._words:
            return self._words.tokens.astype(int)
        task = self._of.task
        return table_tokens(np.arange(task.n**2).reshape(task.n, task.n), task.n).astype(int)

    @property
    def classes(self) -> np.ndarray:
        """What each column of the logits stands for: a residue, an element's name, or a symbol of your data."""
        return np.array(elements_of(self._of.config.spec))

    def encode(self, words: Iterable[Any]) -> Int[np.ndarray, "words length"]:
        """The tokens of words in the symbols of the run's `data`. Each is a cell of that file, or a list of symbols."""
        if not isinstance(listed := self._of.config.words, ListedWords):
            raise CanonrepError("only a run on data of your own has symbols; this one takes its classes' indices")
        return parsing.named("words", listed.encode, words)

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

    @property
    def params(self) -> dict[str, Any]:
        """The weights as Flax nests them, in float32, for `apply` and `loss`."""
        return unflatten_dict({name: jnp.asarray(x, jnp.float32) for name, x in self.weights.items()}, ".")

    def apply(self, params: Any, tokens: Any, hooks: Hooks | None = None) -> Float[Array, "... n"]:
        """The logits, as plain JAX in float32. `tokens` has the positions last, and any axes before them.

        `hooks` goes by the names of `activations`, and has their shapes. An array takes the activation's place. A
        function is called with it, and what it returns takes its place, unless that is None.
        """
        self._check_params(params)
        tokens = self._entering(tokens)
        model, form, inputs = self._own_model, self._of.config.form, tokens.shape[:-1]
        hook = None
        if hooks is not None:
            hook = named_hook(hooks, inputs, *activation_names(model, form, params, tokens.shape[-1]))
        logits, _ = forward(model, form, params, jnp.reshape(tokens, (-1, tokens.shape[-1])), hook)
        return logits.reshape(*inputs, *logits.shape[1:])

    def loss(self, params: Any) -> Float[Array, ""]:
        """The run's loss, as a mean over its training examples, without the penalties or dropout. It is plain JAX."""
        self._check_params(params)
        tokens, labels = (jnp.asarray(x, jnp.int32) for x in self._training_examples)
        return self._plain.loss(params, tokens, labels)

    def logits(self, tokens: Any = None) -> Float[np.ndarray, "... n"]:
        """For each label. Give your own `tokens`, with the positions last, to have them for other inputs."""
        model, everywhere = self._own_model, self._of.config.form.answers > 1

        def compute(params: Any, tokens: Array) -> dict[str, Any]:
            with in_true_float32():
                logits: Any = model.apply({"params": params}, tokens, train=False)
            return {"logits": logits[:, -1] if logits.ndim == 3 and not everywhere else logits}

        return self._on(self._entering(tokens), compute)["logits"]

    def activations(self, *names: str, tokens: Any = None) -> Arrays:
        """By name: those that are asked for, or all. Your own model gives its submodules' outputs and what it sows."""
        for name in names:
            require_type("names", name, str, "text, with each name an argument of its own")
        model, form = self._own_model, self._of.config.form
        tokens = self._entering(tokens)
        replaceable, sown = activation_names(model, form, self.params, tokens.shape[-1])
        require_activations(names, [*replaceable, *sown])

        def compute(params: Any, tokens: Array) -> dict[str, Array]:
            found = ChainMap(*reversed(activations(model, form, params, tokens)))
            return {name: found[name] for name in names or (*replaceable, *sown)}

        return self._on(tokens, compute)

    def diagnostics(self, *names: str, nbeta: float | str | None = None, **sampler: Any) -> dict[str, float]:
        """The columns that --diagnostics gives, for those that are named or else for all.

        `chains`, `steps`, `localization` and `step_size` steer the sampler of `llc`. By default `nbeta` is the run's.
        """
        chosen = named_setting("diagnostics", names[0] if len(names) == 1 else names or DIAGNOSTICS)
        nbeta = named_setting("nbeta", nbeta) or self._of.config.nbeta
        return diagnose(chosen, self._plain, self.params, self.seed, lambda: self._training_examples, nbeta, sampler)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file with the weights, the task and the split, which `load` opens."""
        facts = {"seed": self.seed, "step": self.step, "knows_split": self._knows_split, "doubtful": self._doubtful}
        saving.save(path, self._of, self.weights, self._own_model, facts)

    def torch_model(self) -> Any:
        """A `baseline.Transformer` with these weights, in float32 and in evaluation mode."""
        self._check_convertible()
        return transformer_lens.as_torch_model(self._of.config, self._model, self.weights)

    def to_transformer_lens(self) -> Any:
        """A TransformerLens `HookedTransformer` that computes the same in float32, on the CPU.

        The elements are the tokens 0 to n - 1. The paper's transformer takes [a, n, b, n + 1] and Nanda's [a, b, n],
        and the logits are those of the last position.
        """
        self._check_convertible()
        return transformer_lens.as_transformer_lens(self._own_model, self.weights)

    @classmethod
    def from_transformer_lens(
        cls,
        weights: Any,
        task: str = RunConfig.task,
        p: int | None = None,
        *,
        table: Any = None,
        group: str | None = None,
        structure: str | None = None,
        train_mask: Any = None,
        activation: str | None = None,
        normalization: str | None = None,
        tokens: str | Sequence[int | str] | None = None,
        config: Any = None,
        key: str | None = None,
        check_layout: bool = True,
    ) -> "Snapshot":
        """Someone else's model: TransformerLens's or Nanda et al.'s transformer, or Chughtai et al.'s MLP.

        TransformerLens need not be installed, and no pickled code is run. A warning tells what neither the file nor you
        have said, and so is assumed. A model that does not fit that reading is refused. Of a whole history, this is
        the last model, and the others are its `earlier`.

        Args:
            weights: A .pt, .safetensors or .npz file; a state dict, or a checkpoint's dict round it; or the module.
            task, p, table, group, structure: As for `Config`. By default p is the file's own, or else 113.
            train_mask: By default it is the file's own split. With none, what needs the split is NaN.
            activation: The MLPs'.
            normalization: Only for a model whose norms have been folded away, and so have no arrays.
            tokens: Its sequence, such as "a,b,113", or "a,b+113" if b has tokens of its own.
            config: TransformerLens's options, as its config, a dict or a JSON file. They overrule the file's.
            key: The name of the model, in a file of several.
            check_layout: Whether to refuse a model that seems to be misread, or to answer another task.
        """
        given = foreign.Given(
            task={"task": task, "p": p, "table": table, "group": group, "structure": structure},
            train_mask=train_mask,
            activation=activation,
            normalization=normalization,
            tokens=tokens,
            config=config,
            check_layout=check_layout,
        )
        require_type("key", key, str | None, "text")
        checkpoint = read_checkpoint(weights, key)
        read = foreign.interpret(checkpoint, given)
        if read.notes:
            warnings.warn(" ".join(read.notes), stacklevel=2)
        *earlier, last = (Snapshot._of_foreign(read, state, step or 0) for step, state in checkpoint.states.items())
        return replace(last, earlier=tuple(earlier))

    @staticmethod
    def _of_foreign(read: foreign.Foreign, arrays: Arrays, step: int) -> "Snapshot":
        model, weights = read.model(arrays)
        of = SeedTask(read.config, 0)
        caveats = {"_knows_split": bool(read.config.train_mask), "_doubtful": read.doubtful}
        return Snapshot(seed=0, step=step, weights=weights, _of=of, _model=model, earlier=(), **caveats)

    def _check_params(self, params: Any) -> None:
        if not isinstance(params, Mapping) or set(params) != {name.partition(".")[0] for name in self.weights}:
            raise SettingError("params", "they must be nested as this snapshot's own params are")

    def _entering(self, given: Any = None) -> Int[Any, "*inputs length"]:
        """The tokens as the model gets them: the given ones, or else the snapshot's own."""
        tokens, names = self.tokens if given is None else self._checked(given), self._of.task.tokens
        if names is None:
            return tokens
        length = tokens.shape[-1]
        by_position = np.tile(np.arange(self._of.config.form.vocabulary, dtype=np.int32), (length, 1))
        if self._of.config.words:
            by_position[:] = names[1]
        else:
            by_position[::2, : names.shape[1]] = names
        xp = jnp if isinstance(tokens, jax.core.Tracer) else np
        return xp.asarray(by_position)[np.broadcast_to(np.arange(length), tokens.shape), tokens]

    def _checked(self, given: Any) -> Int[Any, "*inputs length"]:
        """Under a transformation of JAX, only their shape can be checked."""
        form, traced = self._of.config.form, isinstance(given, jax.core.Tracer)
        tokens = given if traced else as_numpy("tokens", given)
        if not (tokens.size and tokens.ndim and (traced or np.isin(tokens, np.arange(form.vocabulary)).all())):
            raise SettingError("tokens", f"they must be an array of whole numbers from 0 to {form.vocabulary - 1}")
        has_one_length = form.is_table or ("positions" in self.weights and isinstance(self._model, Transformer))
        if has_one_length and tokens.shape[-1] != form.length:
            raise SettingError("tokens", f"this model takes {form.length} positions, not {tokens.shape[-1]}")
        if isinstance(self._model, MLP) and not traced and (tokens[..., ::2] >= form.classes).any():
            raise SettingError("tokens", f"an MLP takes only the elements 0 to {form.classes - 1} as a and b")
        return tokens.astype(np.int32)

    def _on(self, tokens: Int[np.ndarray, "*inputs length"], compute: Callable[[Any, Array], Any]) -> Arrays:
        size = self._of.task.n if self._of.config.form.is_table else max(TOKENS_PER_BATCH // tokens.shape[-1], 1)
        params = jax.device_put(unflatten_dict(self.weights, "."))
        return in_batches(partial(jax.jit(compute), params), tokens, size)
