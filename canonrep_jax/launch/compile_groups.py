"""Which conditions share their compiled programs, and what they share."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from canonrep_jax.errors import SettingError, require_extra
from canonrep_jax.launch.single_run import PreparedRun
from canonrep_jax.migrations.pieces import began_with_flax_axes
from canonrep_jax.models.custom import APPLYING, blame
from canonrep_jax.settings.condition import Condition
from canonrep_jax.settings.config import Config
from canonrep_jax.settings.grid import MAX_CONDITIONS
from canonrep_jax.settings.seed_task import seed_tasks
from canonrep_jax.training import custom, custom_optimizer, diagnostics, job, packing
from canonrep_jax.training.programs import Programs
from canonrep_jax.training.step import StepDefinition
from canonrep_jax.training.trainer import BaseTrainer, JaxTrainer

recent_programs = lru_cache(maxsize=4)(Programs)  # so that calling `train` in a loop traces and compiles once


def trainer_class(backend: str) -> type[BaseTrainer]:
    if backend == "jax":
        return JaxTrainer
    require_extra("backend", "torch")
    from canonrep_jax.baseline.trainer import TorchTrainer

    return TorchTrainer


@dataclasses.dataclass(frozen=True, eq=False)
class CompileGroup:
    """What the conditions with one `compile_key` share. Calling it makes a trainer for some of them."""

    example: Condition  # with its automatic values filled in
    backend: type[BaseTrainer]
    definition: StepDefinition
    inspection: custom.Inspection

    @property
    def capacity(self) -> int:
        return packing.capacity(self.example.config, self.example.peers)

    @property
    def description(self) -> str:
        config = self.example.config
        runs = "1 run" if self.capacity == 1 else f"{self.capacity} runs"
        return f"{self.backend.device()}, {config.dtype}, vmap width {config.vmap_width}, packs of up to {runs}"

    @cached_property
    def programs(self) -> Programs:
        stacks = packing.stacks_for(self.example.config, self.example.peers)
        if self.example.pieces:  # the user's code may have changed since the last call
            return Programs(self.definition, stacks, own_code=True)
        return recent_programs(self.definition, stacks)

    def __call__(self, runs: Sequence[PreparedRun[Config]]) -> BaseTrainer:
        members = [member for run in runs for member in seed_tasks(run.config, run.findings)]
        return self.backend(members, self.programs)


def _check_vocabulary(model: nn.Module, config: Config) -> None:
    """A model is told only the number of classes. An embedding gives NaN for a token beyond its last."""
    size = config.form.vocabulary
    tokens = np.full((1, config.form.length), size - 1, np.int32)
    with blame("model", APPLYING):
        logits, _ = jax.jit(partial(model.init_with_output, train=False))(jax.random.key(0), tokens)
    if np.isnan(logits).any():
        problem = f"{config.data} has {size} symbols, of which {config.n} are classes"
        raise SettingError("model", f"its logits are NaN for the token {size - 1}; {problem}, so embed {size} tokens")


def _new_group(condition: Condition, pieces: dict[str, Any], earlier: Mapping[str, Any] | None) -> CompileGroup:
    config = condition.config
    definition = job.define_step(config, pieces, begun_earlier=bool(earlier))
    on_built_in_model = "optimizer" in pieces and "model" not in pieces
    if on_built_in_model and (not earlier or began_with_flax_axes(earlier, definition)):
        definition = custom_optimizer.with_flax_axes(definition)
    inspection = custom.Inspection(fingerprints={}, hyper_read=set(), fields={})
    if pieces:
        inspection = custom.inspect_pieces(definition, job.input_shapes(config), list(pieces))
    if "model" in pieces:
        diagnostics.check_model(definition)
    if "model" in pieces and config.data and config.form.vocabulary > config.n:
        _check_vocabulary(definition.model, config)
    return CompileGroup(condition, trainer_class(config.backend), definition, inspection)


class CompileGroups:
    """Hands the conditions that can share their programs the same `CompileGroup`."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, CompileGroup] = {}
        self._traceable: dict[Hashable, bool] = {}

    def _takes_traced_settings(self, key: Hashable, optimizer: Any, config: Config) -> bool:
        if key not in self._traceable:
            hyper = custom_optimizer.hyper_taken_by(optimizer, config)
            self._traceable[key] = custom_optimizer.takes_traced_settings(optimizer, hyper)
        return self._traceable[key]

    def of(self, condition: Condition, pieces: dict[str, Any], earlier: Mapping[str, Any] | None) -> CompileGroup:
        """`earlier` is the first start of a run that was begun before format 3."""
        config = condition.config
        key: Hashable = (condition.compile_key, bool(pieces and earlier))
        if "optimizer" in pieces and not self._takes_traced_settings(key, pieces["optimizer"], config):
            key = (key, config.lr, config.weight_decay, config.hyper)
            pieces = pieces | {"optimizer": custom_optimizer.with_fixed_settings(pieces["optimizer"], config)}
        if key not in self._groups:
            self._groups[key] = _new_group(condition, pieces, earlier)
        return self._groups[key]


def with_peers(conditions: Mapping[str, Condition], most: int = MAX_CONDITIONS) -> dict[str, Condition]:
    """Count the runs that share each compilation, finished ones too, so that resuming chooses the same width."""
    seeds = defaultdict(list)
    for condition in conditions.values():
        seeds[condition.compile_key].append(condition.config.num_seeds)
    peers = {key: sum(sorted(counts)[-most:]) for key, counts in seeds.items()}
    return {name: dataclasses.replace(each, peers=peers[each.compile_key]) for name, each in conditions.items()}
