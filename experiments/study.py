"""Run one of the studies that go beyond the paper, and draw it. The same command resumes.

    python experiments/study.py --study=scaffold

Each study is the script of that name, which also runs on its own.
"""

from pathlib import Path

import common
import found
import lengths
import power
import scaffold
import signs
import standard
import tracking
from canonrep_jax import SettingError, cli

STUDIES = {each.__name__: each for each in (power, scaffold, standard, found, lengths, tracking, signs)}
WHICH = (
    "power (Power et al.'s tasks), scaffold (the penalty taken away), standard (the presets), found (the search), "
    "lengths (words), tracking (long words) or signs (the diagnostics)"
)
FLAGS = {"study": cli.Flag(None, tuple(STUDIES), WHICH), **common.STUDY_FLAGS}


def main(study: str | None, out: Path | None, train: bool, readme: Path | None) -> None:
    if not study:
        raise SettingError("study", f"name one of {', '.join(STUDIES)}")
    common.conduct(study, STUDIES[study].run, STUDIES[study].report, out, train, readme)


if __name__ == "__main__":
    raise SystemExit(cli.run_script(main, FLAGS, __doc__))
