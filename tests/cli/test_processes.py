"""The real command in real processes: killed, signalled, locked out, and out of disk."""

import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from helpers import PATIENCE, ROOT, TINY, as_flags, assert_same_run, contents, summary, tiny, wait_until
from PIL import Image

from canonrep_jax import CanonrepError, train
from canonrep_jax.folders import checkpoints, run_folder
from canonrep_jax.folders.history import History, section

pytestmark = pytest.mark.slow

ENDLESS = {"steps": 10**8, "eval_every": 100, "stop_early": False}


@contextmanager
def grok(out, launcher=(), **changes):
    command = [
        *launcher,
        sys.executable,
        ROOT / "experiments/grok.py",
        *as_flags(TINY | ENDLESS | {"figures": False} | changes),
        f"--out={out}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def saved_step(out):
    return History.from_arrays(section("history", checkpoints.restore(out / "checkpoints"))).step


def assert_resumes_as_if_never_stopped(out, tmp_path):
    settings = ENDLESS | {"steps": saved_step(out) + 150}
    train(tiny(out=out, **settings))
    train(tiny(out=tmp_path / "uninterrupted", **settings))
    assert_same_run(out, tmp_path / "uninterrupted")


def test_kill_9_in_the_middle_of_a_save(tmp_path):
    out = tmp_path / "run"
    with grok(out, checkpoint_every=70, figures=True) as process:
        wait_until((out / "summary.json").exists, process)
        with pytest.raises(CanonrepError, match="another process is writing"):
            train(tiny(out=out))
        wait_until(lambda: summary(out)["steps_done"] >= 140, process)
        wait_until(lambda: any((out / "checkpoints").glob("*tmp*")), process)
        process.kill()
    assert saved_step(out) >= summary(out)["steps_done"] >= 140
    assert_resumes_as_if_never_stopped(out, tmp_path)
    assert len(list((out / "checkpoints").iterdir())) == 2


def test_kill_9_in_a_fork_with_a_mask_noise_and_schedules(tmp_path):
    np.save(tmp_path / "mask.npy", np.random.default_rng(0).random((12, 12)) < 0.5)
    data = {"frac": 0.3, "train_mask": tmp_path / "mask.npy", "label_noise": 0.2}
    train(tiny(out=tmp_path / "trunk", snapshot_steps=[10], **data))
    out, fork = tmp_path / "run", {"frac": 0.3, "init_from": f"{tmp_path / 'trunk'}@10", "cosine_steps": 10**5}
    fork |= {"lam_from": 50, "lam_until": 250}
    (tmp_path / "mask.npy").unlink()
    with grok(out, checkpoint_every=70, **fork) as process:
        wait_until((out / "summary.json").exists, process)
    settings = ENDLESS | fork | {"steps": saved_step(out) + 250}
    train(tiny(out=tmp_path / "uninterrupted", **settings))
    shutil.rmtree(tmp_path / "trunk")
    assert train(tiny(out=out, **settings)).metrics.corrupted_acc.notna().all()
    assert_same_run(out, tmp_path / "uninterrupted")


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_says_how_to_resume(signum, tmp_path):
    out = tmp_path / "run"
    with grok(out, checkpoint_every=10**8, figures=signum == signal.SIGINT) as process:
        next(line for line in process.stdout if line.startswith("step    100"))
        process.send_signal(signum)
        process.send_signal(signum)
        _, errors = process.communicate(timeout=PATIENCE)
    step = saved_step(out)
    assert step >= 100
    assert process.returncode == -signum
    assert (
        errors == f"stopped by {signum.name} at step {step}, which is saved in {out}. Run the same command to resume.\n"
    )
    assert (summary(out)["steps_done"], summary(out)["stop_reason"]) == (step, "interrupted")
    assert_resumes_as_if_never_stopped(out, tmp_path)


def test_ctrl_c_at_start_up_is_not_lost_inside_a_garbage_collection():
    script = """
import gc, signal
from canonrep_jax import cli
from canonrep_jax.cli import grok
grok.main = lambda args: gc.callbacks.append(lambda *_: signal.raise_signal(signal.SIGINT)) or gc.collect()
cli.run("grok", [])
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (-signal.SIGINT, "stopped\n")


def test_a_full_disk_is_an_error_that_loses_nothing(tmp_path):
    out = tmp_path / "run"
    train(tiny(out=out, **ENDLESS | {"steps": 100}))
    before = (out / "metrics.csv").read_bytes()
    small_files_only = ["sh", "-c", 'ulimit -f 16 && unset JAX_COMPILATION_CACHE_DIR && exec "$@"', "sh"]
    with grok(out, small_files_only, steps=200, snapshot_steps="none", compilation_cache=False) as process:
        _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 1
    assert (
        errors
        == f"error: could not save a checkpoint in {out}/checkpoints: File too large. Earlier checkpoints are intact\n"
    )
    assert (saved_step(out), (out / "metrics.csv").read_bytes()) == (100, before)
    assert_resumes_as_if_never_stopped(out, tmp_path)


def test_files_are_replaced_together_or_not_at_all(tmp_path):
    run_folder.write(tmp_path, {"a": b"old", "b": b"old"})
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(CanonrepError, match="could not save"):
            run_folder.write(tmp_path, {"a": b"new", "b": bytes(2**21)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


def test_importing_changes_no_global_state_and_help_needs_no_jax():
    script = """
import signal, sys
from absl import flags
from canonrep_jax import cli
assert all(cli.run(command, ["--help"]) == 0 for command in cli.COMMANDS) and "jax" not in sys.modules
import jax, matplotlib
options, style, handler = dict(jax.config.values), repr(matplotlib.rcParams), signal.getsignal(signal.SIGINT)
from canonrep_jax import train
assert all(jax.config.values[name] == value for name, value in options.items())
assert (style, handler) == (repr(matplotlib.rcParams), signal.getsignal(signal.SIGINT))
assert "task" not in flags.FLAGS
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("flags", [["--f=x0"], ["--help"]])
def test_a_reader_that_has_left_causes_no_traceback(flags):
    command = [sys.executable, ROOT / "experiments/analyze_boolean.py", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", -signal.SIGPIPE)


def test_kill_9_with_a_found_structure(tmp_path, monkeypatch):
    out, found = tmp_path / "run", {"structure": "found", "modes": "auto", "frac": 0.6}
    with grok(out, checkpoint_every=70, **found) as process:
        wait_until((out / "summary.json").exists, process)
        wait_until(lambda: summary(out)["steps_done"] >= 140, process)
        process.kill()
    settings = ENDLESS | found | {"steps": saved_step(out) + 150}
    assert train(tiny(out=tmp_path / "uninterrupted", **settings)).summary["found_group"] == ["cyclic:12"] * 2
    monkeypatch.setattr("canonrep_jax.tasks.group_search.search", lambda *_: pytest.fail("it searched again"))
    train(tiny(out=out, **settings))
    assert_same_run(out, tmp_path / "uninterrupted")


def test_kill_9_with_samples_and_a_curriculum(tmp_path):
    out, words = tmp_path / "run", {"task": "mul", "length": 6, "answers": "all", "frac": 0.3}
    words |= {"samples": 300, "sparse_share": 0.5, "eval_samples": 100, "target_lam": 0.01}
    with grok(out, checkpoint_every=70, **words) as process:
        wait_until((out / "summary.json").exists, process)
        wait_until(lambda: summary(out)["steps_done"] >= 140, process)
        process.kill()
    settings = ENDLESS | words | {"steps": saved_step(out) + 150}
    train(tiny(out=tmp_path / "uninterrupted", **settings))
    train(tiny(out=out, **settings))
    assert_same_run(out, tmp_path / "uninterrupted")


def test_a_run_answers_before_it_plots_loads_only_what_it_needs_and_leaves_no_painter(tmp_path):
    """Its callback leaves a process behind that holds the pipe to the other painter open."""
    script = f"""
import multiprocessing, psutil, sys, time
from canonrep_jax import Config, train
from canonrep_jax.results import labels
loaded = lambda: [name for name in ("matplotlib", "scipy", "sympy", "bs4") if name in sys.modules]
labels.standing = lambda result: f"loaded {{loaded()}}"
child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[{2 * PATIENCE}])
train(Config(**{TINY | {"task": "add", "steps": 0, "out": str(tmp_path)}}), callback=lambda _: child.start())
child.kill()
child.join()
print(loaded(), psutil.Process().children(recursive=True))
"""
    done = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True, timeout=PATIENCE)
    assert "loaded []\nResults and plots" in done.stdout and done.stdout.endswith("\n[] []\n")
    assert all(Image.open(tmp_path / f"{name}.png").width > 500 for name in ("curves", "deviation", "spectrum"))
