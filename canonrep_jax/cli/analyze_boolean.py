"""canonrep analyze_boolean --f="x0*x1 - 1.25*x1*x2" [--unseen="x0=-1,x1=-1"] [flags]

A function on {±1}^d, exactly: its Fourier coefficients, degree, noise stability and leap, the samples that learning it
should take, and the minimum-degree interpolator of its seen points. Nothing is trained.
"""

import textwrap
from collections.abc import Sequence
from typing import Any

from canonrep_jax import parsing
from canonrep_jax.boolean import analysis
from canonrep_jax.boolean.polynomial import Polynomial, as_text
from canonrep_jax.cli import flags
from canonrep_jax.cli.flags import flag
from canonrep_jax.errors import SettingError
from canonrep_jax.folders.files import as_json

SHOWN_TERMS = 40
OPTIONS = {
    "f": flag(None, str, "a polynomial in x0, x1, ..., or parity:K, staircase:K or majority:K"),
    "unseen": flag(None, str, "a comma list of equations that all hold on the unseen points"),
    "radius": flag(None, parsing.integer(0), "or else: points with at most this many -1s are seen"),
    "d": flag(None, parsing.integer(1), "the number of variables (auto: up to the last that is named)"),
    "epsilon": flag(analysis.EPSILON, analysis.probability, "the noise of the noise stability"),
    "json": flag(False, parsing.boolean, "print every figure as JSON"),
}


def _abridged(f: Polynomial) -> str:
    rest = f" and {len(f) - SHOWN_TERMS:,} more terms (see --json)" if len(f) > SHOWN_TERMS else ""
    return as_text(dict(list(f.items())[:SHOWN_TERMS]), exact=False) + rest


def _numbers(*values: float) -> str:
    return ", ".join(f"{value:.10g}" for value in values)


def _describe(problem: analysis.Problem, found: dict[str, Any]) -> str:
    order = [f"x{key.replace(',', '*x')}" if key else "1" for key in found["leap_order"]]
    if len(order) > SHOWN_TERMS:
        order[SHOWN_TERMS:] = ["..."]
    lines = {
        "f": _abridged(problem.f),
        "variables": f"{found['support_size']} of d = {problem.d}",
        "degree": f"{found['degree']}, with the masses {_numbers(*found['degree_profile'])} from degree 0 up",
        "stability": f"{_numbers(found['stability'])} at a noise of {found['epsilon']:g}",
        "leap": str(found["leap"]) + (f", in the order {', '.join(order)}" if order else ""),
        "samples": "about d^{network} for a network, and d^{kernel} for a kernel".format(**found["sample_exponents"]),
    }
    if problem.unseen:
        signs = "" if found["gotu_zero_one"] is None else f"; the sign is wrong at {found['gotu_zero_one']:.2%}"
        lines |= {
            "unseen": f"{100 * found['unseen_fraction']:.4g}% of the cube",
            "interpolator": _abridged(problem.interpolator),
            "its masses": _numbers(*found["mass_by_degree"]),
            "gotu_mse": f"{found['gotu_mse']:.10g} ({found['full_cube_mse']:.10g} over the cube){signs}",
        }
    wrapper = textwrap.TextWrapper(120, subsequent_indent=" " * 14, break_on_hyphens=False)
    return "\n".join(wrapper.fill(f"{name:<14}{text}") for name, text in lines.items())


def main(args: Sequence[str]) -> int:
    config = flags.read(args, OPTIONS)
    if config.f is None:
        raise SettingError("f", 'name a target, such as --f="x0 + x0*x1" or --f=parity:4')
    problem = analysis.Problem.read(config.f, config.unseen, config.radius, config.d)
    found = analysis.report(problem, config.epsilon)
    print(as_json(found).decode().rstrip() if config.json else _describe(problem, found))
    return 0
