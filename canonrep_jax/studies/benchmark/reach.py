"""How far the fast preset reaches: its grokking steps across tasks and fractions, on seeds that it was not tuned on."""

import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from canonrep_jax import sweep
from canonrep_jax.tasks.spec import FOUND

Cases = Mapping[str, tuple[Mapping[str, Any], Sequence[float]]]  # by title: the settings, and the fractions

SHARED = {"preset": "fast", "seed": 1000, "steps": 1000, "snapshot_steps": "none"}
FRACTIONS = (0.1, 0.2, 0.3, 0.5)
CASES: Cases = {
    "div": ({"task": "div"}, (0.05, *FRACTIONS)),
    "div, with the group found": ({"task": "div", "structure": FOUND}, FRACTIONS),
    **{
        task: ({"task": task}, FRACTIONS) for task in ("add", "sub", "mul", "symmetric:5", "dihedral:48", "dihedral:60")
    },
    "div, with --lam=0": ({"task": "div", "lam": 0}, FRACTIONS),
}


def reach(cases: Cases) -> dict[str, dict[str, list[int | None]]]:
    """By title and fraction, each seed's grokking step."""
    steps = {}
    for title, (settings, fractions) in cases.items():
        with tempfile.TemporaryDirectory() as out:
            conditions = [{**SHARED, **settings, "frac": frac} for frac in fractions]
            results = sweep(conditions, out=out, verbose=False, figures=False)
            steps[title] = {str(frac): results.run(frac=frac).summary["grok_step"] for frac in fractions}
    return steps
