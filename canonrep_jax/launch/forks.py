"""A fork's first state, and what a fork is refused for.

It has to begin as the same function as its parent run, which is never written to, and go on as its settings say.
"""

import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from canonrep_jax.canonical.seed_task import SeedTask, seed_tasks
from canonrep_jax.canonical.subspace import Subspace
from canonrep_jax.config.condition import Condition
from canonrep_jax.config.method_settings import BEGINNING, GROUP_PENALTIES
from canonrep_jax.config.resolve import parent_of
from canonrep_jax.config.settings import DEFAULTS, RunConfig
from canonrep_jax.errors import CanonrepError, SettingError
from canonrep_jax.folders import manifest
from canonrep_jax.folders.history import Arrays, section
from canonrep_jax.folders.manifest import Manifest, findings_in
from canonrep_jax.folders.migrations import earlier_start, run_id
from canonrep_jax.folders.run_folder import state_at
from canonrep_jax.models.roles import to_arrays, unwrap_keys
from canonrep_jax.tasks.hidden_group import Finding
from canonrep_jax.tasks.listed_words import ListedWords
from canonrep_jax.tasks.spec import elements_of
from canonrep_jax.training.custom_model import inspect_model, load_model
from canonrep_jax.training.job import input_shapes
from canonrep_jax.training.step import StepDefinition, init
from canonrep_jax.training.trainer import FRESH

SIZES = ("d_model", "num_heads", "head_size", "householders", "d_ff", "num_layers")
ARCHITECTURE = ("architecture", "normalization", *SIZES, "tied", "readout_bias", "positions")


class Beginning(NamedTuple):
    state: Arrays  # with a leading axis of the fork's seeds
    why_fresh: str | None  # why the parent's optimizer state is not part of it
    parent: Manifest


def _shapes(arrays: Arrays, skip: int = 0) -> dict[str, tuple[object, ...]]:
    return {name: (x.shape[skip:], x.dtype) for name, x in arrays.items()}


def _is_shaped_as_weights(state: Arrays) -> bool:
    """Say whether all that the optimizer keeps for a weight has its shape, so that no transposing affects it."""
    weights, kept = section("params", state), section("opt_state", state)
    return all(x.shape == w.shape for name, w in weights.items() for key, x in kept.items() if key.endswith(f".{name}"))


def beginning(config: RunConfig, custom: Mapping[str, str], definition: StepDefinition) -> Beginning:
    """Read the state that a fork begins from. `custom` has the names of its own pieces."""
    origin = config.init_from
    try:
        stored = manifest.read(folder := Path(origin.run))
        if run_id(stored) != origin.id:
            raise CanonrepError(f"{folder} holds another run by now")
        _, state = state_at(folder, origin.step)
    except CanonrepError as error:
        raise SettingError("init_from", str(error).removeprefix("step: ")) from None
    first = config.seed - origin.settings["seed"]
    if any(len(x) < first + config.num_seeds for x in state.values()):
        raise SettingError("init_from", f"the seeds that have been added to {folder} have not reached {origin.step}")
    state = {name: x[first : first + config.num_seeds] for name, x in state.items()}
    like = to_arrays(jax.eval_shape(lambda run: unwrap_keys(init(definition, run)), input_shapes(config)))
    if _shapes(section("params", state), skip=1) != _shapes(section("params", like)):
        model = stored["custom"].get("model", "a built-in model")
        raise SettingError("init_from", f"{folder} has another architecture: its weights are those of {model}")

    if section("initial_norms", state).keys() != section("initial_norms", like).keys():  # they are then made anew
        state = {name: x for name, x in state.items() if not name.startswith("initial_norms.")}
    same_shapes = _shapes(section("opt_state", state), skip=1) == _shapes(section("opt_state", like))
    parents_optimizer = stored["custom"].get("optimizer", parent_of(origin).optimizer)
    if "step" not in state:
        why = "it is only a snapshot of the weights"
    elif origin.settings["backend"] != config.backend:
        why = "it has the other backend"
    elif parents_optimizer != custom.get("optimizer", config.optimizer):
        why = "it has another optimizer"
    elif earlier_start(stored) and "optimizer" in custom and not _is_shaped_as_weights(state):
        why = "an earlier version began it, whose optimizer may have taken the matrices the other way round"
    elif config.backend == "jax" and not same_shapes:
        why = "its optimizer keeps other arrays"
    else:
        return Beginning(state, None, stored)
    weights = {name: x for name, x in state.items() if name.startswith("params.")}
    each = partial(np.full, config.num_seeds)
    fresh = weights | {"step": each(np.int32(origin.step)), FRESH: each(True)}
    return Beginning(fresh, why if origin.step else None, stored)


def optimizer_state(beginning: Beginning, joined: Manifest | None) -> str:
    """Say how a fork's optimizer begins. New seeds have to begin as those of the run that they join did."""
    state = "fresh" if beginning.why_fresh else "carried"
    if joined and joined["starts"][0].get("optimizer_state", state) != state:
        problem = f"new seeds would have a {state} optimizer state, unlike the fork's others"
        raise SettingError("num_seeds", f"{problem}; keep their number, or fork all again into another folder")
    return state


def check_settings(config: RunConfig, pieces: Collection[str], path: Path) -> None:
    """Refuse a fork for what its settings alone can tell."""
    origin = config.init_from
    parent = parent_of(origin)
    if path.resolve().is_relative_to(Path(origin.run).resolve()):
        raise SettingError("out", f"a fork never writes to its parent run, {origin.run}; choose a folder outside it")
    if config.steps <= origin.step:
        raise SettingError("steps", f"a fork goes on counting from step {origin.step}, so {config.steps} is too few")
    replaced = (*ARCHITECTURE, "embed_init") if "model" in pieces else ()  # `beginning` compares the weights
    for name in ("n", *ARCHITECTURE):
        was, now = getattr(parent, name), getattr(config, name)
        if was != now and name not in replaced:
            differs = f"it has {was} classes" if name == "n" else f"its --{name} is {was}"
            raise SettingError("init_from", f"{origin.run} has another architecture: {differs}, not {now}")
    if parent.form.is_table != config.form.is_table:
        kinds = "a table's pairs, and the fork words" if config.words else "words, and the fork a table's pairs"
        raise SettingError("init_from", f"{origin.run} has another architecture: it takes {kinds}")
    if (was := parent.form.vocabulary) != (now := config.form.vocabulary):
        raise SettingError("init_from", f"{origin.run} has another architecture: it has {was} tokens, not {now}")
    for name in BEGINNING:
        if getattr(parent, name) != getattr(config, name) and name not in replaced:
            raise SettingError(name, f"has no effect with a fork, which begins from the weights of {origin}")
    if not set(config.seeds) <= set(parent.seeds):
        seeds = f"{parent.seed} to {parent.seeds[-1]}, not {config.seed} to {config.seeds[-1]}"
        raise SettingError("init_from", f"{origin.run} has the seeds {seeds}; see --seed and --num_seeds")


def check_beginning(config: RunConfig, condition: Condition, first: Beginning, findings: Sequence[Finding]) -> None:
    """Check a new fork against its parent. One that searches may have no findings yet."""
    stored = first.parent
    given = dict(condition.request.given)
    _check_function(condition, stored)
    _check_pieces(condition, given, stored)
    _check_control(config, given)
    _check_rate(config, given)
    parent = parent_of(config.init_from)
    of_parent = {each.seed: each for each in seed_tasks(parent, findings_in(stored))}
    for own in seed_tasks(config, findings):
        dataset = own.dataset()
        if not (dataset.measured.held_out.any() and all(dataset.tests[x].words for x in config.test_lengths or ())):
            problem = f"or a run before it has trained on all that seed {own.seed} would hold out"
            raise SettingError("init_from", f"{config.init_from.run} {problem}; choose another split")
        if own.finding or not config.spec.searched:
            _check_structure(of_parent[own.seed], own)
    if first.why_fresh:
        why = f"{config.init_from} has no state for it, as {first.why_fresh}"
        warnings.warn(f"the optimizer starts afresh, with its warm-up: {why}", stacklevel=1)


def _another_function(config: RunConfig, setting: str, why: str) -> SettingError:
    return SettingError(setting, f"the weights of {config.init_from} would compute something else, since {why}")


def _has_the_parents_model(condition: Condition, stored: Manifest) -> bool:
    given = condition.pieces.get("model")
    parent = parent_of(condition.config.init_from)
    if given is None or "model" not in stored["custom"]:
        return given is None and "model" not in stored["custom"]
    fingerprint, _ = inspect_model(load_model(given, parent.n), parent.form, parent.inputs_per_step)
    return manifest.is_same_model(stored, fingerprint)


def _check_function(condition: Condition, stored: Manifest) -> None:
    config = condition.config
    parent = parent_of(config.init_from)
    if config.activation != parent.activation:
        raise _another_function(config, "activation", f"they were trained with {parent.activation}")
    if not _has_the_parents_model(condition, stored):
        raise _another_function(config, "model", f"this is not {stored['custom'].get('model', 'the built-in model')}")
    before, after = _tokens_by_symbol(parent), _tokens_by_symbol(config)
    moved = [symbol for symbol in after if before.get(symbol, after[symbol]) != after[symbol]]
    if moved and (parent.data or config.data):
        raise _another_function(config, "data", f"the symbol {moved[0]!r} would be another token")
    if moved and before.keys() == after.keys():
        setting = "operations" if config.operations else "table" if config.table else "task"
        raise _another_function(config, setting, "the elements are in another order")


def _tokens_by_symbol(config: RunConfig) -> dict[str, int]:
    tokens = {str(element): i for i, element in enumerate(elements_of(config.spec))}
    if isinstance(words := config.words, ListedWords):
        return tokens | words.token_of
    return tokens | (words.operators if words else {})


def _check_pieces(condition: Condition, given: Collection[str], stored: Manifest) -> None:
    """Refuse a built-in piece that would take the place of the parent's own unasked. No folder may import code."""
    config, origin = condition.config, condition.config.init_from
    replacements = {"optimizer": "optimizer", "penalty": "regularizer"} if config.lam else {"optimizer": "optimizer"}
    for piece, setting in replacements.items():
        chosen = setting in given or getattr(config, setting) != DEFAULTS[setting]
        if piece in stored["custom"] and piece not in condition.pieces and not chosen:
            problem = f"{origin.run} was trained with your own, {stored['custom'][piece]}"
            remedy = f"give it again, or name a built-in one, as in --{setting}={DEFAULTS[setting]}"
            raise SettingError(piece, f"{problem}; {remedy}")


def _check_control(config: RunConfig, given: Collection[str]) -> None:
    """Refuse a fork with no λ that keeps another penalty unasked, since it may have been meant as a control."""
    origin = config.init_from
    if config.lam or not parent_of(origin).lam:
        return
    for name in GROUP_PENALTIES[1:]:
        if (kept := getattr(config, name)) and name not in given:
            problem = f"with --lam=0 the fork would still have this penalty of {origin.run}"
            raise SettingError(name, f"{problem}; give --{name}=0 for a control, or --{name}={kept:g} to keep it")


def _check_rate(config: RunConfig, given: Collection[str]) -> None:
    if 0 < config.cosine_steps <= config.init_from.step and "cosine_steps" not in given:
        problem = f"the rate of {config.init_from.run} is zero from step {config.cosine_steps}, so nothing would train"
        raise SettingError("cosine_steps", f"{problem}; give a later step, or 0 for a constant rate")


def _check_structure(of_parent: SeedTask, own: SeedTask) -> None:
    """Refuse a fork whose search renames the operands, or numbers the group otherwise than its parent's."""
    parent, config, seed = of_parent.config, own.config, own.seed
    before, after = of_parent.task, own.task
    if not np.array_equal(np.asarray(before.tokens), np.asarray(after.tokens)):
        why = f"the operands of seed {seed} would be named otherwise; keep the parent's task, structure and delta"
        raise _another_function(config, "structure", why)
    was_pulled = before.structured and (_is_penalized(parent) or parent.embed_init == "canonical")
    is_pulled = after.structured and _is_penalized(config)
    same_task = parent.task == config.task or np.array_equal(before.labels, after.labels)
    renumbered = parent.spec.searched != config.spec.searched and same_task
    if not (renumbered and was_pulled and is_pulled):
        return
    if not np.allclose(_projector(of_parent), _projector(own)):
        problem = f"a search numbers the group in its own way, so seed {seed} would be pulled towards other modes"
        raise SettingError("structure", f"{problem} than in {config.init_from.run}; keep the parent's structure")


def _is_penalized(config: RunConfig) -> bool:
    return any(getattr(config, lam) for lam in config.group_penalties)


def _projector(seed: SeedTask) -> np.ndarray:
    return Subspace(task=seed.task, modes=seed.modes, delta=seed.config.delta).projector
