"""A condition: a config, with the user's own pieces. It owns one run folder."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from canonrep_jax import parsing
from canonrep_jax.config import no_effect as when
from canonrep_jax.config.fields import Setting
from canonrep_jax.config.method_settings import MOMENTUM, OPTIMIZERS
from canonrep_jax.config.named_files import Opener
from canonrep_jax.config.no_effect import Values
from canonrep_jax.config.resolve import Config, resolve
from canonrep_jax.config.settings import DEFAULTS, IDENTITY, PIECES_TOPIC, SETTINGS, STATIC, RunConfig, declaration
from canonrep_jax.tasks.spec import OWN_TASKS, refuse_another_task
from canonrep_jax.tasks.user_data import DATA_SETTINGS, Copy, kept_in


def _optimizer(given: Any) -> Any:
    """Read a built-in optimizer's name, or else pass the user's own on. An import path has a colon or a dot."""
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
    """Return the import path to record. An instance goes by its class."""
    if isinstance(piece, str):
        return piece.strip()
    named = piece if hasattr(piece, "__qualname__") else type(piece)
    return f"{named.__module__}:{named.__qualname__}"


def identity_of(piece: Any) -> Hashable:
    return piece.strip() if isinstance(piece, str) else id(piece)


def split_off_pieces(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate the settings from the user's own pieces. `optimizer` is a setting where it names a built-in one.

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
    """Give the config this optimizer. A momentum that was the former one's default goes with it."""
    if optimizer != config.optimizer and config.momentum == MOMENTUM.get(config.optimizer):
        return config.updated(optimizer=optimizer, momentum=None)
    return config.updated(optimizer=optimizer)


def without_replaced(settings: Mapping[str, Any], pieces: Collection[str]) -> dict[str, Any]:
    """Put None in place of each setting whose job something else does, such as d_model with the user's own model."""
    replaced = [name for name, x in SETTINGS.items() if (why := x.unused(settings, pieces)) and why.replaced]
    return dict(settings) | dict.fromkeys(replaced)


@dataclasses.dataclass(frozen=True, eq=False)
class Condition:
    """An opened config, with the user's own pieces."""

    request: Config
    pieces: Mapping[str, Any]
    peers: int = 0  # in a sweep, the runs that share its compilation

    @classmethod
    def of(cls, given: Config | Values, opener: Opener | None = None, /, **pieces: Any) -> Self:
        """Open a config, or a dict of settings in which a preset and pieces of its own may stand too."""
        if isinstance(given, Config):
            settings, pieces = split_off_pieces(pieces)
            config = given.opened(opener)
            if settings:
                config = _with_optimizer(config, settings["optimizer"])
        else:
            settings, pieces = split_off_pieces(pieces | dict(given))
            for name in settings.keys() - {"preset"}:
                declaration(name)
            for name in OWN_TASKS:
                if settings.get(name) is not None and "task" in settings:
                    refuse_another_task(name, str(settings["task"]))
            config = Config(**settings).opened(opener)
        if "optimizer" in pieces:  # it takes the built-in one's place
            config = _with_optimizer(config, DEFAULTS["optimizer"])
        return cls(config, pieces)

    @classmethod
    def sharing(cls, given: Iterable[Config | Values], out: object = None, /, **pieces: Any) -> list[Self]:
        """Open the conditions of a sweep in the folder `out`, and give each the pieces that have an effect on it.

        A piece that has an effect on no condition is a mistake, and is left in to be refused.
        """
        listed = list(given)
        opener = Opener(out)
        settings = [vars(cls.of(each, opener).config) for each in listed]
        shares: list[dict[str, Any]] = [{} for _ in listed]
        for name, piece in pieces.items():
            used = [not PIECES[name].unused(each, ()) for each in settings]
            for share, on in zip(shares, used, strict=True):
                share[name] = piece if on or not any(used) else None
        return [cls.of(each, opener, **share) for each, share in zip(listed, shares, strict=True)]

    def with_rows_in(self, folder: Path, copy: Callable[[Path, str], Copy]) -> Self:
        """Make it read its data from that folder's copies, so that it is small enough to send to a job."""
        placed = kept_in(folder, self.settings, copy)
        changes = {name: placed[name] for name, _ in self.request.given if name in (*DATA_SETTINGS, "init_from")}
        return dataclasses.replace(self, request=self.request.updated(**changes))

    @cached_property
    def config(self) -> RunConfig:
        """Its settings, with None for the automatic ones."""
        return resolve(self.request, self.pieces) if self.pieces else self.request.resolved

    @property
    def custom(self) -> dict[str, str]:
        return {name: name_of(piece) for name, piece in self.pieces.items()}

    @property
    def settings(self) -> dict[str, Any]:
        return self.config.stored()

    @property
    def identity(self) -> dict[str, Any]:
        """What tells one run from another."""
        return {name: getattr(self.config, name) for name in IDENTITY} | {"custom": tuple(self.custom.items())}


def compile_key(config: RunConfig, pieces: Values) -> Hashable:
    """Return all that is compiled in. Conditions that agree on it share their programs, and the rest is traced."""
    shapes = (config.form, config.training_room, config.inputs_per_step, tuple(config.hyper or ()))
    static = tuple(getattr(config, name) for name in STATIC)
    own = tuple((name, identity_of(piece)) for name, piece in pieces.items())
    words = config.words
    columns = (config.tested_lengths, tuple(words.lengths), tuple(words.operations)) if words else ()
    return shapes, config.options, static, own, columns
