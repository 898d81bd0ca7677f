"""Start a planned sweep, here or on a cluster."""

from canonrep_jax import plots
from canonrep_jax.errors import Interrupted, require_extra
from canonrep_jax.launch import sweep_progress, worker
from canonrep_jax.launch.sweep_plan import SweepPlan
from canonrep_jax.launch.worker import SweepOptions
from canonrep_jax.results.loading import Sweep, load_sweep
from canonrep_jax.runs import folder, sweep_folder
from canonrep_jax.settings.cluster import Cluster


def launch(plan: SweepPlan, cluster: Cluster | None, options: SweepOptions) -> Sweep:
    def say(text: str) -> None:
        if options.verbose:
            print(text, flush=True)

    if cluster:
        require_extra("executor", "slurm")
        from canonrep_jax.launch.submit import Submitter  # and so submitit

        submitter = Submitter(plan, cluster, options)
    with sweep_folder.locked(plan.path), sweep_folder.keeping_data(plan.path, plan.entries):
        plots.set_aside_older_figures(plan.path)
        if cluster:  # first, so that nothing has changed if the cluster refuses
            say(sweep_progress.submitted(plan, *submitter.submit(sweep_folder.inspect(plan.path))))
        else:
            sweep_folder.enrol(plan.path, plan.entries)
        worker.note_failures(plan)
        for name in ("", sweep_folder.FAILED, *plan.finished):
            folder.clear_leftovers(plan.path / name)
    worker.write_summary(plan.path)
    if cluster:
        return load_sweep(plan.path)
    say(sweep_progress.opening(plan))
    if received := worker.work(plan, options).received:
        raise Interrupted(received[0], f"with all steps so far saved in {plan.path}")
    result = load_sweep(plan.path)
    say(sweep_progress.closing(plan, result))
    return result
