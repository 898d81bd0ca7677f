"""What to ask a cluster for."""

from dataclasses import dataclass

from canonrep_jax import parsing
from canonrep_jax.config.fields import read_settings, setting
from canonrep_jax.errors import SettingError
from canonrep_jax.parsing import choice, integer

MIN_MINUTES = 2  # a job is warned up to 75 seconds before its limit, and has to have started by then


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """The resources of each job that `sweep` submits.

    Args:
        executor: "slurm", or "local" to rehearse the jobs as background processes.
        partition, gpus, cpus, mem_gb: What to ask Slurm for. None is the cluster's default, or is chosen automatically.
        time_limit: The minutes after which a job saves and requeues itself, or text such as "4h".
        conditions_per_job: None takes as many as fill a job's devices.

    >>> Cluster(partition="gpu", time_limit="4h").time_limit
    240
    """

    executor: str = setting(
        "slurm", choice("slurm", "local"), "submit jobs to slurm, or local to rehearse them as background processes"
    )
    partition: str | None = setting(None, parsing.slurm_name, "the Slurm partition (auto: the cluster's default)")
    gpus: int | None = setting(None, integer(0, 64), "GPUs per job (auto: 1 on Slurm, 0 for local)")
    cpus: int | None = setting(None, integer(1, 4096), "CPU cores per Slurm job (auto: 4)")
    mem_gb: int | None = setting(None, integer(1), "GB of host memory per Slurm job (auto: 16)")
    time_limit: int | str = setting(
        120, parsing.minutes, "per job, after which it saves and requeues: minutes, 4h, 4:00:00 or 1-00:00:00"
    )
    conditions_per_job: int | None = setting(None, integer(1), "conditions per job (auto: what fills its devices)")

    def __post_init__(self) -> None:
        read_settings(self)
        if int(self.time_limit) < MIN_MINUTES:
            raise SettingError("time_limit", f"a job needs at least {MIN_MINUTES} minutes to get anywhere")
        for name in ("partition", "cpus", "mem_gb"):
            if self.executor == "local" and getattr(self, name) is not None:
                raise SettingError(name, "has no effect with the local executor")

    @property
    def job_gpus(self) -> int:
        return int(self.executor == "slurm") if self.gpus is None else self.gpus

    @property
    def job_cpus(self) -> int:
        return self.cpus or 4

    @property
    def job_gb(self) -> int:
        return self.mem_gb or 16
