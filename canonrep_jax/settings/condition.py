"""A condition: a config, with the user's own pieces. It owns one run folder."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.settings import situations as when
from canonrep_jax.settings.config import (
    DEFAULTS,
    PIECES_TOPIC,
    SETTINGS,
    STATIC,
    Config,
    declaration,
    idle_preset_settings,
    preset_settings,
)
from canonrep_jax.settings.fields import Setting
from canonrep_jax.settings.method_settings import MOMENTUM, OPTIMIZERS
from canonrep_jax.settings.opening import Opener
from canonrep_jax.settings.task_settings import FILES
from canonrep_jax.tasks.spec import OWN_TASKS, refuse_another_task
from canonrep_jax.tasks.user_data import Copy, kept_in


def _optimizer(given: Any) -> Any:
    """A built-in one's name, or else the user's own. An import path has a colon or a dot."""
    if not isinstance(given, str) or {":", "."} & set(given):
        return given
    try:
        return SETTINGS["optimizer"].read(given)
    except ValueError as error:
        raise ValueError(f"{error}, nor your own as module:name") from None


_piece = partial(Setting, default=None, read=lambda piece: piece, topic=PIECES_TOPIC)
PIECES = {
    "model": _piece(help="your Flax module, or a function from num_classes to one", jax_only=True),
    "penalty": _piece(
        help="your loss term, in place of the canonical one", jax_only=True, unused_with=(when.NO_PENALTY,)
    ),
    "optimizer": dataclasses.replace(
        SETTINGS["optimizer"],
        read=_optimizer,
        help=f"{SETTINGS['optimizer'].help}; or your own optax optimizer, as module:name",
        unused_with=(),
    ),
    "metrics": _piece(help="your extra measurements", identity=False),
}


def name_of(piece: Any) -> str:
    """The import path to record. An instance goes by its class."""
    if isinstance(piece, str):
        return piece.strip()
    named = piece if hasattr(piece, "__qualname__") else type(piece)
    return f"{named.__module__}:{named.__qualname__}"


def identity_of(piece: Any) -> Hashable:
    return piece.strip() if isinstance(piece, str) else id(piece)


def split_off_pieces(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings, and the user's own pieces. `optimizer` is a setting where it names a built-in one.

    >>> split_off_pieces({"lam": 0, "optimizer": "Muon", "model": "idea:MLP", "penalty": None})
    ({'lam': 0, 'optimizer': 'muon'}, {'model': 'idea:MLP'})
    """
    settings = {name: value for name, value in given.items() if name not in PIECES}
    pieces = {name: given[name] for name in PIECES if given.get(name) is not None}
    optimizer = parsing.named("optimizer", _optimizer, pieces.get("optimizer"))
    if isinstance(optimizer, str) and optimizer in OPTIMIZERS:
        settings["optimizer"] = optimizer
        del pieces["optimizer"]
    return settings, pieces


def _with_optimizer(config: Config, optimizer: str) -> Config:
    """A momentum that was the former optimizer's own goes with it."""
    if optimizer == config.optimizer:
        return config
    momentum = None if config.momentum == MOMENTUM.get(config.optimizer) else config.momentum
    return dataclasses.replace(config, optimizer=optimizer, momentum=momentum)


def without_replaced(settings: Mapping[str, Any], pieces: Collection[str]) -> dict[str, Any]:
    """None in place of each setting whose job something else does, such as d_model with the user's own model."""
    replaced = [name for name, x in SETTINGS.items() if (why := x.unused(settings, pieces)) and why.replaced]
    return dict(settings) | dict.fromkeys(replaced)


@dataclasses.dataclass(frozen=True, eq=False)
class Condition:
    config: Config
    pieces: Mapping[str, Any]
    peers: int = 0  # in a sweep, the runs that share its compilation

    @classmethod
    def of(cls, given: Config | Mapping[str, Any], opener: Opener | None = None, /, **pieces: Any) -> Self:
        """From a config, or from a dict of settings, in which a preset and pieces of its own may stand too.

        This is where the files that they name are opened.
        """
        if isinstance(given, Config):
            settings, pieces = split_off_pieces(pieces)
            config = given.opened(opener)
            config = _with_optimizer(config, settings.get("optimizer", config.optimizer))
        else:
            settings, pieces = split_off_pieces(pieces | dict(given))
            preset = settings.pop("preset", None)
            for name in settings:
                declaration(name)
            for name in OWN_TASKS:
                if settings.get(name) is not None and "task" in settings:
                    refuse_another_task(name, str(settings["task"]))
            config = Config(**settings if preset is None else preset_settings(preset, settings, pieces)).opened(opener)
        if "optimizer" in pieces:  # it takes the built-in one's place
            config = _with_optimizer(config, Config.optimizer)
        return cls(config, pieces).without_idle_preset(pieces)

    @classmethod
    def sharing(cls, given: Iterable[Config | Mapping[str, Any]], out: Any = None, /, **pieces: Any) -> list[Self]:
        """Each gets those of the shared pieces that have an effect on it, as a penalty has none at a λ of 0.

        A piece that has an effect on no condition is a mistake, and is left in to be refused.
        `out` is the folder of their sweep.
        """
        listed, opener = list(given), Opener(out)
        settings = [vars(cls.of(each, opener).config) for each in listed]
        shares: list[dict[str, Any]] = [{} for _ in listed]
        for name, piece in pieces.items():
            used = [not PIECES[name].unused(each, ()) for each in settings]
            for share, on in zip(shares, used, strict=True):
                share[name] = piece if on or not any(used) else None
        return [cls.of(each, opener, **share) for each, share in zip(listed, shares, strict=True)]

    def without_idle_preset(self, pieces: Collection[str]) -> Self:
        """A preset's setting that has no effect is no mistake of the user's, and goes back to its default."""
        defaults = {name: DEFAULTS[name] for name in idle_preset_settings(self.config, pieces)}
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **defaults)) if defaults else self

    def with_rows_in(self, folder: Path, copy: Callable[[Path, str], Copy]) -> Self:
        """It reads its data from that folder's copies, and so is small enough to send to a job."""
        config, placed = self.config, kept_in(folder, self.settings, copy)
        origin = config.init_from
        if origin:
            origin = dataclasses.replace(origin, settings=placed["init_from"]["settings"])
        return dataclasses.replace(self, config=dataclasses.replace(config, data=placed["data"], init_from=origin))

    @property
    def custom(self) -> dict[str, str]:
        return {name: name_of(piece) for name, piece in self.pieces.items()}

    @property
    def settings(self) -> dict[str, Any]:
        """As plain data."""
        given = {name: value for name, value in vars(self.config).items() if name != "out"}
        return given | {name: given[name].stored() for name in (*FILES, "init_from") if given[name]}

    @property
    def compile_key(self) -> Hashable:
        """All that is compiled in. Conditions that agree on it share their programs; the rest is traced."""
        config, pieces = self.config, [(name, identity_of(piece)) for name, piece in self.pieces.items()]
        shapes = (config.form, config.training_room, config.inputs_per_step, tuple(config.hyper or ()))
        return (*shapes, config.options, *(getattr(config, name) for name in STATIC), *pieces)

    def refuse_unused(self, pieces: Collection[str], stored: Mapping[str, Any]) -> None:
        """A setting that would do nothing is a mistake, unless the run's folder has `stored` that very value."""
        given = vars(self.config) | self.custom
        for name, declared in (SETTINGS | PIECES).items():
            if given.get(name) in (DEFAULTS.get(name), None):
                continue
            if declared.jax_only and self.config.backend == "torch":
                raise SettingError(name, "needs the jax backend")
            if (situation := declared.unused(given, pieces)) and given[name] != stored.get(name):
                raise SettingError(name, f"has no effect with {situation.words}")

    def settings_in_effect(self, pieces: Collection[str]) -> dict[str, Any]:
        """What its folder stores: nothing that would be refused, and nothing untrue."""
        settings = self.settings
        unused = {name: x.default for name, x in SETTINGS.items() if name != "p" and x.unused(settings, pieces)}
        return without_replaced(settings | unused, pieces)
