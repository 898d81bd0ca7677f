"""What `make` would install, given stand-ins for the driver and for the environment, and how it shrinks figures."""

import io
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT
from PIL import Image

from canonrep_jax.folders import outputs

NEW, OLD = "580.65.06, 9.0", "570.86.15, 9.0"
CUDA_12, CUDA_13 = ["jax_cuda12_plugin", "nvidia_cudnn_cu12"], ["jax_cuda13_plugin", "nvidia_cudnn_cu13"]

STAND_IN = """#!/bin/sh
case "$3" in
    list) ls .venv/lib/*/site-packages | sed 's/-1.0.dist-info/==1.0/' ;;
    install | uninstall) verb=$3; shift 5; echo "$verb $*" >> told ;;
esac
"""


@pytest.fixture
def make(tmp_path, slurm, monkeypatch):
    """With an environment whose Python only notes what pip is told."""
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("MAKEFLAGS", "PYTHON", "VENV"):
        monkeypatch.delenv(name, raising=False)
    python = tmp_path / ".venv/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(STAND_IN)
    python.chmod(0o755)
    slurm(**{"nvidia-smi": "exit 9"})
    return lambda *args: subprocess.run(["make", *args], cwd=tmp_path, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("cards", "installed", "told"),
    [
        ([], [], ["install .", "install .[test]"]),
        ([NEW], [], ["install .[cuda13]", "install .[cuda13,test]"]),
        ([OLD], [], ["install .[cuda12]", "install .[test-cuda12]"]),
        (["580.65.06, 7.0", NEW], [], ["install .[cuda12]", "install .[test-cuda12]"]),
        ([NEW], CUDA_12, ["install .[cuda12]", "install .[test-cuda12]"]),
        ([], CUDA_12, ["install .[cuda12]", "install .[test-cuda12]"]),
        ([], CUDA_13[1:], ["install .", "install .[test]"]),
        ([OLD], CUDA_13, [f"uninstall {' '.join(CUDA_13)}", "install .[cuda12]", "install .[test-cuda12]"]),
        (
            [NEW],
            [*CUDA_12, "nvidia_cudnn_cu13", "nvidia_ml_py", "torch", "torchinfo"],
            [f"uninstall {' '.join(CUDA_12)} nvidia_cudnn_cu13 torch", *["install .[cuda13,test]"] * 2],
        ),
    ],
)
def test_run_and_test_agree_on_one_cuda(cards, installed, told, make, slurm, tmp_path):
    if cards:
        slurm(**{"nvidia-smi": "\n".join(f"echo '{card}'" for card in cards)})
    for name in installed:
        (tmp_path / f".venv/lib/python3/site-packages/{name}-1.0.dist-info").mkdir(parents=True)
    assert make(".venv/.run", ".venv/.test").returncode == 0
    assert [line.strip() for line in (tmp_path / "told").read_text().splitlines()] == told


def test_a_second_make_installs_nothing(make, tmp_path):
    for target in (".venv/.test", ".venv/.run", ".venv/.test"):
        make(target)
    assert (tmp_path / "told").read_text() == "install .[test]\n"


def test_an_old_python_is_named_and_its_environment_is_set_aside(make, slurm, tmp_path):
    slurm(old='[ "$1" = --version ] && echo Python 3.9.18', new=f'[ "$1" = -m ] && mkdir "$3" || {sys.executable} "$@"')
    shutil.copy(tmp_path / "bin/old", tmp_path / ".venv/bin/python")
    (tmp_path / ".venv/pyvenv.cfg").touch()
    refused = make("run", "PYTHON=old")
    assert refused.returncode and "needs Python 3.11 or later, and old is Python 3.9.18" in refused.stderr
    assert make(".venv/.for-cpu", "PYTHON=new").returncode == 0
    assert [path.name for path in (tmp_path / ".venv").iterdir()] == [".for-cpu"]
    assert len(list(tmp_path.glob(".venv-old-*/pyvenv.cfg"))) == 1


def test_small_figures_stay_in_their_ledgers_and_a_strangers_stays_out(make, tmp_path):
    png, results = io.BytesIO(), tmp_path / "results"
    Image.radial_gradient("L").convert("RGB").save(png, "png")
    outputs.write("study", results, {"a/figure.png": png.getvalue()})
    (results / "a/mine.png").write_bytes(png.getvalue())
    done = make("small-figures", "--old-file=.venv/.run", f"BIN={Path(sys.executable).parent}")
    assert done.returncode == 0, done.stderr
    files = sorted(results.glob("a/*.png"))
    assert [Image.open(io.BytesIO(file.read_bytes())).mode for file in files] == ["P", "P"]
    assert [outputs.wrote("study", file) for file in files] == [True, False]
