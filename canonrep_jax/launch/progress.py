"""What a training job prints: what it is about to do, and how it is going."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from tqdm import tqdm

from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.results.labels import additions, mode_list, phrase
from canonrep_jax.results.summary import as_facts
from canonrep_jax.runs.history import Arrays
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.runs.recorder import RunRecorder
from canonrep_jax.settings.config import Config
from canonrep_jax.settings.splits import num_no_longer_held_out
from canonrep_jax.tasks.spec import task_of


@contextmanager
def searching(verbose: bool) -> Iterator[Callable[[float], None]]:
    """On a terminal, a bar for the search for a structure, from when one begins."""
    with ExitStack() as shown:
        looks = {"desc": "searching", "bar_format": "{l_bar}{bar}| {elapsed}", "leave": False, "miniters": 0}
        bar = cache(lambda: shown.enter_context(tqdm(total=1, **looks, disable=None if verbose else True)))
        yield lambda done: bar().update(max(done - bar().n, 0))


def _found(config: Config, recorder: RunRecorder) -> Iterator[str]:
    facts = recorder.schedule.facts
    for i, finding in enumerate(recorder.prepared.findings):
        usable = "; its operands are renamed" * facts["renamed"][i] if facts["found_group"][i] else "; so no penalty"
        too_small = ", but not on all classes" if finding.structure and not facts["found_group"][i] else ""
        yield f"found    seed {config.seeds[i]}: {finding.words}{too_small}{usable}"


def _fork(config: Config, manifest: Manifest) -> Iterator[str]:
    if not config.init_from:
        return
    optimizer = {"carried": ", with its optimizer's state", "fresh": ", with a fresh optimizer"}
    yield f"fork     of {config.init_from}{optimizer.get(manifest['starts'][0].get('optimizer_state'), '')}"
    if count := num_no_longer_held_out(config, config.seed):
        yield f"         seed {config.seed} leaves out {count} pairs, which were trained on before the fork"


def opening(config: Config | BooleanConfig, manifest: Manifest, recorder: RunRecorder) -> str:
    custom, device = manifest["custom"], manifest["starts"][-1]["device"]
    path, step = recorder.path, recorder.history.step
    seeds = f"seeds {config.seed} to {config.seeds[-1]}" if config.num_seeds > 1 else f"seed {config.seed}"
    if isinstance(config, BooleanConfig):
        task = f"task     {config.f} on {config.d} variables, {seeds}"
        model = f"model    {custom.get('model', config.model)}, by {config.optimizer} at a rate of {config.lr:g}"
        return f"{task}\n{model}\ndevice   {device}\nfolder   {path}" + f", resuming from step {step}" * bool(step)
    decay = "" if "optimizer" in custom else f", weight decay {config.weight_decay:g}"
    kind = "" if config.regularizer == "logits" else f" ({config.regularizer})"
    dtype = f", {dtype}" if (dtype := manifest["settings"]["dtype"]) else ""
    dtype += "" if "model" in custom or config.backend == "torch" else f", {config.layout} layout"
    modes = f"modes {mode_list(task_of(config.spec).irreps, config.modes)}" if config.modes else "no group, so no modes"
    modes = "modes of the group that each seed has found" if config.spec.searched else modes
    facts = as_facts(vars(config))
    options = phrase(facts, [name for name in additions(facts) if name != "structure"])
    resuming = step > (config.init_from.step if config.init_from else 0)
    lines = [
        f"task     {config.spec.title}: training on {config.num_train} of {config.spec.num_pairs} pairs, {seeds}",
        f"penalty  lam {config.lam:g}{kind}{decay}, {modes}",
        *_found(config, recorder),
        *_fork(config, manifest),
        *([f"options  {options}"] if options else []),
        *(f"custom   {name} {piece}" for name, piece in custom.items()),
        f"device   {device}{dtype}, " + ("PyTorch" if config.backend == "torch" else f"vmap width {config.vmap_width}"),
        f"folder   {path}" + (f", resuming from step {step}" if resuming else ""),
    ]
    return "\n".join(lines)


def evaluation_line(step: int, row: Arrays) -> str:
    alive = row["diverged"] == 0
    parts = [f"step {step:>6}"]
    if alive.any() and "test_loss" in row:  # of a Boolean run
        parts += [f"{name} {np.mean(row[name][alive]):<#9.4g}" for name in ("seen_loss", "test_loss")]
    elif alive.any():
        mean = {name: np.mean(values[alive]) for name, values in row.items() if values.ndim == 1}
        parts += [
            f"train {mean['train_acc']:7.2%}",
            f"held-out {mean['val_acc']:7.2%} (worst seed {row['val_acc'][alive].min():7.2%})",
            f"held-out loss {mean['val_loss']:<#9.4g}",
        ]
        parts += [f"in subspace {share:6.1%}"] if np.isfinite(share := mean["energy_in_subspace"]) else []
    return "  ".join(parts if alive.all() else [*parts, f"{(~alive).sum()} diverged"])


class Progress:
    """On a terminal a bar, and a line for each evaluation if there is a way to describe one."""

    def __init__(self, recorder: RunRecorder, verbose: bool, describe: Callable[[int, Arrays], str] | None) -> None:
        self.describe = describe if verbose else None
        counts = {"total": recorder.schedule.steps, "initial": recorder.history.step}
        self.bar = tqdm(**counts, unit="step", miniters=0, leave=False, disable=None if verbose else True)

    def working(self, step: int, activity: str, done: float) -> None:
        self.bar.set_description(activity if activity == "training" else f"{activity} {done:.0%}", refresh=False)
        self.bar.update(step - self.bar.n)

    def evaluated(self, step: int, row: Arrays) -> None:
        if self.describe:
            with self.bar.external_write_mode():
                print(self.describe(step, row), flush=True)
