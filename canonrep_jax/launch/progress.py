"""What a training job prints: what it is about to do, and how it is going."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

from tqdm import tqdm

from canonrep_jax.canonical.seed_task import num_no_longer_held_out
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.folders.history import Arrays
from canonrep_jax.folders.manifest import Manifest
from canonrep_jax.launch.recorder import Recorder, Run
from canonrep_jax.results.labels import mode_list, phrase
from canonrep_jax.results.run_settings import additions, as_facts, kind_of
from canonrep_jax.tasks.spec import elements_of, task_of
from canonrep_jax.tasks.words import Words, roughly


@contextmanager
def searching(verbose: bool) -> Iterator[Callable[[float], None]]:
    """Yield a function that reports a search's progress. On a terminal it shows a bar, from its first call on."""
    with ExitStack() as shown:
        looks = {"desc": "searching", "bar_format": "{l_bar}{bar}| {elapsed}", "leave": False, "miniters": 0}
        bar = cache(lambda: shown.enter_context(tqdm(total=1, **looks, disable=None if verbose else True)))
        yield lambda done: bar().update(max(done - bar().n, 0))


def _found(run: Run) -> Iterator[str]:
    for i, finding in enumerate(run.findings):
        words = finding.words
        if not run.facts["found_group"][i]:
            words += ", but not on all classes; so no penalty" if finding.structure else "; so no penalty"
        elif run.facts["renamed"][i]:
            words += "; its operands are renamed"
        yield f"found    seed {run.config.seeds[i]}: {words}"


def _fork(config: RunConfig, manifest: Manifest) -> Iterator[str]:
    if not config.init_from:
        return
    optimizer = {"carried": ", with its optimizer's state", "fresh": ", with a fresh optimizer"}
    yield f"fork     of {config.init_from}{optimizer.get(manifest['starts'][0].get('optimizer_state'), '')}"
    if count := num_no_longer_held_out(config, config.seed):
        yield f"         seed {config.seed} leaves out {count} pairs, which were trained on before the fork"


def _penalty_words(config: RunConfig, manifest: Manifest) -> Iterator[str]:
    yield f"lam {config.lam:g}" if config.regularizer == "logits" else f"lam {config.lam:g} ({config.regularizer})"
    if "optimizer" not in manifest["custom"]:
        yield f"weight decay {config.weight_decay:g}"
    if config.regularizer == "pull" and not any(getattr(config, lam) for lam in config.group_penalties):
        return
    if config.spec.searched:
        yield "modes of the group that each seed has found"
    elif config.modes:
        yield f"modes {mode_list(task_of(config.spec).irreps, config.modes)}"
    else:
        yield "no group, so no modes"


def _device_words(config: RunConfig, manifest: Manifest) -> Iterator[str]:
    yield manifest["starts"][-1]["device"]
    if dtype := manifest["settings"]["dtype"]:
        yield dtype
    if config.backend == "torch":
        yield "PyTorch"
        return
    if "model" not in manifest["custom"]:
        yield f"{config.layout} layout"
    yield f"vmap width {config.vmap_width}"


def _span(lengths: Sequence[int]) -> str:
    return f"{lengths[0]} to {lengths[-1]}" if len(lengths) > 1 else str(lengths[0])


def _classification(run: Run, seeds: str) -> Iterator[str]:
    config, manifest = run.config, run.manifest
    inputs = f"words of {_span(config.words.lengths)} terms" if config.words else "pairs"
    data = f"training on {config.num_train} of {roughly(config.num_inputs)} {inputs}"
    yield f"task     {config.spec.title}: {data}, {seeds}"
    if isinstance(words := config.words, Words) and words.only:
        yield f"terms    {', '.join(map(str, elements_of(config.spec)[words.terms]))}"
    yield f"penalty  {', '.join(_penalty_words(config, manifest))}"
    yield from _found(run)
    yield from _fork(config, manifest)
    facts = as_facts(vars(config))
    if options := phrase(facts, [name for name in additions(facts) if name != "structure"]):
        yield f"options  {options}"
    for name, piece in manifest["custom"].items():
        yield f"custom   {name} {piece}"
    yield f"device   {', '.join(_device_words(config, manifest))}"


def _boolean(run: Run, seeds: str) -> Iterator[str]:
    config = run.config
    model = run.manifest["custom"].get("model", config.model)
    yield f"task     {config.f} on {config.d} variables, {seeds}"
    yield f"model    {model}, by {config.optimizer} at a rate of {config.lr:g}"
    yield f"device   {run.group.description}"


def opening(recorder: Recorder) -> str:
    """Describe the run that is about to train."""
    run, step = recorder.run, recorder.history.step
    first, *others = run.config.seeds
    seeds = f"seeds {first} to {others[-1]}" if others else f"seed {first}"
    lines = _classification(run, seeds) if isinstance(run.config, RunConfig) else _boolean(run, seeds)
    origin = getattr(run.config, "init_from", None)
    resuming = f", resuming from step {step}" if step > (origin.step if origin else 0) else ""
    if recorder.earlier:
        resuming += f", where the seeds from {recorder.seeds[0]} on catch up to step {recorder.earlier.history.step}"
    return "\n".join([*lines, f"folder   {run.path}{resuming}"])


def evaluation_line(run: Run, step: int, row: Arrays) -> str:
    kind = kind_of(run.manifest["settings"])
    alive = row["diverged"] == 0
    parts = [f"step {step:>6}"]
    if alive.any():
        parts += kind.evaluation_words({name: values[alive] for name, values in row.items()})
    if not alive.all():
        parts.append(f"{(~alive).sum()} diverged")
    return "  ".join(parts)


class Progress:
    """Prints lines, and on a terminal shows a bar below them. Unless it is `verbose`, it does neither."""

    def __init__(self, verbose: bool, unit: str, total: int, done: int = 0) -> None:
        self.verbose = verbose
        self.printed_at = time.monotonic()
        self.bar = tqdm(
            total=total, initial=done, unit=unit, miniters=0, leave=False, disable=None if verbose else True
        )

    def say(self, text: str) -> None:
        self.printed_at = time.monotonic()
        if self.verbose:
            with self.bar.external_write_mode():
                print(text, flush=True)

    def show(self, activity: str, more: int = 0) -> None:
        self.bar.set_description(activity, refresh=False)
        self.bar.update(more)
