"""What a run's searches have found, as its config.json keeps it."""

from typing import Any

from canonrep_jax.errors import CanonrepError
from canonrep_jax.runs import manifest
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.tasks.hidden_group import Finding

KEY = "found"


def findings_in(stored: Manifest) -> list[Finding]:
    """One for each seed, or none if the run does not search."""
    try:
        return [Finding.from_stored(each) for each in stored.get(KEY, ())]
    except (LookupError, TypeError, ValueError):
        raise CanonrepError(f"the run's {manifest.FILE} is damaged: what it has found cannot be read") from None


def as_stored(findings: list[Finding]) -> dict[str, Any]:
    return {KEY: [finding.stored() for finding in findings]} if findings else {}
