"""What a fork is refused for. It has to begin as the same function as its trunk, and go on as its settings say."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from canonrep_jax.errors import SettingError
from canonrep_jax.measure.subspace import Subspace
from canonrep_jax.models.custom import inspect_model, load_model
from canonrep_jax.results.searches import findings_in
from canonrep_jax.runs import manifest
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.settings.condition import Condition
from canonrep_jax.settings.config import DEFAULTS, Config
from canonrep_jax.settings.method_settings import BEGINNING
from canonrep_jax.settings.seed_task import SeedTask, seed_tasks
from canonrep_jax.settings.situations import PENALTIES
from canonrep_jax.settings.splits import trunk_at
from canonrep_jax.tasks.hidden_group import Finding
from canonrep_jax.tasks.listed_words import ListedWords
from canonrep_jax.tasks.spec import elements_of

SIZES = ("d_model", "num_heads", "d_ff", "num_layers")
ARCHITECTURE = ("architecture", "normalization", *SIZES, "tied", "readout_bias", "positions")


def check_settings(config: Config, path: Path) -> None:
    """What the settings alone can tell."""
    origin = config.init_from
    trunk = trunk_at(origin)
    if path.resolve().is_relative_to(Path(origin.run).resolve()):
        raise SettingError("out", f"a fork never writes to its trunk, {origin.run}; choose a folder outside it")
    if config.steps <= origin.step:
        raise SettingError("steps", f"a fork goes on counting from step {origin.step}, so {config.steps} is too few")
    for name in ("n", *ARCHITECTURE):
        if (was := getattr(trunk, name)) != (now := getattr(config, name)):
            differs = f"it has {was} classes" if name == "n" else f"its --{name} is {was}"
            raise SettingError("init_from", f"{origin.run} has another architecture: {differs}, not {now}")
    if trunk.form.is_table != config.form.is_table:
        kinds = "a table's pairs, and the fork words" if config.words else "words, and the fork a table's pairs"
        raise SettingError("init_from", f"{origin.run} has another architecture: it takes {kinds}")
    if (was := trunk.form.vocabulary) != (now := config.form.vocabulary):
        raise SettingError("init_from", f"{origin.run} has another architecture: it has {was} tokens, not {now}")
    for name in BEGINNING:
        if getattr(trunk, name) != getattr(config, name):
            raise SettingError(name, f"has no effect with a fork, which begins from the weights of {origin}")
    if not set(config.seeds) <= set(trunk.seeds):
        seeds = f"{trunk.seed} to {trunk.seeds[-1]}, not {config.seed} to {config.seeds[-1]}"
        raise SettingError("init_from", f"{origin.run} has the seeds {seeds}; see --seed and --num_seeds")


def check_beginning(condition: Condition, stored: Manifest, findings: Sequence[Finding]) -> None:
    """Of a fork that has not begun, against what its trunk has `stored`. One that searches may have no findings yet."""
    config = condition.config
    _check_function(condition, stored)
    _check_pieces(condition, stored)
    _check_control(config)
    _check_rate(config)
    trunk = trunk_at(config.init_from)
    of_trunk = {each.seed: each for each in seed_tasks(trunk, findings_in(stored))}
    for own in seed_tasks(config, findings):
        dataset = own.dataset()
        if not all(each.held_out.any() for each in (dataset.measured, *dataset.longer.values())):
            problem = f"or a run before it has trained on all that seed {own.seed} would hold out"
            raise SettingError("init_from", f"{config.init_from.run} {problem}; choose another split")
        if own.finding or not config.spec.searched:
            _check_structure(of_trunk[own.seed], own)


def _another_function(config: Config, setting: str, why: str) -> SettingError:
    return SettingError(setting, f"the weights of {config.init_from} would compute something else, since {why}")


def _has_the_trunks_model(condition: Condition, stored: Manifest) -> bool:
    given, trunk = condition.pieces.get("model"), trunk_at(condition.config.init_from)
    if given is None or "model" not in stored["custom"]:
        return given is None and "model" not in stored["custom"]
    fingerprint, _ = inspect_model(load_model(given, trunk.n), trunk.form, trunk.inputs_per_step)
    return not manifest.changed_piece(stored, {"model": fingerprint})


def _check_function(condition: Condition, stored: Manifest) -> None:
    config = condition.config
    trunk = trunk_at(config.init_from)
    if config.activation != trunk.activation:
        raise _another_function(config, "activation", f"they were trained with {trunk.activation}")
    if not _has_the_trunks_model(condition, stored):
        raise _another_function(config, "model", f"this is not {stored['custom'].get('model', 'the built-in model')}")
    before, after = _tokens_by_symbol(trunk), _tokens_by_symbol(config)
    moved = [symbol for symbol in after if before.get(symbol, after[symbol]) != after[symbol]]
    if moved and (trunk.data or config.data):
        raise _another_function(config, "data", f"the symbol {moved[0]!r} would be another token")
    if moved and before.keys() == after.keys():
        raise _another_function(config, "table" if config.table else "task", "the elements are in another order")


def _tokens_by_symbol(config: Config) -> dict[str, int]:
    tokens = {str(element): i for i, element in enumerate(elements_of(config.spec))}
    if isinstance(words := config.words, ListedWords):
        tokens |= zip(words.data.rows.symbols.tolist(), words.tokens.tolist(), strict=True)
    return tokens


def _check_pieces(condition: Condition, stored: Manifest) -> None:
    """No folder's word is enough to import code. A built-in piece must not take the trunk's place unasked."""
    config, origin = condition.config, condition.config.init_from
    replacements = {"optimizer": "optimizer", "penalty": "regularizer"} if config.lam else {"optimizer": "optimizer"}
    for piece, setting in replacements.items():
        chosen = setting in origin.named or getattr(config, setting) != DEFAULTS[setting]
        if piece in stored["custom"] and piece not in condition.pieces and not chosen:
            problem = f"{origin.run} was trained with your own, {stored['custom'][piece]}"
            remedy = f"give it again, or name a built-in one, as in --{setting}={DEFAULTS[setting]}"
            raise SettingError(piece, f"{problem}; {remedy}")


def _check_control(config: Config) -> None:
    """Taking λ away may mean all penalties, or only that on the logits."""
    origin = config.init_from
    if config.lam or not trunk_at(origin).lam:
        return
    for name in PENALTIES[1:]:
        if (kept := getattr(config, name)) and name not in origin.named:
            problem = f"with --lam=0 the fork would still have this penalty of {origin.run}"
            raise SettingError(name, f"{problem}; give --{name}=0 for a control, or --{name}={kept:g} to keep it")


def _check_rate(config: Config) -> None:
    if 0 < config.cosine_steps <= config.init_from.step and "cosine_steps" not in config.init_from.named:
        problem = f"the rate of {config.init_from.run} is zero from step {config.cosine_steps}, so nothing would train"
        raise SettingError("cosine_steps", f"{problem}; give a later step, or 0 for a constant rate")


def _check_structure(of_trunk: SeedTask, own: SeedTask) -> None:
    """A search may rename the operands, and numbers the group in its own way."""
    trunk, config, seed = of_trunk.config, own.config, own.seed
    before, after = of_trunk.task, own.task
    if not np.array_equal(np.asarray(before.tokens), np.asarray(after.tokens)):
        why = f"the operands of seed {seed} would be named otherwise; keep the trunk's task, structure and delta"
        raise _another_function(config, "structure", why)
    was_pulled = before.structured and (_is_penalized(trunk) or trunk.embed_init == "canonical")
    is_pulled = after.structured and _is_penalized(config)
    same_task = trunk.task == config.task or np.array_equal(before.labels, after.labels)
    renumbered = trunk.spec.searched != config.spec.searched and same_task
    if not (renumbered and was_pulled and is_pulled):
        return
    if not np.allclose(_projector(of_trunk), _projector(own)):
        problem = f"a search numbers the group in its own way, so seed {seed} would be pulled towards other modes"
        raise SettingError("structure", f"{problem} than in {config.init_from.run}; keep the trunk's structure")


def _is_penalized(config: Config) -> bool:
    return any(getattr(config, lam) for lam in PENALTIES)


def _projector(seed: SeedTask) -> np.ndarray:
    return Subspace(task=seed.task, modes=seed.modes, delta=seed.config.delta).projector
