"""`train`: wires a trainer, the loop, the run folder and the plots together."""

import dataclasses
from contextlib import closing
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from canonrep_jax import plots, progress
from canonrep_jax.config import Config, names_of_kind
from canonrep_jax.errors import Interrupted, SettingError
from canonrep_jax.naming import default_folder
from canonrep_jax.runs import folder, manifest, results
from canonrep_jax.runs.loop import Loop, Plan
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.runs.results import Result
from canonrep_jax.runs.signals import deferred_signals
from canonrep_jax.training import custom, job, milestones
from canonrep_jax.training.trainer import BaseTrainer, JaxTrainer

PLOT_DEADLINE = 5.0  # seconds after a signal: no later figure is begun, so that the exit takes under ten


def train(
    config: Config,
    *,
    model: Any = None,
    penalty: Any = None,
    optimizer: Any = None,
    metrics: Any = None,
    verbose: bool = True,
) -> Result:
    """Train the config's seeds, or carry on where their run folder stands, and return the results.

    Each of your own pieces may also be an import path, "module:name".

    Args:
        config: The settings.
        model: A Flax Linen module, or a function from `num_classes` to one. Called as `model(tokens, train=)`,
            it gives logits [batch, num_classes].
        penalty: A function from a `Batch` to a number. It replaces the canonical penalty, and λ multiplies it.
        optimizer: An optax transformation, or a function from `learning_rate` and `weight_decay` to one.
        metrics: A function from a `Batch` to a dict, whose values are single numbers or one number per pair.
        verbose: Whether to print progress.

    Raises:
        CanonrepError: A setting is bad, or the run folder cannot be used or written.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, after saving.
    """
    given = {"model": model, "penalty": penalty, "optimizer": optimizer, "metrics": metrics}
    given = {name: piece for name, piece in given.items() if piece is not None}
    names = {name: custom.name_of(piece) for name, piece in given.items()}
    path = Path(config.out or default_folder(config, {k: v for k, v in names.items() if k != "metrics"}))
    stored = folder.inspect(path)
    trainer, record = _prepare(config, given, names, path, stored)
    config = trainer.config

    with folder.claim(path, stored), deferred_signals() as stop:
        loop = Loop(path, trainer, _plan(config), stop_requested=lambda: bool(stop.signum))
        history = loop.history
        folder.write(path, {manifest.FILE: results.as_json(record)})
        if verbose:
            print(progress.opening(config, names, trainer.device(), path, history.step), flush=True)
        observer = progress.Progress(history.step, config.steps, verbose)
        with closing(observer.bar):
            loop.run(observer)
        if history.evaluations:
            result = results.load(path)
            for name in plots.RUN_FIGURES:
                if stop.seconds_waiting() < PLOT_DEADLINE:
                    folder.write(path, {name: plots.draw(name, result)})
    if stop.signum:
        raise Interrupted(stop.signum, path, history.step)
    if verbose:
        print(progress.closing(result), flush=True)
    return result


def _prepare(
    config: Config, given: dict[str, Any], names: dict[str, str], path: Path, stored: Manifest | None
) -> tuple[BaseTrainer, Manifest]:
    """Check everything that can be checked without compiling or writing."""
    if stored:
        explicit = [name for name in names_of_kind("identity", "model") if getattr(config, name) is not None]
        # A setting newer than the folder had its default there: a new one's default keeps the old behaviour.
        manifest.refuse_differences(path, vars(Config()) | stored["settings"], dataclasses.asdict(config), explicit)
        manifest.refuse_differences(path, stored["custom"], names, ["model", "penalty", "optimizer"])
    pieces = custom.load_pieces(config, given)
    backend = trainer_class(config.backend)
    config, task = job.resolve(config, {"dtype": backend.fastest_dtype()} | (stored["settings"] if stored else {}))
    recipe = job.make_recipe(config, pieces)
    fingerprints = (
        custom.inspect_pieces(recipe, job.make_run(config, task, config.seed), list(pieces)) if pieces else {}
    )
    if "penalty" not in pieces:
        job.warn_if_penalty_is_void(config, task)

    settings = {name: value for name, value in dataclasses.asdict(config).items() if name != "out"}
    trainer = backend(config, task, recipe)
    record = manifest.create(settings, names, trainer.device(), fingerprints)
    return trainer, manifest.carry_on(path, stored, record) if stored else record


def trainer_class(backend: str) -> type[BaseTrainer]:
    if backend == "jax":
        return JaxTrainer
    if not find_spec("torch"):
        raise SettingError("backend", "PyTorch is not installed; install this package with its torch extra")
    return import_module("canonrep_jax.baseline.trainer").TorchTrainer


def _plan(config: Config) -> Plan:
    assert config.eval_every and config.snapshot_steps is not None  # resolved
    return Plan(
        steps=config.steps,
        eval_every=config.eval_every,
        checkpoint_every=config.checkpoint_every,
        snapshot_steps=config.snapshot_steps,
        axes={"seed": np.array(config.seeds), "mode": np.arange(1, config.n // 2 + 1)},
        figures=plots.RUN_FIGURES,
        verdict=partial(milestones.verdict, config),
        summarize=partial(milestones.summarize, config),
    )
