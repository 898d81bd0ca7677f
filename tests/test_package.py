"""The package's shape. `make lint` checks the direction of its imports."""

import subprocess
import sys
import tomllib

from helpers import ROOT

import canonrep_jax
from canonrep_jax import cli


def test_at_most_five_modules_lie_at_the_top_and_the_tests_mirror_the_rest():
    package = ROOT / "canonrep_jax"
    assert len(list(package.glob("*.py"))) <= 5
    tested = {path.parent.name for path in ROOT.glob("tests/*/test_*.py")}
    assert tested - {"studies"} == {path.parent.name for path in package.glob("*/__init__.py")}


def test_the_subpackages_are_there_after_a_plain_import():
    script = "import canonrep_jax; assert canonrep_jax.boolean.analyze('x0*x1')['degree'] == 2"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_study_is_no_command(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["canonrep", "paper"])
    assert cli.main() == 2 and "'paper' is not one of the commands grok, sweep" in capsys.readouterr().err


def test_the_package_the_command_and_the_changelog_give_the_same_version(monkeypatch, capsys):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    monkeypatch.setattr(sys, "argv", ["canonrep", "--version"])
    assert cli.main() == 0 and capsys.readouterr().out == f"canonrep {version}\n"
    assert canonrep_jax.__version__ == version
    assert (ROOT / "CHANGELOG.md").read_text().split("\n## ")[1].startswith(f"{version}\n")
