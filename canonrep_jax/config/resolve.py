"""`Config`, which holds what a user has asked for, and `resolve`, which decides every setting from that."""

import dataclasses
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from typing import Any, Self

from canonrep_jax import parsing
from canonrep_jax.config.method_settings import GROUP_PENALTIES
from canonrep_jax.config.named_files import Opener, Origin
from canonrep_jax.config.no_effect import Values
from canonrep_jax.config.presets import PRESETS, preset_values, suited_to_task
from canonrep_jax.config.settings import DEFAULTS, SETTINGS, RunConfig, declaration
from canonrep_jax.config.task_settings import unopened
from canonrep_jax.errors import SettingError
from canonrep_jax.tasks.listed_words import check_symbols
from canonrep_jax.tasks.spec import FOUND, structure_of_formula
from canonrep_jax.tasks.task import is_formula
from canonrep_jax.tasks.user_data import DATA_SETTINGS, needed_by

NAMES_THE_TASK = {"task", "table", "data", "group", "structure"}


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Config:
    """The settings of one condition, which is trained with several seeds. The defaults are the paper's.

    A config remembers only its preset and the settings that it was given, and each setting can be read as an attribute.
    So `dataclasses.replace(config, lam=0)` is the config that you would have got by giving `lam=0` from the start.

    Args:
        preset, given: Those of an earlier config, as `dataclasses.replace` passes them on. See `from_preset`.
        **settings: Any of docs/settings.md, each as a Python value or as the text of its flag. None is chosen
            automatically. No file is read until `train`, `sweep` or `opened` is called.

    Raises:
        CanonrepError: A setting is bad.

    >>> Config(task="Division", steps="2e4")
    Config(task='div', steps=20000)
    """

    __slots__ = ("__dict__", "given", "preset", "resolved")  # so that `vars(config)` holds the settings alone
    preset: str | None
    given: tuple[tuple[str, Any], ...]

    def __init__(self, *, preset: str | None = None, given: tuple[tuple[str, Any], ...] = (), **settings: Any) -> None:
        values = dict(given)
        for name, value in settings.items():
            values[name] = parsing.named(name, declaration(name).unopened_form, value)
        if preset is not None:
            preset = parsing.named("preset", parsing.choice(*PRESETS), preset)
        elif not values.get("init_from"):  # then a default is the same whether it was given or not
            values = _with_defaults(values)
        object.__setattr__(self, "preset", preset)
        object.__setattr__(self, "given", tuple((name, values[name]) for name in SETTINGS if name in values))
        object.__setattr__(self, "resolved", resolve(self))
        waits = "init_from" in unopened(values)
        known = [name for name in SETTINGS if name in values or not (waits and SETTINGS[name].inherited)]
        vars(self).update({name: getattr(self.resolved, name) for name in known})

    @classmethod
    def from_preset(cls, name: str, /, **settings: Any) -> Self:
        """Make a config from a named choice of settings.

        Args:
            name: "classic" is delayed grokking, "fast" the quickest found, "sequence" is for a transformer on words,
                and "tracking" for words of any length. "authors" is the set-up of the paper's own code, and "nanda",
                "gromov" and "chughtai" follow three other papers.
            **settings: They override the preset, whose values are ignored where they no longer apply.

        Returns:
            The config. With `lam=0` it is a control, which makes no use of the task's group.

        >>> Config.from_preset("fast").embed_init, Config.from_preset("fast", lam=0).embed_init
        ('canonical', 'random')
        """
        return cls(preset=str(name), **settings)

    def updated(self, **settings: Any) -> Self:
        """Return a copy that is given these settings too, as `dataclasses.replace` does."""
        return type(self)(preset=self.preset, given=self.given, **settings)

    def opened(self, opener: Opener | None = None) -> Self:
        """Read the files that the settings name, and check them against the other settings.

        Args:
            opener: Only for a sweep, whose conditions share the files that they open.

        Returns:
            The config with its files read, and with what a fork inherits.
        """
        config = self
        given = dict(self.given)
        if names := unopened(given):
            opener = opener or Opener(self.out)
            config = self.updated(**{name: opener.open(name, SETTINGS[name], given[name]) for name in names})
        for data in needed_by(config.init_from.settings, ["data"]) if config.init_from else ():
            data.load()
        check_symbols(config.words, config.test_data)
        return config

    def __getattr__(self, name: str) -> Any:
        """Give what follows from the settings, such as `n`."""
        if name in SETTINGS:
            raise SettingError(name, "a fork inherits it, so ask the config that `opened()` returns")
        if name.startswith("_") or not hasattr(RunConfig, name):
            raise AttributeError(f"a Config has no attribute {name!r}")
        return getattr(self.resolved, name)

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        return partial(type(self), preset=self.preset, given=self.given), ()

    def __repr__(self) -> str:
        shown = {"preset": self.preset, **dict(self.given)} if self.preset else dict(self.given)
        if not (self.preset or self.init_from):
            shown = {name: value for name, value in shown.items() if value != DEFAULTS[name]}
        return "Config({})".format(", ".join(f"{name}={value!r}" for name, value in shown.items()))


def resolve(
    config: Config, pieces: Collection[str] = (), automatic: Callable[[RunConfig], Values] | None = None
) -> RunConfig:
    """Decide every setting. This is the only place where their sources meet.

    The defaults come first. The parent run overrides them, the preset overrides that, and the user overrides all.
    What is still None then takes its automatic value. A parent's automatic values are inherited as they were chosen.

    Args:
        config: What the user has asked for. If its files are unopened, the result is only a preview.
        pieces: The names of the user's own pieces. A parent's or a preset's value that they leave no effect is ignored.
        automatic: Gives the automatic values, which depend on the device and the folder. Without it they stay None.
    """
    given = dict(config.given)
    preset = preset_values(config.preset, given) if config.preset else {}
    if unopened(given):
        return RunConfig(**_with_defaults(preset | given))
    if preset:
        preset = suited_to_task(config.preset, preset, _layered(preset, given, ()))
    resolved = RunConfig(**_layered(preset, given, pieces))
    return resolved.filled(automatic(resolved)) if automatic else resolved


def _layered(preset: Values, given: Values, pieces: Collection[str]) -> dict[str, Any]:
    """Lay the sources over each other. A value that has no effect stays only if the user chose it, to be refused."""
    parent = _inherited({**preset, **given})
    values = {**parent, **preset, **given}
    merged = _with_defaults(values)
    chosen = {name for name in given if name not in parent or given[name] != parent[name]}
    kept = {name: x for name, x in values.items() if name in chosen or not SETTINGS[name].unused(merged, pieces)}
    return _with_defaults(kept)


def _with_defaults(values: Values) -> dict[str, Any]:
    """Complete the values. A file of data has no default modulus, since its largest symbol decides that."""
    modulus = {"p": None} if values.get("data") else {}
    return {**DEFAULTS, **modulus, **values}


def _inherited(own: Values) -> dict[str, Any]:
    """Return the settings of a fork's parent run, except for those that the fork's own make untrue."""
    origin = own.get("init_from")
    if not origin:
        return {}
    held = {name: origin.settings.get(name) for name, declared in SETTINGS.items() if declared.inherited}
    held = {name: SETTINGS[name].normal_form(x) for name, x in held.items() if x is not None}
    changed = {name for name in own if own[name] != held.get(name, DEFAULTS[name])}
    outdated = set()
    if changed & {*NAMES_THE_TASK, "p", "delta"}:
        outdated.add("modes")
    if changed & {"task", "table", "data"}:
        outdated |= NAMES_THE_TASK - _kept_with_another_task(held, own)
    if changed & {"task", "table", "p"}:
        outdated.add("test_data")
    if "frac" in own:
        outdated.add("samples")
    if "length" in changed and 2 in (held.get("length"), own["length"]):
        outdated.add("eval_samples")
    if "optimizer" in changed:
        outdated.add("momentum")
    if "regularizer" in changed and own["regularizer"] == "scrambled":  # a control makes no other use of the group
        outdated.update(GROUP_PENALTIES[1:])
    if held["steps"] <= origin.step:
        outdated.add("steps")
    return {name: x for name, x in held.items() if name not in outdated}


def _kept_with_another_task(held: Values, own: Values) -> set[str]:
    """Name what a fork inherits despite a new task: a search, or a choice that suits that task too."""
    kept = {"structure"} if held.get("structure") == FOUND else set()
    if own.get("table"):
        return {"structure"} if held.get("table") else kept
    if own.get("data"):
        return {"structure", "group"} if held.get("data") else kept
    if not ("task" in own and is_formula(own["task"]) and is_formula(held["task"])):
        return kept
    if held.get("group"):
        return kept if "p" in own else kept | {"group"}
    was_automatic = held.get("structure") == structure_of_formula(held["task"], held["p"])
    return set() if was_automatic else {"structure"}


def parent_of(origin: Origin) -> RunConfig:
    """Return the settings of a fork's parent run, which are those of a fork that changes nothing."""
    sources = [getattr(origin.settings.get(name), "source", None) for name in DATA_SETTINGS]
    changeable = [name for name, declared in SETTINGS.items() if name == "num_seeds" or not declared.identity]
    return _parent_of(origin, *sources, *(repr(origin.settings.get(name)) for name in changeable))


@lru_cache(maxsize=64)
def _parent_of(origin: Origin, *_key: object) -> RunConfig:
    """Remember a parent. Equal origins may differ in where their rows are kept, and in what a run may change later."""
    return Config(init_from=origin).resolved
