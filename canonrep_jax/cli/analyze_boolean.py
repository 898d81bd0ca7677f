"""canonrep analyze_boolean --f="x0*x1 - 1.25*x1*x2" [--unseen="x0=-1,x1=-1"] [flags]

A function on {±1}^d, exactly: its Fourier coefficients, degree, noise stability and leap, the samples that learning it
should take, and the minimum-degree interpolator of its seen points. Nothing is trained.
"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from canonrep_jax import parsing
from canonrep_jax.boolean import analysis
from canonrep_jax.boolean.polynomial import Polynomial, as_text
from canonrep_jax.cli import flags
from canonrep_jax.config.fields import read_settings, setting
from canonrep_jax.errors import SettingError
from canonrep_jax.folders.files import as_json

SHOWN_TERMS = 40


@dataclass(frozen=True, kw_only=True)
class AnalyzeBooleanConfig:
    f: str | None = setting(None, str, "a polynomial in x0, x1, ..., or parity:K, staircase:K or majority:K")
    unseen: str | None = setting(None, str, "a comma list of equations that all hold on the unseen points")
    radius: int | None = setting(None, parsing.integer(0), "or else: points with at most this many -1s are seen")
    d: int | None = setting(None, parsing.integer(1), "the number of variables (auto: up to the last that is named)")
    epsilon: float = setting(analysis.EPSILON, analysis.probability, "the noise of the noise stability")
    json: bool = setting(False, parsing.boolean, "print every figure as JSON")

    def __post_init__(self) -> None:
        read_settings(self)
        if self.f is None:
            raise SettingError("f", 'name a target, such as --f="x0 + x0*x1" or --f=parity:4')


def _abridged(f: Polynomial) -> str:
    rest = f" and {len(f) - SHOWN_TERMS:,} more terms (see --json)" if len(f) > SHOWN_TERMS else ""
    return as_text(dict(list(f.items())[:SHOWN_TERMS]), exact=False) + rest


def describe(problem: analysis.Problem, found: dict[str, Any]) -> str:
    def numbers(*values: float) -> str:
        return ", ".join(f"{value:.10g}" for value in values)

    order = [f"x{key.replace(',', '*x')}" if key else "1" for key in found["leap_order"]]
    shown = ", ".join(order[:SHOWN_TERMS]) + ", ..." * (len(order) > SHOWN_TERMS)
    lines = {
        "f": _abridged(problem.f),
        "variables": f"{found['support_size']} of d = {problem.d}",
        "degree": f"{found['degree']}, with the masses {numbers(*found['degree_profile'])} from degree 0 up",
        "stability": f"{numbers(found['stability'])} at a noise of {found['epsilon']:g}",
        "leap": str(found["leap"]) + (f", in the order {shown}" if order else ""),
        "samples": "about d^{network} for a network, and d^{kernel} for a kernel".format(**found["sample_exponents"]),
    }
    if problem.unseen:
        signs = "" if found["gotu_zero_one"] is None else f"; the sign is wrong at {found['gotu_zero_one']:.2%}"
        lines |= {
            "unseen": f"{100 * found['unseen_fraction']:.4g}% of the cube",
            "interpolator": _abridged(problem.interpolator),
            "its masses": numbers(*found["mass_by_degree"]),
            "gotu_mse": f"{numbers(found['gotu_mse'])} ({numbers(found['full_cube_mse'])} over the cube){signs}",
        }
    return "\n".join(
        textwrap.fill(text, 120, initial_indent=f"{name:<14}", subsequent_indent=" " * 14, break_on_hyphens=False)
        for name, text in lines.items()
    )


OPTIONS = flags.options_of(AnalyzeBooleanConfig)


def main(args: Sequence[str]) -> int:
    config = AnalyzeBooleanConfig(**flags.parse(args, OPTIONS)[0])
    problem = analysis.Problem.read(config.f, config.unseen, config.radius, config.d)
    found = analysis.report(problem, config.epsilon)
    print(as_json(found).decode().rstrip() if config.json else describe(problem, found))
    return 0
