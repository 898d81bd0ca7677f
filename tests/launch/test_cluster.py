"""Sweeps in other processes: on several devices, killed, and as submitit's jobs."""

import json
import os
import shlex
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from helpers import PATIENCE, ROOT, TINY, as_flags, assert_same_run, contents, summary, tiny, wait_until

from canonrep_jax import CanonrepError, Cluster, cli, grid, load, sweep
from canonrep_jax.config.condition import Condition
from canonrep_jax.folders import checkpoints
from canonrep_jax.launch.slurm import Submitter

pytestmark = pytest.mark.slow


def test_a_sweep_killed_on_four_devices_resumes_on_one(tmp_path):
    settings = TINY | {"lam": "0,0.1,1", "num_seeds": 3, "eval_every": 100, "checkpoint_every": 70, "vmap_width": 2}
    command = [sys.executable, ROOT / "experiments/sweep.py", *as_flags(settings | {"steps": 10**8, "out": tmp_path})]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            wait_until(
                lambda: any(summary(x.parent)["steps_done"] > 100 for x in tmp_path.glob("*/summary.json")), process
            )
        finally:
            process.kill()
        assert b"4 devices" in process.stdout.read()
    saved = [checkpoints.restore(path)["history.step"] for path in tmp_path.glob("*/checkpoints")]
    conditions = grid(**settings | {"steps": int(max(saved)) + 30})
    resumed, whole = sweep(conditions, out=tmp_path), sweep(conditions, out=tmp_path / "whole")
    for name in whole.runs:  # sharding changes the last bits, and another batch or seed would change the second digit
        ours, theirs = (np.load(result.path / name / "batches.npz")["loss"] for result in (resumed, whole))
        np.testing.assert_allclose(ours, theirs, rtol=3e-3, strict=True)
    assert resumed.metrics.step.tolist() == whole.metrics.step.tolist()


def test_a_job_that_is_warned_saves_and_requeues_and_nothing_is_submitted_twice(tmp_path, capsys):
    out, settings = tmp_path / "a b", TINY | {"lam": "0,1", "steps": 3000, "eval_every": 500}
    settings |= {"num_seeds": 1}  # so that both are in one pack, even on a single core
    flags = as_flags(settings | {"executor": "local", "out": out})
    assert cli.run("sweep", flags) == cli.run("sweep", flags) == 0
    first, _, second, _ = capsys.readouterr().out.splitlines()
    assert "0 finished, 0 queued, 2 submitted in 1 job" in first
    assert "0 finished, 2 queued, 0 submitted" in second
    (job,) = {entry["job"] for entry in json.loads((out / "sweep.json").read_text())["conditions"].values()}
    controller = psutil.Process(int(job.removeprefix("local:")))
    try:
        wait_until(lambda: any(out.glob("*/snapshots/step_100.npz")))
        controller.children()[0].send_signal(signal.SIGUSR2)  # as Slurm does before the time limit
        controller.wait(PATIENCE)
    finally:
        for process in [*controller.children(), controller] if controller.is_running() else []:
            process.kill()
    log = "".join(path.read_text() for path in (out / "logs").glob("*.out"))
    assert log.count("- Requeued job") == 1, log
    assert cli.run("sweep", flags) == 0
    assert "2 finished, 0 queued, 0 submitted" in capsys.readouterr().out
    for name, whole in sweep(grid(**settings), out=tmp_path / "whole").runs.items():
        assert len(json.loads((out / name / "config.json").read_text())["starts"]) == 2
        assert_same_run(out / name, whole.path)
        assert (out / name / "curves.png").exists()


def test_slurm_gets_an_array_of_what_is_not_queued(slurm, tmp_path, capsys):
    resources = {"executor": "slurm", "partition": "a100", "gpus": 2, "time_limit": "4h", "conditions_per_job": 2}
    flags = as_flags(TINY | resources | {"task": "add,div", "lam": "0,0.1,1", "out": tmp_path / "out"})
    assert cli.run("sweep", flags) == 0
    assert "6 submitted in 4 jobs (7_0, ...)" in capsys.readouterr().out  # no job mixes two shapes
    for flag in ("array=0-3%4", "partition=a100", "gpus-per-node=2", "time=240", "requeue", "signal=USR2@45"):
        assert f"#SBATCH --{flag}\n" in (tmp_path / "script").read_text()
    assert set(load(tmp_path / "out").summary.status) == {"pending"}

    slurm(squeue="echo 7_0; echo 7_3")
    assert cli.run("sweep", flags) == 0
    assert "3 queued, 3 submitted in 2 jobs" in capsys.readouterr().out

    before = contents(tmp_path / "out")
    slurm(squeue="echo Unable to contact slurm controller >&2; exit 1")
    assert cli.run("sweep", flags) == 1
    assert "nothing was submitted: Unable to contact" in capsys.readouterr().err
    assert contents(tmp_path / "out") == before
    slurm(squeue="", sbatch="echo invalid partition specified >&2; exit 1")
    assert cli.run("sweep", flags) == 1
    assert "Slurm refused the jobs: invalid partition specified" in capsys.readouterr().err


def test_local_jobs_take_the_visible_gpus_in_turn_and_start_again_as_often_as_the_docs_say(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-b")
    plan = SimpleNamespace(path=tmp_path / "it's mine", conditions={"any": Condition.of({})})
    submitter = Submitter(plan, Cluster(executor="local", gpus=1), None)
    for number in range(3):
        executor = submitter.local_executor(number)
        log = shlex.quote(str(tmp_path / f"{number}.log"))  # in place of Python: note the GPU, and ask to be requeued
        executor.python = "sh -c " + shlex.quote(
            f"echo $CUDA_VISIBLE_DEVICES >> {log}; test $(wc -l < {log}) = 9 || exit 144"
        )
        psutil.Process(int(executor.submit(print).job_id)).wait(PATIENCE)
    assert [(tmp_path / f"{i}.log").read_text().split() for i in range(3)] == [["5"] * 9, ["GPU-b"] * 9, ["5"] * 9]
    with pytest.raises(CanonrepError, match="gpus: 3 is more than the 2 that are visible"):
        Submitter(plan, Cluster(executor="local", gpus=3), None)


@pytest.mark.parametrize("name", ["a\n#SBATCH --mail-user=x", "a\rb"])
def test_a_line_break_in_the_folders_name_reaches_no_script(name, slurm, tmp_path):
    with pytest.raises(CanonrepError, match=r"^out: .*line break"):
        sweep([tiny()], out=tmp_path / name, cluster=Cluster(executor="slurm"))
    assert [file.name for file in tmp_path.iterdir()] == ["bin"]
