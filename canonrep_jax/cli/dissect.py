"""canonrep dissect RUN [flags]
canonrep dissect --weights=FILE --task=add --p=113 [--train_mask=MASK] [flags]

Show how a model computes its answer: one seed of a run, a saved snapshot in its place, or someone else's checkpoint.
It writes one HTML page with the figures, and their numbers as CSV.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
from tqdm import tqdm

from canonrep_jax import parsing, plots
from canonrep_jax.cli import flags, grok, report
from canonrep_jax.cli.flags import Flags, flag
from canonrep_jax.config.settings import ACTIVATIONS, SETTINGS
from canonrep_jax.errors import SettingError, UsageError
from canonrep_jax.folders import outputs
from canonrep_jax.folders.files import as_csv, as_json
from canonrep_jax.plots.painter import Paint, painter
from canonrep_jax.results import file_series
from canonrep_jax.results.labels import describe
from canonrep_jax.results.loading import load_run

if TYPE_CHECKING:
    from canonrep_jax.circuits.dissection import Dissection
    from canonrep_jax.results.snapshot import Snapshot

DEFAULT_OUT = Path("runs", "dissection")
IMPLIED = "implied-table.csv"
PAGE = "dissection.html"

OF_A_RUN = {
    "seed": flag(None, parsing.integer(0), "the seed (auto: the first)"),
    "model": flag(None, str, "the run's own model, if it has one, as module:name"),
}
TASK = {name: SETTINGS[name] for name in ("task", "p", "table", "group", "structure")}
TASK["p"] = flag(None, SETTINGS["p"].read, "the modulus (auto: the file's own, or else 113)")
READING = {
    "train_mask": flag(
        None,
        SETTINGS["train_mask"].read,
        "a file with the training pairs: a mask, indices or pairs (auto: the file's own)",
    ),
    "activation": flag(None, SETTINGS["activation"].read, f"{', '.join(ACTIVATIONS)} (auto: its config's, or relu)"),
    "normalization": flag(
        None, SETTINGS["normalization"].read, "layernorm or rmsnorm, if folded away (auto: its config's, or none)"
    ),
    "tokens": flag(None, str, "its sequence, such as a,b,113 or a,b+113 (auto: by its positions)"),
    "config": flag(None, parsing.path, "a JSON file with TransformerLens's options (auto: the file's own)"),
    "check_layout": flag(True, parsing.boolean, "refuse a model that seems to be misread, or to answer another task"),
}
WEIGHTS = "a .pt, .safetensors or .npz file; or a comma list or a pattern, with the steps in their names"
OF_WEIGHTS = {"weights": flag(None, file_series.files, WEIGHTS)} | TASK | READING
OF_WEIGHTS["key"] = flag(None, str, "the name of the model, in a file of several")
OPTIONS = {
    "out": flag(None, parsing.path, "the folder to write (auto: RUN/dissection, or runs/dissection)"),
    "json": flag(False, parsing.boolean, "print every number as JSON"),
    "format": flag(None, plots.read_format, "also write each figure as png, pdf or svg"),
    **report.WIDTH,
    "irreps": flag(
        None, parsing.mode_set, "the irreps to look at, such as 14,35,41 or standard,sign (auto: the active ones)"
    ),
    "step": flag(None, parsing.integer(0), "the snapshot (auto: the last step)"),
    "snapshots": flag(True, parsing.boolean, "also follow the model across the earlier snapshots"),
    **flags.under("For a run folder", OF_A_RUN),
    **flags.under("For someone else's weights", OF_WEIGHTS),
    **grok.CACHE,
}


class Subject(NamedTuple):
    """The model to dissect."""

    snapshot: "Snapshot"
    title: str
    source: str  # a sentence or two on where it is from
    earlier: Sequence[Callable[[], "Snapshot"]] = ()  # each reads one snapshot
    curves: pd.DataFrame | None = None
    out: Path = DEFAULT_OUT


def _of_run(path: str, config: Flags) -> Subject:
    result = load_run(path)
    if "model" in result.custom and not config.model:
        raise SettingError("model", f"this run has a model of your own, {result.custom['model']}; name it again")
    seed = result.settings["seed"] if config.seed is None else config.seed
    read = partial(result.snapshot, seed, model=config.model)
    last = read(config.step)
    earlier = [partial(read, step) for step in result.snapshot_steps if step < last.step]
    curves = result.metrics[(result.metrics.seed == seed) & (result.metrics.step <= last.step)]
    source = f"Seed {seed} of {path}, at step {last.step}."
    return Subject(last, describe([result])[0], source, earlier, curves, result.path / "dissection")


def _of_saved(path: Path, config: Flags) -> Subject:
    from canonrep_jax.results.snapshot import Snapshot

    snapshot = Snapshot._from_file(path, config.model)
    for name in ("seed", "step"):
        if getattr(config, name) not in (None, getattr(snapshot, name)):
            raise SettingError(name, f"{path} holds only the {name} {getattr(snapshot, name)}")
    source = f"The snapshot in {path}: seed {snapshot.seed}, at step {snapshot.step}."
    return Subject(snapshot, snapshot._of.config.spec.title, source)


def _of_weights(config: Flags) -> Subject:
    from canonrep_jax.results import foreign, misreadings

    task = {name: getattr(config, name) for name in TASK}
    given = foreign.Given(task=task, **{name: getattr(config, name) for name in READING})
    try:
        files, read, notes = file_series.read_checkpoints(config.weights, given, config.key)
    except misreadings.OtherOrder as error:
        out = config.out or DEFAULT_OUT
        outputs.refuse_inside_another_run(out, None)
        outputs.write("dissect-table", out, {IMPLIED: pd.DataFrame(error.table).to_csv().encode()})
        name, problem = error.args
        where = f"To check theirs against, the table that the answers imply is in {out / IMPLIED}"
        raise SettingError(name, f"{problem}. {where}") from None
    step = max(files) if config.step is None else config.step
    if step not in files:
        nearest = min(files, key=lambda other: abs(other - step))
        raise SettingError("step", f"there is no checkpoint at {step}; the nearest is at {nearest}")
    at_step = f" at step {step}" if step or len(files) > 1 else ""
    source = [f"The weights in {files[step]}{at_step}.", *(flags.as_flags(note, OPTIONS) for note in notes)]
    if config.train_mask:
        source.append(f"The split is that in {config.train_mask}.")
    snapshot = read(step)
    earlier = [partial(read, other) for other in files if other < step]
    return Subject(snapshot, snapshot._of.config.spec.title, " ".join(source), earlier)


def _write(found: "Dissection", subject: Subject, out: Path, config: Flags, paint: Paint) -> None:
    from canonrep_jax.plots import page

    figures = page.figures(found)
    files = {f"{name}.csv": as_csv(table) for name, table in found.tables.items()}
    if found.metrics:
        files["scores.csv"] = as_csv(pd.DataFrame([found.metrics]))
    if format := config.format:
        looks = {"format": format, "dpi": 120, "width": config.width}
        files |= paint({f"{name}.{format}": each._replace(**looks) for name, each in figures.items()})
    files[PAGE] = page.page(found, paint(figures), subject.title, subject.source)
    outputs.write("dissect", out, files)
    earlier = [file for file in out.iterdir() if file.name not in files]
    outputs.remove("dissect", earlier)  # an earlier model's would look like this one's


def _as_json(found: "Dissection", subject: Subject) -> str:
    numbers = {"seed": subject.snapshot.seed, "step": subject.snapshot.step, "source": subject.source}
    numbers |= {name: getattr(found, name) for name in ("state", "summary", "active_irreps", "key_irreps", "metrics")}
    for name, table in found.tables.items():
        numbers[name] = table.astype(object).where(table.notna(), None).to_dict("records")
    if found.attention is not None:
        numbers["attention"] = found.attention.astype(float).round(4).tolist()
    return as_json(numbers).decode().rstrip()


def _dissect(folder: str | None, config: Flags, paint: Paint) -> str:
    """Dissect the model in that folder or file, or else in --weights. Write the page, and return what to print."""
    from canonrep_jax.circuits.dissection import dissect  # and so JAX, which a bad flag need not wait for
    from canonrep_jax.results.snapshot_files import is_snapshot_file

    grok.allow_local_modules(["model"] if config.model else [])
    path = parsing.path(folder or config.weights[0])
    if folder:
        subject = _of_saved(path, config) if is_snapshot_file(path) else _of_run(folder, config)
    elif is_snapshot_file(path):
        raise UsageError(f"{path} is a saved snapshot, which knows its task; name it without --weights")
    else:
        subject = _of_weights(config)
    if not subject.snapshot._words:
        subject.snapshot._of.require_group("structure", "a dissection of a table")
    out = config.out or subject.out
    outputs.refuse_inside_another_run(out, path if folder else None)
    earlier = tqdm(subject.earlier if config.snapshots else (), unit="snapshot", leave=False, disable=None)
    found = dissect(subject.snapshot, (read() for read in earlier), subject.curves, config.irreps)
    _write(found, subject, out, config, paint)
    if config.json:
        return _as_json(found, subject)
    beside = "; the numbers lie beside it" if found.tables else ""
    return f"{subject.source}\n{found.summary}\n\nOpen {out / PAGE}{beside}"


def main(args: Sequence[str]) -> int:
    given, folders = flags.parse(args, OPTIONS, positional=True)
    if "weights" in given and all(Path(name).is_file() for name in folders):  # the shell has expanded a pattern
        given["weights"] = [given["weights"], *folders]
        folders = []
    if ("weights" in given) == bool(folders) or len(folders) > 1 or not all(map(str.strip, folders)):
        raise UsageError("name one run folder, or give --weights; quote a name that has spaces")
    for name in OF_WEIGHTS if folders else OF_A_RUN:
        if name in given:
            raise SettingError(name, f"has no effect with {'a run folder' if folders else '--weights'}")
    config = flags.take(given, OPTIONS)
    if config.width and not config.format:
        raise SettingError("width", "has no effect on the page; give a --format for the figures' own files")
    grok.start_jax(config.compilation_cache)
    try:
        with painter() as paint:
            print(_dissect(folders[0] if folders else None, config, paint))
    except SettingError as error:
        name, problem = error.args
        raise SettingError(name, problem if folders else flags.as_flags(problem, OPTIONS, config.weights)) from None
    return 0
