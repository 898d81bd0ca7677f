"""canonrep dissect RUN [flags]
canonrep dissect --weights=FILE --task=add --p=113 [--train_mask=MASK] [flags]

Show how a model computes its answer: one seed of a run, a saved snapshot in its place, or someone else's checkpoint.
It writes one HTML page with the figures, and their numbers as CSV.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
from tqdm import tqdm

from canonrep_jax import parsing
from canonrep_jax.cli import cache, figure_flags, flags
from canonrep_jax.cli.advice import as_flags
from canonrep_jax.cli.file_steps import by_step, files
from canonrep_jax.cli.grok import allow_local_modules
from canonrep_jax.config.fields import declared_in, read_settings, setting
from canonrep_jax.config.settings import ACTIVATIONS, SETTINGS, like_setting
from canonrep_jax.errors import SettingError, UsageError
from canonrep_jax.folders import outputs
from canonrep_jax.folders.files import as_csv, as_json
from canonrep_jax.results.labels import describe
from canonrep_jax.results.loading import load_run

if TYPE_CHECKING:
    from canonrep_jax.circuits.dissection import Dissection
    from canonrep_jax.results.misreadings import OtherOrder
    from canonrep_jax.results.snapshot import Snapshot

DEFAULT_OUT = Path("runs", "dissection")
IMPLIED = "implied-table.csv"
PAGE = "dissection.html"
OF_A_RUN, OF_WEIGHTS = "For a run folder", "For someone else's weights"
TASK = ("task", "p", "table", "group", "structure")
READING = ("train_mask", "activation", "normalization", "tokens", "config", "check_layout")
run_setting, weights_setting = partial(setting, topic=OF_A_RUN), partial(setting, topic=OF_WEIGHTS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DissectConfig:
    out: Path | None = setting(None, parsing.path, "the folder to write (auto: RUN/dissection, or runs/dissection)")
    json: bool = setting(False, parsing.boolean, "print every number as JSON")
    format: str | None = setting(None, figure_flags.read_format, "also write each figure as png, pdf or svg")
    irreps: Sequence[Any] | None = setting(
        None, parsing.mode_set, "the irreps to look at, such as 14,35,41 or standard,sign (auto: the active ones)"
    )
    step: int | None = setting(None, parsing.integer(0), "the snapshot (auto: the last step)")
    snapshots: bool = setting(True, parsing.boolean, "also follow the model across the earlier snapshots")

    seed: int | None = run_setting(None, parsing.integer(0), "the seed (auto: the first)")
    model: str | None = run_setting(None, str, "the run's own model, if it has one, as module:name")

    weights: Sequence[Path] | None = weights_setting(
        None, files, "a .pt, .safetensors or .npz file; or a comma list or a pattern, with the steps in their names"
    )
    task: str = like_setting("task", OF_WEIGHTS)
    p: int | None = weights_setting(None, SETTINGS["p"].read, "the modulus (auto: the file's own, or else 113)")
    table: Any = like_setting("table", OF_WEIGHTS)
    group: str | None = like_setting("group", OF_WEIGHTS)
    structure: str | None = like_setting("structure", OF_WEIGHTS)
    train_mask: Any = weights_setting(
        None,
        SETTINGS["train_mask"].read,
        "a file with the training pairs: a mask, indices or pairs (auto: the file's own)",
    )
    activation: str | None = weights_setting(
        None, SETTINGS["activation"].read, f"{', '.join(ACTIVATIONS)} (auto: its config's, or relu)"
    )
    normalization: str | None = weights_setting(
        None, SETTINGS["normalization"].read, "layernorm or rmsnorm, if folded away (auto: its config's, or none)"
    )
    tokens: str | None = weights_setting(None, str, "its sequence, such as a,b,113 or a,b+113 (auto: by its positions)")
    config: Path | None = weights_setting(
        None, parsing.path, "a JSON file with TransformerLens's options (auto: the file's own)"
    )
    key: str | None = weights_setting(None, str, "the name of the model, in a file of several")
    check_layout: bool = weights_setting(
        True, parsing.boolean, "refuse a model that seems to be misread, or to answer another task"
    )

    def __post_init__(self) -> None:
        read_settings(self)


class Subject(NamedTuple):
    """What is to be dissected."""

    snapshot: "Snapshot"
    earlier: Sequence[Callable[[], "Snapshot"]]  # each reads one
    curves: pd.DataFrame | None
    title: str
    source: str
    out: Path


def of_run(path: str, config: DissectConfig) -> Subject:
    result = load_run(path)
    seed = result.settings["seed"] if config.seed is None else config.seed
    read = partial(result.snapshot, seed, model=config.model)
    if "model" in result.custom and not config.model:
        raise SettingError("model", f"this run has a model of your own, {result.custom['model']}; name it again")
    last = read(config.step)
    earlier = [partial(read, step) for step in result.snapshot_steps if step < last.step and config.snapshots]
    curves = result.metrics[(result.metrics.seed == seed) & (result.metrics.step <= last.step)]
    source = f"Seed {seed} of {path}, at step {last.step}."
    return Subject(last, earlier, curves, describe([result])[0], source, result.path / "dissection")


def of_saved(path: Path, config: DissectConfig) -> Subject:
    from canonrep_jax.results.snapshot_files import read_snapshot_file

    snapshot = read_snapshot_file(path, config.model)
    for name in ("seed", "step"):
        if getattr(config, name) not in (None, getattr(snapshot, name)):
            raise SettingError(name, f"{path} holds only the {name} {getattr(snapshot, name)}")
    source = f"The snapshot in {path}: seed {snapshot.seed}, at step {snapshot.step}."
    return Subject(snapshot, [], None, snapshot._of.config.spec.title, source, DEFAULT_OUT)


@contextmanager
def about(path: Path) -> Iterator[None]:
    """An error names the file, and any setting as its flag."""
    try:
        yield
    except SettingError as error:
        name, problem = error.args
        file = f"{path}: " if name == "weights" and str(path) not in problem else ""
        words = [as_flags(part, DissectConfig) for part in problem.split(str(path))]
        raise SettingError(name, file + str(path).join(words)) from None


def with_implied_table(error: "OtherOrder", out: Path) -> SettingError:
    """Write the table that a model's answers imply, for the user to check against its authors'."""
    outputs.refuse_inside_another_run(out, None)
    outputs.write("dissect-table", out, {IMPLIED: pd.DataFrame(error.table).to_csv().encode()})
    name, problem = error.args
    return SettingError(
        name, f"{problem}. To check theirs against, the table that the answers imply is in {out / IMPLIED}"
    )


def of_weights(paths: Sequence[Path], config: DissectConfig) -> Subject:
    """Several files, or the history in one. The latest model decides how all are read."""
    from canonrep_jax.results import foreign
    from canonrep_jax.results.checkpoint_files import Checkpoint, read_checkpoint
    from canonrep_jax.results.misreadings import OtherOrder
    from canonrep_jax.results.snapshot import Snapshot

    @lru_cache(maxsize=1)
    def checkpoint_in(path: Path) -> Checkpoint:
        with about(path):
            return read_checkpoint(path, config.key)

    files = by_step(paths, inside=lambda path: checkpoint_in(path).last_step)
    latest = files[max(files)]
    history = checkpoint_in(latest).states
    is_one_history = len(files) == 1 and len(history) > 1
    files = {step or 0: latest for step in history} if is_one_history else files
    options = {name: getattr(config, name) for name in READING}
    given = foreign.Given(task={name: getattr(config, name) for name in TASK}, **options)
    with about(latest):
        try:
            reading = foreign.interpret(checkpoint_in(latest), given)
        except OtherOrder as error:
            raise with_implied_table(error, config.out or DEFAULT_OUT) from None

    def read(step: int) -> Snapshot:
        checkpoint = checkpoint_in(files[step])
        with about(files[step]):
            return Snapshot._of_foreign(
                reading, checkpoint.states[step if is_one_history else checkpoint.last_step], step
            )

    last = max(files) if config.step is None else config.step
    if last not in files:
        raise SettingError(
            "step", f"there is no checkpoint at {last}; the nearest is at {min(files, key=lambda x: abs(x - last))}"
        )
    earlier = [partial(read, step) for step in files if step < last and config.snapshots]
    at_step = f" at step {last}" if last or len(files) > 1 else ""
    notes = [as_flags(note, DissectConfig) for note in reading.notes]
    notes += [f"The split is that in {config.train_mask}."] if config.train_mask else []
    source = " ".join([f"The weights in {files[last]}{at_step}.", *notes])
    return Subject(read(last), earlier, None, reading.config.spec.title, source, DEFAULT_OUT)


def subject_of(folders: Sequence[str], config: DissectConfig) -> Subject:
    from canonrep_jax.results.saving import is_snapshot_file

    if not config.weights:
        path = parsing.path(folders[0])
        return of_saved(path, config) if is_snapshot_file(path) else of_run(folders[0], config)
    if is_snapshot_file(config.weights[0]):
        raise UsageError(f"{config.weights[0]} is a saved snapshot, which knows its task; name it without --weights")
    return of_weights(config.weights, config)


def write(found: "Dissection", subject: Subject, out: Path, format: str | None) -> None:
    from canonrep_jax.plots import page, style

    drawn = dict(page.figures(found))
    tables = found.tables | ({"scores": pd.DataFrame([found.metrics])} if found.metrics else {})
    contents = {f"{name}.csv": as_csv(table) for name, table in tables.items()}
    contents |= {f"{name}.{format}": style.rendered(figure, format) for name, figure in drawn.items() if format}
    contents |= {PAGE: page.page(found, drawn, subject.title, subject.source)}
    outputs.write("dissect", out, contents)
    earlier = [file for file in out.iterdir() if file.name not in contents]
    outputs.remove("dissect", earlier)  # an earlier model's would look like this one's


def numbers(found: "Dissection", subject: Subject) -> dict[str, Any]:
    head = {"seed": subject.snapshot.seed, "step": subject.snapshot.step, "source": subject.source}
    head |= {"state": found.state, "summary": found.summary}
    tables = {name: x.astype(object).where(x.notna(), None).to_dict("records") for name, x in found.tables.items()}
    maps = {} if found.attention is None else {"attention": found.attention.astype(float).round(4).tolist()}
    irreps = {"active_irreps": found.active_irreps, "key_irreps": found.key_irreps}
    return head | irreps | {"metrics": found.metrics} | tables | maps


def refuse_the_other_kind(given: Mapping[str, Any], folders: Sequence[str]) -> None:
    if ("weights" in given) == bool(folders) or folders[1:] or not all(map(str.strip, folders)):
        raise UsageError("name one run folder, or give --weights; quote a name that has spaces")
    for name, declared in declared_in(DissectConfig).items():
        if name in given and declared.topic == (OF_WEIGHTS if folders else OF_A_RUN):
            raise SettingError(name, f"has no effect with {'a run folder' if folders else '--weights'}")


OPTIONS = [*flags.options_of(DissectConfig), cache.OPTION]


def main(args: Sequence[str]) -> int:
    given, folders = flags.parse(args, OPTIONS, positional=True)
    if "weights" in given and all(Path(name).is_file() for name in folders):  # the shell has expanded a pattern
        given["weights"], folders = [given["weights"], *folders], []
    cached = cache.wanted(given)
    refuse_the_other_kind(given, folders)
    config = DissectConfig(**given)
    cache.start_jax(cached)
    from canonrep_jax.circuits.dissection import dissect  # and so JAX, which a bad flag need not wait for

    allow_local_modules(given)
    subject = subject_of(folders, config)
    subject.snapshot._of.config.form.require_table("task", "a dissection")
    subject.snapshot._of.require_group("structure", "a dissection")
    out = config.out or subject.out
    outputs.refuse_inside_another_run(out, parsing.path(folders[0]) if folders else None)
    earlier = (read() for read in tqdm(subject.earlier, unit="snapshot", leave=False, disable=None))
    found = dissect(subject.snapshot, earlier, subject.curves, config.irreps)
    write(found, subject, out, config.format)
    if config.json:
        print(as_json(numbers(found, subject)).decode(), end="")
    else:
        print(
            f"{subject.source}\n{found.summary}\n\nOpen {out / PAGE}"
            + "; the numbers lie beside it" * bool(found.tables)
        )
    return 0
