"""One seed at one step: its split and its weights, and what the model computes with them."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from canonrep_jax import parsing
from canonrep_jax.canonical.seed_task import SeedTask, dataset_of, split_of
from canonrep_jax.config.settings import DIAGNOSTICS, RunConfig, named_setting
from canonrep_jax.errors import CanonrepError, SettingError, require_type
from canonrep_jax.folders.history import Arrays
from canonrep_jax.models.transformer import Transformer
from canonrep_jax.results import foreign, inference, transformer_lens
from canonrep_jax.results.checkpoint_files import read_checkpoint
from canonrep_jax.results.snapshot_files import StoredSnapshot
from canonrep_jax.tasks.examples import Examples, are_pairs, table_tokens
from canonrep_jax.tasks.listed_words import ListedWords
from canonrep_jax.tasks.spec import elements_of
from canonrep_jax.tasks.splits import Split
from canonrep_jax.training.diagnostics import PlainModel, Sample


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Snapshot(StoredSnapshot):
    """One `seed` at one `step`, with its `weights` by name, as `result.snapshot(42)` returns it. Dropout is off.

    Arrays over a table's pairs are indexed [a, b, ...], in natural order. Arrays over words have one leading axis,
    for the training and held-out words that the run is measured on.
    """

    earlier: tuple["Snapshot", ...] = ()  # the other checkpoints, if someone else's file holds a whole history

    def __repr__(self) -> str:
        count = sum(x.size for x in self.weights.values())
        model = "your own model" if self._model is None else type(self._model).__name__
        task = f"{self._of.config.task} with {self._of.config.n} classes"
        return f"<Snapshot of seed {self.seed} at step {self.step:,}: {model} of {count:,} weights, on {task}>"

    @property
    def tokens(self) -> Int[np.ndarray, "*inputs length"]:
        """The inputs, with -1 after a shorter word. If a search has renamed the operands, the methods below do that."""
        if self._words:
            return self._words.tokens.astype(int)
        n = self._of.task.n
        return table_tokens(np.arange(n * n).reshape(n, n), n).astype(int)

    @property
    def classes(self) -> np.ndarray:
        """What each column of the logits stands for, which is a residue, an element's name or a symbol of your data."""
        return np.array(elements_of(self._of.config.spec))

    def encode(self, words: Iterable[object]) -> Int[np.ndarray, "words length"]:
        """Turn words in the symbols of the run's `data` into tokens.

        Args:
            words: Each is a cell of that file, or a list of symbols.

        Returns:
            The tokens, for `logits`, `activations` or `apply`.
        """
        if not isinstance(listed := self._of.config.words, ListedWords):
            raise CanonrepError("only a run on data of your own has symbols; this one takes its classes' indices")
        return parsing.named("words", listed.encode, words)

    @property
    def labels(self) -> Int[np.ndarray, "..."]:
        """The labels that this seed is trained on, with any noise. A pair that is left out has -1.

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
    def params(self) -> PyTree:
        """The weights as Flax nests them, in float32, for `apply` and `loss`."""
        return unflatten_dict({name: jax.device_put(x.astype(np.float32)) for name, x in self.weights.items()}, ".")

    def apply(self, params: PyTree, tokens: ArrayLike, hooks: inference.Hooks | None = None) -> Float[Array, "... n"]:
        """Run the model as plain JAX in float32, as in `apply(params, tokens, {"block_0.neurons": 0})`.

        Args:
            params: Weights that are nested as this snapshot's own are.
            tokens: An array with the positions last, and any axes before them.
            hooks: Replacements for `activations`, by name. Each is an array, or a function of the activation that
                returns one. A function that returns None changes nothing.

        Returns:
            The logits, with the leading axes of the tokens.
        """
        inference.check_params(self, params)
        form = self._of.config.form
        return inference.apply(self._own_model, form, params, self._entering(tokens), {} if hooks is None else hooks)

    def loss(self, params: PyTree) -> Float[Array, ""]:
        """Compute the run's loss as plain JAX, as in `jax.grad(snapshot.loss)(snapshot.params)`.

        Args:
            params: Weights that are nested as this snapshot's own are.

        Returns:
            The mean over the training examples, without the penalties.
        """
        inference.check_params(self, params)
        tokens, labels = (x.astype(np.int32) for x in self._training_examples)
        return inference.jitted(PlainModel.loss, PlainModel.of(self._own_model, self._of.config))(
            params, tokens, labels
        )

    def logits(self, tokens: ArrayLike | None = None) -> Float[np.ndarray, "... n"]:
        """Compute the logits in the run's dtype.

        Args:
            tokens: Inputs of your own, with the positions last. By default they are the snapshot's `tokens`.

        Returns:
            The logits for each label, with the leading axes of the tokens.
        """
        model, form, entering = self._own_model, self._of.config.form, self._entering(tokens)
        if isinstance(model, Transformer) and model.takes_pairs and not are_pairs(entering, form.classes):
            model = model.clone(takes_pairs=False)
        return inference.run(self, inference.jitted(inference.in_own_dtype, model, form), entering)["logits"]

    def activations(self, *names: str, tokens: ArrayLike | None = None) -> Arrays:
        """Compute activations in float32. Your own model gives its submodules' outputs, and what it sows.

        Args:
            *names: Such as "block_0.neurons". By default all are computed.
            tokens: As for `logits`.

        Returns:
            The activations by name, each with the leading axes of the tokens.
        """
        for name in names:
            require_type("names", name, str, "text, with each name an argument of its own")
        compute = inference.jitted(inference.activations, self._own_model, self._of.config.form, names)
        return inference.run(self, compute, self._entering(tokens))

    def diagnostics(self, *names: str, nbeta: float | str | None = None, **sampler: float) -> dict[str, float]:
        """Measure what --diagnostics measures.

        Args:
            *names: Such as "sharpness". By default all are measured.
            nbeta: The inverse temperature of `llc`. By default it is the run's.
            **sampler: `chains`, `steps`, `localization` and `step_size`, which steer the sampler of `llc`.

        Returns:
            The value of each column.
        """
        chosen = named_setting("diagnostics", names[0] if len(names) == 1 else names or DIAGNOSTICS)
        nbeta = named_setting("nbeta", nbeta) or self._of.config.nbeta
        model = PlainModel.of(self._own_model, self._of.config)
        needs_examples = not set(chosen) <= {"norms", "rank"}
        sample = Sample.of(self.seed, *self._training_examples, nbeta) if needs_examples else Sample.empty()
        return inference.diagnose(chosen, model, sampler, self.params, sample, self.seed)

    def torch_model(self) -> Any:
        """Return a `baseline.Transformer` with these weights, in float32 and in evaluation mode."""
        return transformer_lens.to_torch_model(self)

    def to_transformer_lens(self) -> Any:
        """Return a TransformerLens `HookedTransformer` that computes the same in float32, on the CPU.

        The elements are the tokens 0 to n - 1. The paper's transformer takes [a, n, b, n + 1] and Nanda's [a, b, n],
        and the logits are those of the last position.
        """
        return transformer_lens.to_transformer_lens(self)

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
        """Read someone else's model: TransformerLens's or Nanda et al.'s transformer, or Chughtai et al.'s MLP.

        TransformerLens need not be installed, and no pickled code is run. A warning tells what neither the file nor you
        have said, and so is assumed. A model that does not fit that reading is refused.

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

        Returns:
            The model. Of a whole history it is the last one, and the others are its `earlier`.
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
        checkpoint = read_checkpoint(weights, key)
        read = foreign.interpret(checkpoint, given)
        if read.notes:
            warnings.warn(" ".join(read.notes), stacklevel=2)
        *earlier, last = (Snapshot._of_foreign(read, state, step or 0) for step, state in checkpoint.states.items())
        return replace(last, earlier=tuple(earlier))

    @classmethod
    def _of_foreign(cls, read: foreign.Foreign, arrays: Arrays, step: int) -> "Snapshot":
        model, weights = read.model(arrays)
        return cls(
            seed=0,
            step=step,
            weights=weights,
            _of=SeedTask(read.config, 0),
            _model=model,
            _knows_split=bool(read.config.train_mask),
            _doubtful=read.doubtful,
        )

    @property
    def _split(self) -> Split | None:
        return split_of(self._of.config, self.seed) if self._knows_split else None

    @cached_property
    def _words(self) -> Examples | None:
        return dataset_of(self._of.config, self.seed).measured if self._of.config.words else None

    @cached_property
    def _training_examples(self) -> tuple[Int[np.ndarray, "training length"], Int[np.ndarray, "training answers"]]:
        if not self._knows_split:
            raise SettingError("train_mask", "these weights came without one, so their training pairs are not known")
        dataset = self._of.dataset()
        return dataset.tokens, dataset.labels

    def _entering(self, given: object = None) -> inference.Tokens:
        """Return the tokens as the model gets them: the given ones, or else the snapshot's own."""
        tokens = self.tokens if given is None else inference.checked_tokens(self, given)
        return inference.renamed_tokens(self._of, tokens)
