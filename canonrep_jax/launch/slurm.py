"""A sweep as a job array, through submitit."""

import math
import shlex
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path

import psutil
import submitit
from submitit.core.utils import FailedJobError

from canonrep_jax.config.cluster import Cluster
from canonrep_jax.config.condition import Condition, compile_key
from canonrep_jax.errors import CanonrepError, SettingError
from canonrep_jax.folders import sweep_folder
from canonrep_jax.folders.sweep_folder import Entries
from canonrep_jax.launch import sweep_worker
from canonrep_jax.launch.loop import deferred_signals
from canonrep_jax.launch.sweep_plan import SweepPlan, count, with_peers
from canonrep_jax.launch.sweep_worker import SweepOptions
from canonrep_jax.tasks.user_data import Copy
from canonrep_jax.training import hardware
from canonrep_jax.training.packing import RUNS_PER_CORE, runs_that_pay

JOB_NAME = "canonrep"
MAX_JOBS = 1000  # per array: Slurm's default MaxArraySize
MAX_TIMEOUTS = 100
WARNING_SECONDS = 45  # before the time limit: long enough to save
COMMON = {"signal_delay_s": WARNING_SECONDS, "stderr_to_stdout": True}


@dataclass(eq=False)
class Job(submitit.helpers.Checkpointable):
    """Some conditions of one compile group. Requeued, it simply starts again: their folders hold the progress."""

    path: Path
    conditions: dict[str, Condition]
    options: SweepOptions
    cached: bool = field(default_factory=hardware.cache_in_use)  # as where it is submitted

    def __call__(self) -> None:
        warning = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        # submitit ignores SIGTERM, which would leave a job that is cancelled or preempted early running on.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        hardware.skip_cuda_without_a_card()
        if self.cached:  # in the folder for this node's processor
            hardware.use_compilation_cache()
        plan = SweepPlan(self.path, self.conditions)
        sweep_worker.note_failures(plan)
        print(plan.opening(), flush=True)
        received = sweep_worker.work(plan, self.options._replace(verbose=True), warning).received
        if warning in received:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # which requeueing sends
            signal.raise_signal(warning)  # all is saved, so submitit's own handler may requeue and exit
        if received:  # cancelled, or preempted, in which case Slurm requeues
            raise SystemExit(128 + received[0])
        if plan.failed:
            raise CanonrepError(f"these conditions failed: {', '.join(plan.failed)}")


def slurm_queue() -> set[str]:
    """Ask squeue for the ids of our jobs, since a cluster need not have the accounting that submitit asks."""
    command = ["squeue", "--noheader", "--all", "--array", f"--name={JOB_NAME}", "--format=%i"]
    try:
        return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", str(error)).strip()
        raise CanonrepError(f"could not ask Slurm what is queued, so nothing was submitted: {cause}") from None


def local_queue(logs: Path) -> set[str]:
    """Find the ids of our local jobs, which are those of the processes that control them."""
    return {str(each.pid) for each in psutil.process_iter(["cmdline"]) if str(logs) in (each.info["cmdline"] or ())}


class Submitter:
    def __init__(self, plan: SweepPlan, cluster: Cluster, options: SweepOptions) -> None:
        """Checks what it can, and writes nothing."""
        self.plan, self.cluster, self.options = plan, cluster, options
        shared = cache(Copy)  # so that a job reads each file of rows once
        self.conditions = {name: each.with_rows_in(plan.path, shared) for name, each in plan.conditions.items()}
        self.path = plan.path.absolute()
        self.on_slurm = cluster.executor == "slurm"
        self.gpus, self.cpus = cluster.job_gpus, cluster.job_cpus
        if "%" in str(self.path):
            raise SettingError("out", f"Slurm would read the % in {self.path} as a pattern; choose another folder")
        if not str(self.path).isprintable():
            problem = f"{str(self.path)!r} has a line break or a control character, which would break a job's script"
            raise SettingError("out", f"{problem}; choose another folder")
        self.visible = [] if self.on_slurm else hardware.visible_gpus()
        if not self.on_slurm and self.gpus > len(self.visible):
            raise SettingError("gpus", f"{self.gpus} is more than the {len(self.visible)} that are visible here")
        if self.on_slurm and submitit.SlurmExecutor.affinity() < 0:
            raise SettingError("executor", "Slurm's commands are not on this machine; run this on a login node")

    def jobs(self, names: Iterable[str]) -> list[Job]:
        by_key = defaultdict(list)
        jobs = []
        for name in names:
            condition = self.conditions[name]
            by_key[compile_key(condition.config, condition.pieces)].append(name)
        fewest = math.ceil(len(self.plan.conditions) / MAX_JOBS)
        for group in by_key.values():
            config = self.conditions[group[0]].config
            slots = self.gpus * runs_that_pay(config) or RUNS_PER_CORE * self.cpus
            needed = math.ceil((config.vmap_width or 1) / config.num_seeds)
            size = self.cluster.conditions_per_job or max(slots // config.num_seeds, needed, fewest)
            if size < needed:
                raise SettingError("conditions_per_job", f"a vmap width of {config.vmap_width} takes {needed}")
            conditions = with_peers(self.conditions, most=size)
            for first in range(0, len(group), size):
                jobs.append(Job(self.path, {name: conditions[name] for name in group[first:][:size]}, self.options))
        return jobs

    def local_executor(self, number: int) -> submitit.Executor:
        """Make the executor of the job with this number. The jobs take this process's GPUs in turn.

        Left to itself, submitit would put every job on the first GPU, and start none more than six times. So its
        controller is started here, in the place of the shell that would start it.
        """
        logs = self.path / sweep_folder.LOGS
        own = range(number * self.gpus, (number + 1) * self.gpus)
        environment = {
            "CUDA_VISIBLE_DEVICES": ",".join(self.visible[i % len(self.visible)] for i in own),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # since jobs may share one
            "SUBMITIT_LOCAL_WITH_SHELL": "",
        }
        script = f"import sys, submitit.local.local as x; x.Controller(sys.argv[1]).run({MAX_TIMEOUTS + 1})"
        command = ["env", *(f"{k}={v}" for k, v in environment.items()), sys.executable, "-c", script, str(logs)]
        local = submitit.LocalExecutor(logs, MAX_TIMEOUTS)
        local.update_parameters(timeout_min=self.cluster.time_limit, setup=[f"exec {shlex.join(command)}"], **COMMON)
        return local

    def slurm_executor(self) -> submitit.Executor:
        logs = self.path / sweep_folder.LOGS
        cluster = self.cluster
        slurm = submitit.SlurmExecutor(logs, MAX_TIMEOUTS)
        slurm.update_parameters(
            **COMMON,
            gpus_per_node=self.gpus or None,
            array_parallelism=MAX_JOBS,  # submitit would let only 256 run at once
            job_name=JOB_NAME,
            partition=cluster.partition,
            cpus_per_task=self.cpus,
            mem=f"{cluster.job_gb}G",
            time=cluster.time_limit,
            wckey=None,
            srun_args=[f"--cpus-per-task={self.cpus}"],  # some versions of srun do not inherit it
            additional_parameters={"requeue": True},
        )
        return slurm

    def submit(self, entries: Entries) -> str:
        """Submit the conditions that are neither finished nor queued, and say what was done. Hold the sweep's lock."""
        plan, executor = self.plan, self.cluster.executor
        queue = slurm_queue() if self.on_slurm else local_queue(self.path / sweep_folder.LOGS)
        active = {f"{executor}:{id}" for id in queue}
        unfinished = [run.path.name for run in plan.waiting]
        queued = {name for name in unfinished if entries.get(name, {}).get("job") in active}
        jobs = self.jobs(name for name in unfinished if name not in queued)
        with deferred_signals():  # a job that was not recorded would be submitted again
            try:
                with submitit.helpers.clean_env():  # or else jobs submitted from within a job inherit its resources
                    if self.on_slurm:
                        handles = self.slurm_executor().submit_array(jobs) if jobs else []
                    else:
                        handles = [self.local_executor(i).submit(job) for i, job in enumerate(jobs)]
            except FailedJobError as error:
                raise CanonrepError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from None
            ids = {name: each.job_id for job, each in zip(jobs, handles, strict=True) for name in job.conditions}
            planned = plan.entries
            submitted = {name: planned[name] | {"job": f"{executor}:{id}"} for name, id in ids.items()}
            sweep_folder.enrol(self.path, planned | submitted)
        for name in chain(ids, queued):
            sweep_folder.note_failure(self.path, name, None)
        new = f"{len(ids)} submitted in {count(len(jobs), 'job')}"
        if handles:
            new += f" ({handles[0].job_id}{', ...' * (len(handles) > 1)})"
        head = (
            f"{count(len(plan.conditions), 'condition')}: {len(plan.finished)} finished, {len(queued)} queued, {new}."
        )
        where = f"Logs are in {plan.path / sweep_folder.LOGS}. The report command shows the progress of {plan.path}"
        return "\n".join([head, *plan.failures(), where])
