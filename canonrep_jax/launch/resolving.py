"""A condition's settings, checked against its folder and its pieces, with their automatic values filled in."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from canonrep_jax.errors import require_extra
from canonrep_jax.launch import fork_checks, forks
from canonrep_jax.launch.compile_groups import trainer_class
from canonrep_jax.migrations.folders import with_nbeta
from canonrep_jax.runs import manifest
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.settings.cluster import Cluster
from canonrep_jax.settings.condition import PIECES, Condition
from canonrep_jax.settings.config import DEFAULTS, IDENTITY, SETTINGS, named_setting, with_absent
from canonrep_jax.training import job


def checked(condition: Condition, pieces: Collection[str], path: Path, stored: Manifest | None) -> Condition:
    """Without what a preset or a trunk has set in vain. What the user has set in vain is refused."""
    condition = condition.without_idle_preset(pieces)
    if condition.config.init_from:
        fork_checks.check_settings(condition.config, path)
        condition = forks.without_idle_inheritance(condition, pieces)
    if stored:
        refuse_another_run(condition, path, stored)
    if condition.config.tensorboard:
        require_extra("tensorboard", "tensorboard")
    condition.refuse_unused(pieces, stored["settings"] if stored else {})
    return condition


def resolved(condition: Condition, stored: Manifest | None, cluster: Cluster | None) -> Condition:
    config = condition.config
    backend = trainer_class(config.backend)
    preferred: dict[str, Any] = {"dtype": backend.fastest_dtype()}
    if config.backend == "torch":
        preferred["vmap_width"] = 1
    if stored:
        preferred |= _kept(stored, backend.device())
    peers = condition.peers or config.num_seeds
    config = job.resolve(config, preferred, peers, cluster, own_model="model" in condition.pieces)
    job.check_penalties(config, "penalty" in condition.pieces)
    return Condition(config, condition.pieces, peers)


def refuse_another_run(condition: Condition, path: Path, stored: Manifest) -> None:
    """An automatic value agrees with whatever the folder holds."""
    manifest.refuse_differences(path, stored["custom"], condition.custom, [k for k, x in PIECES.items() if x.identity])
    held = DEFAULTS | {name: value for name, value in with_absent(stored["settings"]).items() if value is not None}
    held |= {name: named_setting(name, held[name]) for name in ("train_mask", "init_from")}
    given = vars(condition.config)
    names = [name for name in IDENTITY if given[name] is not None or SETTINGS[name].none_is_off]
    held["nbeta"] = with_nbeta(stored["settings"]).get("nbeta")
    if held["nbeta"] and given["nbeta"]:  # llc may be switched on later, but then keeps its temperature
        names.append("nbeta")
    manifest.refuse_differences(path, held, given, sorted(names, key=lambda name: name != "init_from"))


def _kept(stored: Manifest, device: str) -> dict[str, Any]:
    """The automatic values that a folder keeps. The layout follows the device, and after a move so does the width."""
    moved = stored["starts"][-1]["device"].startswith("CPU") != device.startswith("CPU")
    anew = ("layout", "vmap_width") if moved else ("layout",)
    settings = with_nbeta(stored["settings"])
    return {name: value for name, value in settings.items() if name not in anew and value is not None}
