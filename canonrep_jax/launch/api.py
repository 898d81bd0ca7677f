"""`train` and `sweep`: prepare each condition as a run, claim its folder, and hand it to the loop."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import NoneType
from typing import Any, TypeAlias

import numpy as np
import optax
from flax import linen as nn

from canonrep_jax import parsing, plots
from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.canonical.deviation import Batch
from canonrep_jax.config.cluster import Cluster
from canonrep_jax.config.condition import Condition
from canonrep_jax.config.grid import DEFAULT_OUT, MAX_CONDITIONS
from canonrep_jax.config.named_files import RUNS
from canonrep_jax.config.resolve import Config
from canonrep_jax.errors import AnotherRun, Interrupted, SettingError, require_extra, require_type
from canonrep_jax.folders import outputs, run_folder, sweep_folder
from canonrep_jax.folders.files import as_json
from canonrep_jax.launch import progress, sweep_plan, sweep_worker
from canonrep_jax.launch.boolean_runs import BooleanCondition
from canonrep_jax.launch.folder_names import as_begun, folder_name
from canonrep_jax.launch.loop import TrainingLoop, deferred_signals
from canonrep_jax.launch.prepare import AnyCondition, Preparer
from canonrep_jax.launch.recorder import Callback, Run, recording
from canonrep_jax.launch.sweep_plan import SweepPlan, make_plan
from canonrep_jax.launch.sweep_worker import SweepOptions
from canonrep_jax.plots.painter import painter
from canonrep_jax.results import labels, outcomes
from canonrep_jax.results.loading import Result, Sweep, load_run, load_sweep

PLOT_DEADLINE = 5.0  # seconds after a signal: no later figure is begun, so that the exit takes under ten

OwnModel = nn.Module | Callable[..., nn.Module] | str | None
OwnFunction = Callable[[Batch], Any] | str | None
OwnOptimizer: TypeAlias = optax.GradientTransformation | Callable[..., optax.GradientTransformation] | str | None


def train(
    config: Config | BooleanConfig,
    *,
    model: OwnModel = None,
    penalty: OwnFunction = None,
    optimizer: OwnOptimizer = None,
    metrics: OwnFunction = None,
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

    Returns:
        The run folder's contents.

    Raises:
        CanonrepError: A setting is bad, or the run folder cannot be used or written.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, after saving.

    Example:
        result = train(Config.from_preset("fast", task="div", frac=0.1))
        print(result.summary["grok_step"])
    """
    require_type("config", config, Config | BooleanConfig, "a Config")
    _check_options(callback, verbose=verbose, figures=figures, overwrite=overwrite)
    pieces = {"model": model, "penalty": penalty, "optimizer": optimizer, "metrics": metrics}
    condition = Condition.of(config, **pieces) if isinstance(config, Config) else BooleanCondition.of(config, **pieces)
    if isinstance(condition, Condition) and not overwrite:
        condition = as_begun(condition, lambda each: [_folder_of(each)])
    path = _folder_of(condition)
    run = _prepare(condition, path, overwrite, verbose)

    with deferred_signals() as stop, recording(run, callback) as recorder, ExitStack() as stack:
        names = recorder.figures_to_draw() if figures else []
        paint = stack.enter_context(painter(bool(names)))
        shown = progress.Progress(verbose, "step", run.config.steps, recorder.history.step)

        def working(step: int, activity: str, done: float) -> None:
            shown.show(activity if activity == "training" else f"{activity} {done:.0%}", step - shown.bar.n)

        with closing(shown.bar):
            shown.say(progress.opening(recorder))
            recorder.listeners.append(lambda step, row: shown.say(progress.evaluation_line(run, step, row)))
            TrainingLoop(run.group, stop, working).run_one(recorder)
        if recorder.error:
            raise recorder.error
        if recorder.history.evaluations:
            result = load_run(path)
            if not stop():
                shown.say(labels.standing(result))
            pictures = paint(plots.of_run(result, names), lambda: stop.seconds_waiting() < PLOT_DEADLINE)
            outputs.write_if_free(path, pictures)
    if stop():
        step = recorder.history.step
        saved = f"which is saved in {path}" if step else "before any training"
        raise Interrupted(stop.received[0], f"at step {step}, {saved}")
    outputs.mark_as_ended(path)
    shown.say(f"{'Results and plots' if figures and run.figures else 'Results'} are in {path}")
    return result


def _folder_of(condition: AnyCondition) -> Path:
    return Path(condition.config.out or RUNS / folder_name(condition))


def _check_options(callback: object, **switches: object) -> None:
    require_type("callback", callback, (Callable, NoneType), "a function")
    for name, switch in switches.items():
        require_type(name, switch, (int, np.bool_, NoneType), "True or False")


def _prepare(condition: AnyCondition, path: Path, overwrite: bool, verbose: bool) -> Run:
    """Prepare a run on its own. Repeating a command that was stopped carries on, even if it is one that overwrites."""
    preparer, run = Preparer(), None
    with progress.searching(verbose) as poll:
        if not overwrite:
            run = preparer.prepare(condition, path, run_folder.inspect(path), poll)
        else:
            outputs.check_replaceable(path)
            request = _request(condition)
            if outputs.is_under_way(path, request):
                with suppress(AnotherRun):  # one of the user's pieces has been edited
                    run = preparer.prepare(condition, path, run_folder.inspect(path), poll)
            run = run or dataclasses.replace(preparer.prepare(condition, path, None, poll), overwrite=request)
    preparer.refuse_unused()
    return run


def _request(condition: AnyCondition) -> bytes:
    """Say what has been asked for, in words that neither a new setting nor more steps of a parent run would change."""
    defaults = type(condition.config)
    given = {name: x for name, x in condition.settings.items() if x != getattr(defaults, name)}
    if origin := getattr(condition.config, "init_from", None):
        given["init_from"] = origin.identity
    return as_json(given | condition.custom)


def sweep(
    conditions: Iterable[Config | Mapping[str, Any]] | Iterable[BooleanConfig],
    *,
    out: str | os.PathLike[str] = DEFAULT_OUT,
    model: OwnModel = None,
    penalty: OwnFunction = None,
    optimizer: OwnOptimizer = None,
    metrics: OwnFunction = None,
    callback: Callback | None = None,
    cluster: Cluster | None = None,
    verbose: bool = True,
    figures: bool = True,
) -> Sweep:
    """Train what is not finished of many conditions, each in a run folder under `out`, and return all that it holds.

    A condition that fails stops no other and raises nothing: the summary has its status and its error.

    Args:
        conditions: Configs, or dicts of settings such as `grid` makes. A dict may hold pieces of its own.
            Each may also be a `BooleanConfig`.
        out: The sweep's folder.
        model, penalty, optimizer, metrics: As for `train`. A condition on which one has no effect goes without it, so
            `sweep(grid(lam=[0, 0.1]), penalty=f)` compares your penalty with none.
        callback, verbose, figures: As for `train`.
        cluster: Submit the work as jobs, and return without waiting for them.

    Returns:
        All that the sweep's folder holds, with the conditions of earlier calls.

    Raises:
        CanonrepError: A setting is bad, or the sweep's folder cannot be used. Nothing has been trained.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, after saving.

    Example:
        results = sweep(grid(preset="fast", task="div", frac=[0.1, 0.2], lam=[0, 0.01]), out="runs/fractions")
        print(results.medians)
    """
    require_type("cluster", cluster, Cluster | None, "a Cluster")
    _check_options(callback, verbose=verbose, figures=figures)
    pieces = {"model": model, "penalty": penalty, "optimizer": optimizer, "metrics": metrics}
    plan = make_plan(_conditions(conditions, out, pieces), out, cluster)
    return carry_out(plan, SweepOptions(callback, verbose, figures))


def dry_run(
    conditions: Iterable[Config | Mapping[str, Any]],
    *,
    out: str | os.PathLike[str] = DEFAULT_OUT,
    cluster: Cluster | None = None,
) -> None:
    """Print what `sweep` would train, and the memory and the time that it would take. Nothing is written.

    Args:
        conditions, out, cluster: As for `sweep`, but not for Boolean runs. A dict may hold pieces of its own.

    Raises:
        CanonrepError: A setting is bad, or the sweep's folder cannot be used.
    """
    require_type("cluster", cluster, Cluster | None, "a Cluster")
    listed = _conditions(conditions, out, {})
    if isinstance(listed[0], BooleanCondition):
        raise SettingError("conditions", "Boolean runs are small, and have no dry run")
    for paragraph in sweep_plan.dry_run(make_plan(listed, out, cluster)):
        print(paragraph, flush=True)


def boolean_folder(config: BooleanConfig, parent: str | os.PathLike[str], label: str) -> Path:
    """Name a folder for a Boolean run, which no run with other settings can have.

    Args:
        config: The run's settings. Its `steps` and `out` do not count, so more steps carry the same run on.
        parent: The folder in which the run's will lie.
        label: The beginning of the name. A hash of the settings follows it.

    Returns:
        The path, to be given as the config's `out`. If the parent holds this run under an older name, it is that one.
    """
    require_type("config", config, BooleanConfig, "a BooleanConfig")
    folder = parsing.named("parent", parsing.path, parent)
    return folder / BooleanCondition.of(config).folder_name(folder, label)


def _conditions(
    given: Iterable[Any], out: object, pieces: Mapping[str, Any]
) -> list[Condition] | list[BooleanCondition]:
    if isinstance(given, Config | BooleanConfig | Mapping | str) or not isinstance(given, Iterable):
        raise SettingError("conditions", "a sweep takes a list of them; grid(...) makes one from lists of settings")
    listed = list(itertools.islice(given, MAX_CONDITIONS + 1))
    if not 0 < len(listed) <= MAX_CONDITIONS:
        raise SettingError("conditions", f"a sweep takes from 1 to {MAX_CONDITIONS:,} conditions")
    if isinstance(listed[0], BooleanConfig):
        for each in listed:
            require_type("conditions", each, BooleanConfig, "a list in which each is a BooleanConfig, like the first")
        return [BooleanCondition.of(each, **pieces) for each in listed]
    for each in listed:
        require_type("conditions", each, Config | Mapping, "a list in which each is a Config or a dict")
    return Condition.sharing(listed, out, **pieces)


def carry_out(plan: SweepPlan, options: SweepOptions) -> Sweep:
    """Train a planned sweep here, or submit it to its cluster."""

    def say(text: str) -> None:
        if options.verbose:
            print(text, flush=True)

    if plan.cluster:
        require_extra("executor", "slurm")
        from canonrep_jax.launch.slurm import Submitter  # and so submitit

        submitter = Submitter(plan, plan.cluster, options)
    with sweep_folder.locked(plan.path), sweep_folder.keeping_data(plan.path, plan.entries):
        plots.set_aside_older_figures(plan.path)
        if plan.cluster:  # first, so that nothing has changed if the cluster refuses
            say(submitter.submit(sweep_folder.inspect(plan.path)))
        else:
            sweep_folder.enrol(plan.path, plan.entries)
        sweep_worker.note_failures(plan)
        for name in ("", sweep_folder.FAILED, *plan.finished):
            run_folder.clear_leftovers(plan.path / name)
    sweep_worker.write_summary(plan.path)
    if plan.cluster:
        return load_sweep(plan.path)

    say(plan.opening())
    if received := sweep_worker.work(plan, options).received:
        raise Interrupted(received[0], f"with all steps so far saved in {plan.path}")
    result = load_sweep(plan.path)
    own = result.summary[result.summary.condition.isin(list(plan.conditions))]
    say(f"\n{outcomes.report(own, result.swept)}\nThe results are in {plan.path}")
    return result
