"""All the analyses of one model together, as the dissect command reports them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Float

from canonrep_jax.circuits import fourier, states
from canonrep_jax.circuits.probe import Chosen, Probe, attention
from canonrep_jax.circuits.removal import ablate
from canonrep_jax.errors import SettingError
from canonrep_jax.models.recurrent import Orthogonal
from canonrep_jax.results.labels import BLOB, mode_list
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.results.summary import halfway
from canonrep_jax.tasks.task import Task

DIVERGED = "The model has diverged: its logits are not finite, so there is nothing to look at."
NEARLY_ALL = 0.75  # with more than this share of the irreps active, being active singles none out


@dataclass(frozen=True, eq=False, kw_only=True)
class Dissection:
    task: Task
    state: str  # diverged, untrained, memorized, learning or generalized; with no split, solved or unsolved
    summary: str  # the same in a sentence or two
    active_irreps: tuple[int, ...] = ()
    chosen: tuple[int, ...] = ()  # the irreps that the user asked to look at
    metrics: dict[str, float] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # by the function that makes each; none is empty
    attention: Float[np.ndarray, "layer head 2 n n"] | None = None
    curves: pd.DataFrame | None = None  # at every evaluation, where the tables have only the snapshots

    @property
    def key_irreps(self) -> tuple[int, ...]:
        return self.chosen or self.active_irreps


def attention_table(maps: Float[np.ndarray, "layer head 2 n n"], task: Task) -> pd.DataFrame:
    """Tabulate the attention, with a row per layer, head, operand and a, and a column per b."""
    levels = [range(maps.shape[0]), range(maps.shape[1]), ["a", "b"], task.elements]
    index = pd.MultiIndex.from_product(levels, names=["layer", "head", "to", "a"])
    values = maps.reshape(-1, task.n).astype(float).round(4)
    return pd.DataFrame(values, index, [f"b={b}" for b in task.elements]).reset_index()


def _nearly_all_active(probe: Probe) -> bool:
    active = probe.analysis.spectrum.active
    return len(active) > 1 and bool(active.mean() > NEARLY_ALL)


def _about_the_irreps(probe: Probe) -> str:
    active = probe.analysis.active_irreps
    if _nearly_all_active(probe):
        count = f"{len(active)} of {len(probe.analysis.spectrum)}"
        words = f"No few irreps stand out as its circuit: {count} count as active."
    elif active:
        words = f"Its active irreps are {mode_list(probe.irreps, active)}."
    else:
        words = "It has no active irreps."
    if probe.chosen:
        words += f" The irreps chosen for this dissection are {mode_list(probe.irreps, probe.chosen)}."
    return words


def _circles(probe: Probe) -> tuple[pd.DataFrame, str]:
    """Return the circles that show something or were asked for, and a sentence on the rest."""
    table = fourier.circles(probe)
    if probe.chosen or table.empty:
        return table, ""
    remedy = "To look at some irreps all the same, name them with --irreps."
    if _nearly_all_active(probe):
        return table[:0], f" No circles are drawn. {remedy}"
    is_blob = table.share < BLOB
    if not is_blob.any():
        return table, ""
    blobs = mode_list(probe.irreps, sorted(set(table["mode"][is_blob])))
    return table[~is_blob], f" For {blobs}, the embeddings form only a blob, which is not drawn. {remedy}"


def _standing(probe: Probe) -> tuple[str, str]:
    """Say how far the model has come, in a word and in a sentence."""
    metrics, goal = probe.analysis.metrics, probe._of.config.grok_acc
    irreps = _about_the_irreps(probe)
    if not probe._knows_split:
        state = "solved" if metrics["population_acc"] >= goal else "unsolved"
        caveat = "With no training mask every figure is over all pairs, so any of this may be only memorized."
        return state, f"The model answers {metrics['population_acc']:.1%} of all pairs. {irreps} {caveat}"
    accuracy = f"{metrics['train_acc']:.1%} of its training pairs and {metrics['val_acc']:.1%} of the held-out pairs"
    if metrics["val_acc"] >= goal:
        state, words = "generalized", "has generalized"
    elif probe.analysis.active_irreps or metrics["val_acc"] >= halfway(probe.task.n):
        state, words = "learning", "has not fully generalized"
    elif metrics["train_acc"] >= 0.5:
        state, words = "memorized", "has only memorized, so there is no circuit to see"
    elif probe._doubtful:
        return "unsolved", f"As the model is read, it answers {accuracy}. {irreps}"
    else:
        state, words = "untrained", "is untrained or has learned nothing yet, so there is no circuit to see"
    return state, f"The model {words}: it answers {accuracy}. {irreps}"


def _what_was_given(snapshot: Snapshot, spectra: pd.DataFrame) -> str:
    """Say how the run was steered towards its subspace, and compare the last `spectra` with any of step 0."""
    seed, config = snapshot._of, snapshot._of.config
    ways = ["its embeddings started inside them"] if config.embed_init == "canonical" else []
    if any(getattr(config, lam) for lam in config.group_penalties) and config.regularizer != "scrambled":
        ways.append("its penalty favours them")
    if not (ways and seed.modes):
        return ""
    modes = mode_list(seed.task.irreps, seed.modes)
    words = f" The irreps {modes} were given to it, and not found by training: {', and '.join(ways)}."
    by_step = spectra[spectra["mode"].isin(seed.modes)].groupby("step")[["embedding", "amplitude"]].sum(min_count=1)
    if len(by_step) < 2 or by_step.index[0]:
        return words
    first, last = by_step.iloc[0], by_step.iloc[-1]
    if np.isfinite(first.embedding):
        words += f" They held {first.embedding:.0%} of the embeddings at step 0, and hold {last.embedding:.0%} now."
    return f"{words} Their total amplitude in the logits was {first.amplitude:z.1f}, and is now {last.amplitude:.1f}."


def _joined(curves: pd.DataFrame | None, progress: pd.DataFrame, chosen: bool) -> pd.DataFrame:
    """Fill the gaps in the run's own curves from its snapshots.

    A run has measured its active irreps, so of chosen ones only the snapshots can tell.
    """
    as_a_run_names_them = {name: f"learned_{name}" for name in fourier.OF_KEY_IRREPS}
    if chosen and curves is not None:
        curves = curves.drop(columns=list(as_a_run_names_them.values()), errors="ignore")
    both = pd.concat([curves, progress.rename(columns=as_a_run_names_them)])
    return both.groupby("step", as_index=False).first()


def _head_line(head: pd.Series) -> str:
    words = f"Head {head['head']} is at a distance of {head.distance:.2g} from a homomorphism"
    if not head.tracked:
        return f"{words}, and tracks nothing."
    listed = ", ".join((head.irreps or head.sizes).split())
    held = f"the irreps {listed}" if head.irreps else f"irreps of the sizes {listed}"
    within = f"In {head.tracked} of its dimensions the distance is {head.tracked_distance:.2g}"
    return f"{words}. {within}, and they hold {held}."


def _of_words(snapshot: Snapshot, earlier: Sequence[Snapshot]) -> Dissection:
    task, logits = snapshot._of.task, snapshot.logits()
    if not np.isfinite(logits).all():
        return Dissection(task=task, state="diverged", summary=DIVERGED)
    is_right = (logits.argmax(axis=-1) == snapshot.labels).reshape(len(logits), -1)[:, -1]
    train, val = (float(is_right[part].mean()) for part in (snapshot.train_mask, snapshot.held_out))
    tables = {"positions": states.positions(snapshot)}
    lines = [f"The model answers {train:.1%} of its training words and {val:.1%} of the held-out words."]
    active: tuple[int, ...] = ()
    if task.structured:
        spectra = tables["spectra"] = states.word_spectra(snapshot)
        active = tuple(spectra["mode"][spectra.active].tolist())
        lines.append(
            f"Its active irreps are {mode_list(task.irreps, active)}." if active else "It has no active irreps."
        )
        at_first = [states.word_spectra(each).assign(step=0) for each in earlier[:1] if each.step == 0]
        lines[-1] += _what_was_given(snapshot, pd.concat([*at_first, spectra.assign(step=snapshot.step)]))
    if isinstance(snapshot._model, Orthogonal):
        tables["heads"] = states.heads(snapshot)
        lines += [_head_line(head) for _, head in tables["heads"].iterrows()]
        by_step = [states.heads(each).assign(step=each.step) for each in earlier]
        tables["heads_by_step"] = pd.concat([*by_step, tables["heads"].assign(step=snapshot.step)], ignore_index=True)
    state = "generalized" if val >= snapshot._of.config.grok_acc else "learning" if active else "unsolved"
    metrics = {"train_acc": train, "val_acc": val}
    summary = "\n".join(lines)
    return Dissection(task=task, state=state, summary=summary, active_irreps=active, metrics=metrics, tables=tables)


def dissect(
    snapshot: Snapshot, earlier: Iterable[Snapshot] = (), curves: pd.DataFrame | None = None, irreps: Chosen = None
) -> Dissection:
    """Run every analysis. `curves` are the seed's metrics, which place the phases more finely."""
    if snapshot._words:
        if irreps is not None:
            raise SettingError("irreps", "has no effect with a model of words")
        return _of_words(snapshot, list(earlier))
    is_own_run = snapshot._of.config.eval_every is not None  # someone else's weights have no automatic values
    probe = Probe.of(snapshot, irreps)
    if probe.diverged:
        return Dissection(task=probe.task, state="diverged", summary=DIVERGED)
    rows, spectra = [], []
    for each in map(Probe.of, earlier):  # one at a time, to bound the memory
        rows.append(fourier.progress_row(each, probe.key_irreps))
        if not each.diverged:
            spectra.append(fourier.spectra(each).assign(step=each.step))
    circles, not_drawn = _circles(probe)
    tables = {"spectra": fourier.spectra(probe), "circles": circles, "neurons": fourier.neurons(probe)}
    maps = attention(probe)
    tables |= {"attention": attention_table(maps, probe.task), "ablations": ablate(probe, tables["neurons"])}
    if rows:
        tables["spectra_by_step"] = pd.concat([*spectra, tables["spectra"].assign(step=probe.step)], ignore_index=True)
        tables["progress"] = pd.DataFrame([*rows, fourier.progress_row(probe, probe.key_irreps)])
        curves = _joined(curves, tables["progress"], bool(probe.chosen))
        if probe._knows_split:
            tables["phases"] = fourier.phases(curves, probe.task.n, probe._of.config.grok_acc)
    state, summary = _standing(probe)
    if is_own_run:
        summary += _what_was_given(probe, tables.get("spectra_by_step", tables["spectra"].assign(step=probe.step)))
    return Dissection(
        task=probe.task,
        state=state,
        summary=summary + not_drawn,
        active_irreps=probe.analysis.active_irreps,
        chosen=probe.chosen,
        metrics=probe.analysis._reported,
        tables={name: table for name, table in tables.items() if len(table)},
        attention=maps if maps.size else None,
        curves=curves,
    )
