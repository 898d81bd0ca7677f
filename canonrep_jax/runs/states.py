"""The steps whose weights a run folder still has: its snapshots, and its last checkpoints."""

from pathlib import Path

from canonrep_jax.errors import SettingError
from canonrep_jax.migrations.folders import migrated_checkpoint
from canonrep_jax.runs import checkpoints, folder, manifest
from canonrep_jax.runs.history import Arrays, prefixed, section
from canonrep_jax.runs.reading import read_npz


def checkpoint_of(path: Path, age: int = 0) -> Arrays | None:
    """A run's last checkpoint, or one that many before it, in today's format."""
    saved = checkpoints.restore(path / folder.CHECKPOINTS, age)
    if saved and checkpoints.FORMAT not in saved:
        return migrated_checkpoint(saved, manifest.read(path))
    return saved


def state_at(path: Path, step: int | None, weights_suffice: bool = False) -> tuple[int, Arrays]:
    """All seeds' state at that step, or at the last one. A checkpoint has all of it, and a snapshot only `params`."""
    kept, directory = folder.snapshot_steps(path), path / folder.CHECKPOINTS
    for age in () if weights_suffice and step in kept else range(len(checkpoints.saved_in(directory))):
        saved = checkpoint_of(path, age) or {}
        if step in (None, found := int(saved["history.step"])):
            return found, section("state", saved)
        kept.append(found)
        if step is not None and step > found:
            break
    if step is None or step not in kept:
        steps = sorted(set(kept))
        listed = ", ".join(map(str, steps if len(steps) < 20 else [*steps[:10], "...", *steps[-5:]]))
        raise SettingError("step", f"{path} holds the weights of {listed or 'no step'}")
    return step, prefixed("params", read_npz(path / folder.snapshot(step)))
