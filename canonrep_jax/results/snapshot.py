"""One seed at one step: its split and its weights, and what the model computes with them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Bool, Float, Int

from canonrep_jax import parsing
from canonrep_jax.compute.trees import to_arrays
from canonrep_jax.errors import CanonrepError, SettingError, require_extra, require_type
from canonrep_jax.measure.found import seed_task
from canonrep_jax.models.architectures import build
from canonrep_jax.models.custom import inspect_model, load_model
from canonrep_jax.models.hooked import HookedTransformer, hooked
from canonrep_jax.models.state_dicts import Vocabulary, read_state_dict
from canonrep_jax.models.transformer import Transformer, activations
from canonrep_jax.models.transformer_lens import to_transformer_lens
from canonrep_jax.results.findings import findings_in
from canonrep_jax.results.rows import by_rows
from canonrep_jax.runs import manifest
from canonrep_jax.runs.history import Arrays, section
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.runs.states import state_at
from canonrep_jax.settings.config import DEFAULTS, Config, named_setting, with_absent
from canonrep_jax.settings.splits import split_of
from canonrep_jax.tasks.array_files import as_numpy, named_arrays, read_arrays
from canonrep_jax.tasks.found import Finding
from canonrep_jax.tasks.splits import Split
from canonrep_jax.tasks.task import Task

WEIGHTS = ("readout", "embedding")  # which a model may sow too, with as many rows as a batch here


@dataclass(frozen=True, eq=False, kw_only=True)
class Snapshot:
    """Arrays over the pairs are indexed [a, b, ...], in natural order. Dropout is off."""

    seed: int
    step: int
    weights: Arrays = field(repr=False)
    _config: Config = field(repr=False)
    _model: nn.Module | None = field(repr=False)  # None: the user's own, which was not passed
    _finding: Finding | None = field(default=None, repr=False)  # with --structure=found
    _knows_split: bool = field(default=True, repr=False)  # someone else's weights may come without one

    @property
    def _split(self) -> Split | None:
        return split_of(self._config, self.seed) if self._knows_split else None

    @property
    def _task(self) -> Task:
        return seed_task(self._config, self._finding)

    @property
    def _tokens(self) -> Int[np.ndarray, "2 n"] | None:
        return self._finding and self._task.tokens

    def _by_operands(self, by_tokens: np.ndarray) -> np.ndarray:
        return by_tokens if self._tokens is None else by_tokens[np.ix_(*self._tokens)]

    def _require_group(self, setting: str, purpose: str) -> None:
        if not self._finding:
            self._config.spec.require_group(setting, purpose)
        elif not self._task.structured:
            raise SettingError("seed", f"{purpose} needs a group on the classes, and {self.seed} has found none")

    def _refuse_if_renamed(self) -> None:
        if self._tokens is not None:
            raise CanonrepError("this seed's operands are renamed, which a converted model would not know")

    @property
    def _own_model(self) -> nn.Module:
        if self._model is None:
            raise SettingError("model", "this run has a model of your own; pass it to snapshot(model=...)")
        return self._model

    @property
    def labels(self) -> Int[np.ndarray, "n n"]:
        """As this seed is trained on them, with any label noise. A pair that is left out has -1."""
        return (self._split or self._task).labels.copy()

    @property
    def train_mask(self) -> Bool[np.ndarray, "n n"] | None:
        """True for the training pairs. It is None for someone else's weights that came with no mask."""
        return split.train_mask if (split := self._split) else None

    @property
    def held_out(self) -> Bool[np.ndarray, "n n"] | None:
        """True for the pairs that `val_acc` is measured on, or None where `train_mask` is."""
        return split.held_out if (split := self._split) else None

    def logits(self) -> Float[np.ndarray, "n n n"]:
        return self._over_all_pairs(lambda model, *inputs: {"logits": model.apply(*inputs, train=False)})["logits"]

    def activations(self, *names: str) -> Arrays:
        """By name: those that are asked for, or all. Your own model gives what it sows in "intermediates"."""
        for name in names:
            require_type("names", name, str, "text, with each name an argument of its own")

        def compute(model: nn.Module, variables: Any, tokens: Array) -> dict[str, Array]:
            if isinstance(model, Transformer):
                found = activations(model, variables, tokens)
            else:
                sown = model.apply(variables, tokens, train=False, mutable="intermediates")[1].get("intermediates", {})
                last = {name: values[-1] for name, values in flatten_dict(sown, sep=".").items()}
                found = {name: x for name, x in last.items() if x.shape[:1] == (len(tokens),) and name not in WEIGHTS}
            if unknown := set(names) - set(found):
                raise CanonrepError(f"there is no activation {min(unknown)!r}; there are {', '.join(found)}")
            return {name: found[name] for name in names or found}

        return self._over_all_pairs(compute)

    def torch_model(self) -> Any:
        """A `baseline.Transformer` with these weights, in float32 and in evaluation mode."""
        self._refuse_if_renamed()
        as_in_paper = all(getattr(self._config, name) == DEFAULTS[name] for name in ("activation", "normalization"))
        if type(self._model) is not Transformer or not as_in_paper:
            raise CanonrepError("only the built-in transformer converts to PyTorch, with its GELU and LayerNorm")
        require_extra("torch_model", "torch")
        from canonrep_jax import baseline

        sizes = ("d_model", "num_heads", "d_ff", "num_layers", "dropout", "tied")
        model = baseline.Transformer(self._config.n, **{name: getattr(self._config, name) for name in sizes})
        model.load_state_dict(baseline.to_torch(self.weights))
        return model.eval()

    def to_transformer_lens(self) -> Any:
        """A TransformerLens `HookedTransformer` that computes the same in float32, on the CPU.

        The elements are the tokens 0 to n - 1. The paper's transformer takes [a, n, b, n + 1] and Nanda's [a, b, n],
        and the logits are those of the last position.
        """
        self._refuse_if_renamed()
        plain = with_hooks(self)
        if not isinstance(plain._model, HookedTransformer):
            raise CanonrepError("only a built-in transformer converts to TransformerLens, and no MLP or own model")
        return to_transformer_lens(plain._model, plain.weights)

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
        config = Config(**given, seed=0, num_seeds=1)
        if config.spec.searched:
            config.spec.require_group("structure", "someone else's model")
        if isinstance(weights, Mapping):
            arrays = named_arrays(weights)
        else:
            arrays = read_arrays("weights", parsing.named("weights", parsing.path, weights))
        residues = config.spec.residues if config.spec.on_units else np.arange(config.n)
        model, state = read_state_dict(
            {name: as_numpy("weights", x) for name, x in arrays.items()},
            Vocabulary(config.n, residues, int(residues[-1]) + 1),
            named_setting("activation", activation),
            None if normalization is None else named_setting("normalization", normalization),
            None if tokens is None else parsing.named("tokens", token_sequence, tokens),
        )
        return Snapshot(seed=0, step=0, weights=state, _config=config, _model=model, _knows_split="frac" not in split)

    def _over_all_pairs(self, compute: Callable[[nn.Module, Any, Array], dict[str, Any]]) -> Arrays:
        row = jax.jit(partial(compute, self._own_model))
        arrays = by_rows(self._config.n, partial(row, {"params": unflatten_dict(self.weights, ".")}))
        return {name: self._by_operands(x) for name, x in arrays.items()}


def token_sequence(value: Any) -> tuple[int | str, ...]:
    """
    >>> token_sequence("A, b, 113")
    ('a', 'b', 113)
    """
    words = [str(item).strip().lower() for item in (parsing.comma_list(value) if isinstance(value, str) else value)]
    if (words.count("a"), words.count("b")) != (1, 1):
        raise ValueError("it must have a and b once each, and the numbers of any other tokens, as in a,b,113")
    return tuple(word if word in ("a", "b") else parsing.integer(0)(word) for word in words)


def with_hooks(snapshot: Snapshot) -> Snapshot:
    """A built-in transformer as the same function in TransformerLens's arrays. Any other model stays as it is."""
    if not isinstance(model := snapshot._own_model, Transformer):
        return snapshot
    plain, state = hooked(model, snapshot.weights)
    return replace(snapshot, weights=state, _model=plain)


def _seed_in(config: Config, seed: Any) -> int:
    if (number := parsing.named("seed", parsing.integer(0), seed)) not in config.seeds:
        raise SettingError("seed", f"{number} is not in this run, which has {config.seed} to {config.seeds[-1]}")
    return number


def snapshot_of(
    config: Config, model: nn.Module | None, findings: Sequence[Finding], weights: Arrays, step: int, seed: Any
) -> Snapshot:
    """From the weights of all the config's seeds."""
    seed = _seed_in(config, seed)
    own = {name: values[config.seeds.index(seed)] for name, values in weights.items()}
    finding = findings[config.seeds.index(seed)] if findings else None
    return Snapshot(seed=seed, step=step, weights=own, _config=config, _model=model, _finding=finding)


def read_snapshot(path: Path, seed: int, step: int | None, model: Any) -> Snapshot:
    stored = manifest.read(path)
    config = Config(**with_absent(stored["settings"]))
    seed, step = _seed_in(config, seed), None if step is None else parsing.named("step", parsing.integer(0), step)
    step, state = state_at(path, step, weights_suffice=True)
    found = snapshot_of(config, None, findings_in(stored), section("params", state), step, seed)
    return replace(found, _model=_model_of(stored, config, found.weights, model))


def _model_of(stored: Manifest, config: Config, weights: Arrays, given: Any) -> nn.Module | None:
    if "model" not in stored["custom"]:
        if given is not None:
            raise SettingError("model", "this run has a built-in model")
        return build(replace(config, layout=config.layout or "cpu"))  # the torch backend has none
    if given is None:
        return None
    model = load_model(given, config.n)
    fingerprint, params = inspect_model(model, config.pairs_per_step, config.n)
    same_weights = jax.tree.map(np.shape, to_arrays(params)) == jax.tree.map(np.shape, weights)
    if not same_weights or manifest.changed_piece(stored, {"model": fingerprint}):
        how = "it computes something else" if same_weights else "its weights have other names or shapes"
        raise SettingError("model", f"this is not the run's {stored['custom']['model']}: {how}")
    return model
