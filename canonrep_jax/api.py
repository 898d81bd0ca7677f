"""`train` and `sweep`."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np

from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.errors import AnotherRun, require_type
from canonrep_jax.launch import progress, sweep_plan, sweep_run
from canonrep_jax.launch.kinds import AnyConfig, AnyPreparer, kind_of
from canonrep_jax.launch.single_run import Callback, PreparedRun, train_alone
from canonrep_jax.launch.worker import SweepOptions
from canonrep_jax.results import labels
from canonrep_jax.results.loading import Result, Sweep
from canonrep_jax.runs import folder, replacing
from canonrep_jax.runs.files import as_json
from canonrep_jax.runs.loop import Poll
from canonrep_jax.runs.recorder import RunRecorder
from canonrep_jax.settings.cluster import Cluster
from canonrep_jax.settings.config import Config
from canonrep_jax.settings.grid import DEFAULT_OUT
from canonrep_jax.settings.origin import RUNS


def _check_options(callback: object, **switches: object) -> None:
    require_type("callback", callback, (Callable, NoneType), "a function")
    for name, switch in switches.items():
        require_type(name, switch, (int, np.bool_, NoneType), "True or False")


def _request(condition: Any) -> bytes:
    """What has been asked for, in words that neither a new setting nor more steps of a fork's trunk would change."""
    defaults = type(condition.config)
    given = {name: x for name, x in condition.settings.items() if x != getattr(defaults, name)}
    if "init_from" in given:
        given["init_from"] = condition.config.init_from.identity
    return as_json(given | condition.custom)


def _prepare(preparer: AnyPreparer, condition: Any, path: Path, overwrite: bool, poll: Poll) -> PreparedRun[Any]:
    """Repeating a command that was stopped carries on, even if it is one that overwrites."""
    prepare = partial(preparer.prepare, condition, path, poll=poll)
    if not overwrite:
        return prepare(folder.inspect(path))
    replacing.check_replaceable(path)
    request = _request(condition)
    if replacing.is_under_way(path, request):
        with suppress(AnotherRun):  # one of the user's pieces has been edited
            return prepare(folder.inspect(path))
    return dataclasses.replace(prepare(None), overwrite=request)


def train(
    config: Config | BooleanConfig,
    *,
    model: Any = None,
    penalty: Any = None,
    optimizer: Any = None,
    metrics: Any = None,
    callback: Callback | None = None,
    verbose: bool = True,
    figures: bool = True,
    overwrite: bool = False,
) -> Result:
    """Train the config's seeds, or carry on where their run folder stands, and return the results.

    Each of your own pieces may also be an import path, "module:name".

    Args:
        config: The settings. With a `BooleanConfig`, the only piece of your own is a `model` from points
            [batch, d] to a number for each.
        model: A Flax Linen module, or a function from `num_classes` to one. Called as `model(tokens, train=)`,
            it gives logits [batch, num_classes].
        penalty: A function from a `Batch` to a number. It replaces the canonical penalty, and λ multiplies it.
        optimizer: An optax transformation, or a function from `learning_rate`, `weight_decay` and any of the
            config's `hyper` to one.
        metrics: A function from a `Batch` to a dict, whose values are single numbers or one number per pair.
        callback: It is called with each `Evaluation`. It can read the weights and stop the run. If it raises, the
            run is saved first.
        verbose: Whether to print progress.
        figures: Whether to draw the plots at the end.
        overwrite: Replace the run that the folder holds, and start again. Any other folder is refused. If such a
            call is stopped, the very same call resumes.

    Raises:
        CanonrepError: A setting is bad, or the run folder cannot be used or written.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, after saving.
    """
    require_type("config", config, AnyConfig, "a Config")
    _check_options(callback, verbose=verbose, figures=figures, overwrite=overwrite)
    pieces = {"model": model, "penalty": penalty, "optimizer": optimizer, "metrics": metrics}
    kind: Any = kind_of(config)
    condition = kind.condition(config, **pieces)
    path = Path(config.out or RUNS / kind.folder_name(condition))
    preparer = kind.preparer()
    with progress.searching(verbose) as poll:
        run = _prepare(preparer, condition, path, overwrite, poll)
    preparer.refuse_unused()

    def begin(recorder: RunRecorder) -> progress.Progress:
        if verbose:
            print(kind.opening(recorder), flush=True)
        return progress.Progress(recorder, verbose, partial(progress.evaluation_line, kind))

    def announce(result: Result) -> None:
        if verbose:
            print(labels.standing(result), flush=True)

    result = train_alone(run, begin, callback, figures, announce)
    if verbose:
        what = "Results and plots" if figures and kind.has_figures else "Results"
        print(f"{what} are in {path}", flush=True)
    return result


def sweep(
    conditions: Iterable[Config | Mapping[str, Any]] | Iterable[BooleanConfig],
    *,
    out: str | os.PathLike[str] = DEFAULT_OUT,
    model: Any = None,
    penalty: Any = None,
    optimizer: Any = None,
    metrics: Any = None,
    callback: Callback | None = None,
    cluster: Cluster | None = None,
    verbose: bool = True,
    figures: bool = True,
) -> Sweep:
    """Train what is not finished of many conditions, each in a run folder under `out`, and return all that it holds.

    A condition that fails stops no other and raises nothing: the summary has its status and its error.

    Args:
        conditions: Configs, or dicts of settings such as `grid` makes. A dict may hold pieces of its own.
            Or a list of `BooleanConfig`s.
        out: The sweep's folder.
        model, penalty, optimizer, metrics: As for `train`. A condition on which one has no effect goes without it, so
            `sweep(grid(lam=[0, 0.1]), penalty=f)` compares your penalty with none.
        callback, verbose, figures: As for `train`.
        cluster: Submit the work as jobs, and return without waiting for them.

    Raises:
        CanonrepError: A setting is bad, or the sweep's folder cannot be used. Nothing has been trained.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, after saving.
    """
    require_type("cluster", cluster, Cluster | None, "a Cluster")
    _check_options(callback, verbose=verbose, figures=figures)
    pieces = {"model": model, "penalty": penalty, "optimizer": optimizer, "metrics": metrics}
    listed: list[Any] = sweep_plan.within_limit(conditions)
    conditions_of = kind_of(listed[0]).conditions
    plan = sweep_plan.make_plan(conditions_of(listed, out, **pieces), out, cluster)
    return sweep_run.launch(plan, cluster, SweepOptions(callback, verbose, figures))
