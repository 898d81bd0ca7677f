"""What a training job prints: what it is about to do, and how it is going."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from tqdm import tqdm

from canonrep_jax.results.facts import additions, as_facts
from canonrep_jax.results.kinds import Kind
from canonrep_jax.results.labels import mode_list, phrase
from canonrep_jax.runs.history import Arrays
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.runs.recorder import RunRecorder
from canonrep_jax.settings.config import Config
from canonrep_jax.settings.splits import num_no_longer_held_out
from canonrep_jax.tasks.spec import task_of
from canonrep_jax.tasks.words import roughly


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


def seed_words(seeds: range) -> str:
    return f"seeds {seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"seed {seeds[0]}"


def folder_line(recorder: RunRecorder, first_step: int = 0) -> str:
    step = recorder.history.step
    resuming = f", resuming from step {step}" if step > first_step else ""
    return f"folder   {recorder.path}{resuming}"


def _penalty_words(config: Config, manifest: Manifest) -> Iterator[str]:
    yield f"lam {config.lam:g}" if config.regularizer == "logits" else f"lam {config.lam:g} ({config.regularizer})"
    if "optimizer" not in manifest["custom"]:
        yield f"weight decay {config.weight_decay:g}"
    if config.spec.searched:
        yield "modes of the group that each seed has found"
    elif config.modes:
        yield f"modes {mode_list(task_of(config.spec).irreps, config.modes)}"
    else:
        yield "no group, so no modes"


def _device_words(config: Config, manifest: Manifest) -> Iterator[str]:
    yield manifest["starts"][-1]["device"]
    if dtype := manifest["settings"]["dtype"]:
        yield dtype
    if config.backend == "torch":
        yield "PyTorch"
        return
    if "model" not in manifest["custom"]:
        yield f"{config.layout} layout"
    yield f"vmap width {config.vmap_width}"


def opening(recorder: RunRecorder) -> str:
    """Of a classification run."""
    config, manifest = recorder.prepared.config, recorder.prepared.manifest
    facts = as_facts(vars(config))
    options = phrase(facts, [name for name in additions(facts) if name != "structure"])
    inputs = f"words of {config.form.length} terms" if config.words else "pairs"
    data = f"training on {config.num_train} of {roughly(config.num_inputs)} {inputs}"
    lines = [
        f"task     {config.spec.title}: {data}, {seed_words(config.seeds)}",
        f"penalty  {', '.join(_penalty_words(config, manifest))}",
        *_found(config, recorder),
        *_fork(config, manifest),
        *([f"options  {options}"] if options else []),
        *(f"custom   {name} {piece}" for name, piece in manifest["custom"].items()),
        f"device   {', '.join(_device_words(config, manifest))}",
        folder_line(recorder, config.init_from.step if config.init_from else 0),
    ]
    return "\n".join(lines)


def evaluation_line(kind: Kind, step: int, row: Arrays) -> str:
    alive = row["diverged"] == 0
    parts = [f"step {step:>6}"]
    if alive.any():
        parts += kind.evaluation_words({name: values[alive] for name, values in row.items()})
    if not alive.all():
        parts.append(f"{(~alive).sum()} diverged")
    return "  ".join(parts)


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
