"""Train networks on a function on {±1}^d, and draw what theory predicts over what they learn.

    python experiments/train_boolean.py --experiment=gotu

Each experiment is a file in boolean_study/, and a setting that is left out is the experiment's own. Each default takes
under ten minutes on two cores, and the same command resumes.
"""

import dataclasses
from functools import partial
from pathlib import Path
from typing import Any

import canonrep_jax
import common
from boolean_study import curriculum, errors, gotu, leap, length, mean_field, regimes
from boolean_study.shared import MAX_D, Request
from canonrep_jax import Result, SettingError, cli
from canonrep_jax.boolean import BooleanConfig

EXPERIMENTS = {
    "leap": leap.experiment,
    "regimes": regimes.experiment,
    "mean_field": mean_field.experiment,
    "gotu": gotu.experiment,
    "length": length.experiment,
    "curriculum": curriculum.experiment,
    "errors": errors.experiment,
}
FLAGS = {
    "experiment": cli.Flag(None, tuple(EXPERIMENTS), ", ".join(EXPERIMENTS)),
    "f": cli.Flag(None, str, "your own target: a polynomial, or parity:K, staircase:K or majority:K"),
    "unseen": cli.Flag(None, str, "gotu: the equations of your target's unseen points"),
    "radius": cli.Flag(None, range(2**31), "length: the balls' radii", several=True),
    "d": cli.Flag(None, range(1, MAX_D + 1), "the number of variables; a list for leap and mean_field", several=True),
    "width": cli.Flag(None, range(1, 2**16 + 1), "the networks' width; a list for regimes", several=True),
    "steps": cli.Flag(None, range(1, 2**31), "the most steps of each run"),
    "seed": cli.Flag(Request.seed, lambda text: BooleanConfig(seed=text).seed, "the first seed"),
    "num_seeds": cli.Flag(Request.num_seeds, range(1, 101), "how many consecutive seeds to train"),
    "out": cli.Flag(None, Path, "the folder for the figure and the runs (auto: runs/boolean/NAME)"),
    "readme": common.README,
}


def trained(parent: Path, label: str, config: BooleanConfig) -> Result:
    """Train one of an experiment's conditions in a folder that begins with the label, and print one line."""
    path = canonrep_jax.boolean_folder(config, parent, label)
    result = canonrep_jax.train(dataclasses.replace(config, out=path), verbose=False)
    summary = result.summary
    if summary["steps_done"] > config.steps:  # the findings would be about a longer run than was asked for
        problem = f"{path} has trained for {summary['steps_done']} steps, not {config.steps}"
        raise SettingError("out", f"{problem}; choose another folder, or at least that many steps")
    losses = " ".join("nan" if x is None else f"{x:.3g}" for x in summary["final"]["test_loss"])
    print(f"{label}: step {summary['steps_done']}, {summary['wall_seconds']:.0f} s, test loss {losses}", flush=True)
    return result


def main(experiment: str | None, out: Path | None, readme: Path | None, **settings: Any) -> None:
    if settings["f"] is not None:
        BooleanConfig(f=settings["f"])  # which refuses a bad target
    if experiment is None:
        raise SettingError("experiment", f"name one of {', '.join(EXPERIMENTS)}")
    common.check_marks(readme, experiment)
    out = out or Path("runs", "boolean", experiment)

    figure, measurements, findings = EXPERIMENTS[experiment](Request(**settings), partial(trained, out / "runs"))
    rows = [[claim, f"{found.text}.", common.verdict_cell(found.cases)] for claim, found in findings.items()]
    table = common.sentence_table(["Prediction", "Measured", "Verdict"], rows)
    text = f"{table}\n\n![The {experiment} experiment](figure.png)"
    files = {"figure.png": figure, "measurements.csv": measurements}
    print()
    common.publish(experiment, common.Report(text, files, "verdicts.md"), out, readme)


if __name__ == "__main__":
    raise SystemExit(cli.run_script(main, FLAGS, __doc__))
