"""The default name of a run folder, made from what sets the run apart."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from canonrep_jax.config import Config, derived_defaults, names_of_kind

MAX_NAME_LENGTH = 100


def _part(name: str, value: object) -> str:
    text = re.sub(r"[^\w.+-]+", "_", str(value).removesuffix(".0")).strip("_")
    return name + ("" if text[:1].isdigit() else "_") + text


def default_folder(config: Config, custom: Mapping[str, str]) -> Path:
    """The task, the modulus, the fraction and λ, then every other part of the identity that is not the default.

    >>> default_folder(Config(task="div", frac=0.1, steps=50, modes=[3, 1]), {}).as_posix()
    'runs/div-p113-frac0.1-lam0.1-modes1_3'
    """
    always, derived = ("p", "frac", "lam"), derived_defaults(config)
    values = {
        name: value
        for name in names_of_kind("identity", "model")
        if (value := getattr(config, name)) not in (getattr(Config, name), derived.get(name)) or name in always
    }
    values.pop("task", None)
    ordered = {name: values[name] for name in always} | values | dict(sorted(custom.items()))
    parts = [_part(name, value) for name, value in ordered.items()]
    name = "-".join([config.task, *parts])
    if len(name) > MAX_NAME_LENGTH:
        name = f"{name[: MAX_NAME_LENGTH - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return Path("runs", name)
