"""`train` and `sweep`."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from canonrep_jax import plots, progress
from canonrep_jax.condition import Condition
from canonrep_jax.config import Config
from canonrep_jax.errors import Interrupted
from canonrep_jax.loading import Result, Sweep, load_run
from canonrep_jax.naming import folder_name
from canonrep_jax.runs import folder
from canonrep_jax.runs.signals import deferred_signals
from canonrep_jax.sweeps.cluster_config import Cluster
from canonrep_jax.sweeps.grid import DEFAULT_OUT
from canonrep_jax.wiring import Callback, Families

PLOT_DEADLINE = 5.0  # seconds after a signal: no later figure is begun, so that the exit takes under ten


def train(
    config: Config,
    *,
    model: Any = None,
    penalty: Any = None,
    optimizer: Any = None,
    metrics: Any = None,
    callback: Callback | None = None,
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
        callback: It is called with each `Evaluation`. If it raises, the run is saved first.
        verbose: Whether to print progress.

    Raises:
        CanonrepError: A setting is bad, or the run folder cannot be used or written.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, after saving.
    """
    condition = Condition.of(config, model=model, penalty=penalty, optimizer=optimizer, metrics=metrics)
    path = Path(config.out or Path("runs", folder_name(condition)))
    start = Families().prepare(condition, path, folder.inspect(path))

    with deferred_signals() as stop, start.track(callback) as track:
        if verbose:
            print(progress.opening(start.condition, start.family.backend.device(), track), flush=True)
        observer = progress.Progress(track.history.step, config.steps, verbose)
        track.listeners.append(observer.evaluated)
        with closing(observer.bar):
            start.family.loop(stop, observer.working).run_one(track)
        if track.error:
            raise track.error
        if track.history.evaluations:
            result = load_run(path)
            for name in plots.RUN_FIGURES:
                if stop.seconds_waiting() < PLOT_DEADLINE:
                    folder.write(path, {name: plots.draw(name, result)})
    if stop():
        step = track.history.step
        saved = f"which is saved in {path}" if step else "before any training"
        raise Interrupted(stop.received[0], f"at step {step}, {saved}")
    if verbose:
        print(f"{progress.standing(result)}\nResults and plots are in {path}", flush=True)
    return result


def sweep(
    conditions: Iterable[Config | Mapping[str, Any]],
    *,
    out: str | os.PathLike[str] = DEFAULT_OUT,
    model: Any = None,
    penalty: Any = None,
    optimizer: Any = None,
    metrics: Any = None,
    callback: Callback | None = None,
    cluster: Cluster | None = None,
    verbose: bool = True,
) -> Sweep:
    """Train what is not finished of many conditions, each in a run folder under `out`, and return all that it holds.

    A condition that fails stops no other and raises nothing: the summary has its status and its error.

    Args:
        conditions: Configs, or dicts of settings such as `grid` makes. A dict may hold pieces of its own.
        out: The sweep's folder.
        model, penalty, optimizer, metrics, callback, verbose: As for `train`.
        cluster: Submit the work as jobs, and return without waiting for them.

    Raises:
        CanonrepError: A setting is bad, or the sweep's folder cannot be used. Nothing has been trained.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, after saving.
    """
    from canonrep_jax.sweeps import agenda, launch  # here, so that `train` need not wait for them

    pieces = {"model": model, "penalty": penalty, "optimizer": optimizer, "metrics": metrics}
    planned = agenda.plan([Condition.of(each, **pieces) for each in agenda.within_limit(conditions)], out)
    return launch.launch(planned, cluster, callback, verbose)
