"""Start a planned sweep, here or on a cluster, and keep its folder's own files up to date."""

import signal
from importlib import import_module

from canonrep_jax import plots
from canonrep_jax.errors import Interrupted, require_extra
from canonrep_jax.loading import Sweep, load_sweep
from canonrep_jax.runs import folder
from canonrep_jax.runs.signals import StopRequest, deferred_signals
from canonrep_jax.sweeps import folder as sweep_folder
from canonrep_jax.sweeps import progress
from canonrep_jax.sweeps.agenda import Agenda
from canonrep_jax.sweeps.cluster_config import Cluster
from canonrep_jax.sweeps.worker import Worker, write_summary
from canonrep_jax.wiring import Callback


def work(agenda: Agenda, callback: Callback | None, verbose: bool, *signals: signal.Signals) -> StopRequest:
    """Train, then write the summary and the figures. The result says which signals cut that short."""
    with deferred_signals(*signals) as stop:
        Worker(agenda, stop, callback, verbose).run()
        write_summary(agenda.path)
        for name, picture in () if stop() else plots.draw_sweep(load_sweep(agenda.path)):
            folder.write(agenda.path, {name: picture}, guest=True)
            if stop():
                break
    return stop


def note_findings(agenda: Agenda) -> None:
    """Which folders planning found unusable, and which finished after all."""
    for name in (*agenda.finished, *agenda.failed):
        sweep_folder.note_failure(agenda.path, name, agenda.failed.get(name))


def launch(agenda: Agenda, cluster: Cluster | None, callback: Callback | None, verbose: bool) -> Sweep:
    def say(text: str) -> None:
        if verbose:
            print(text, flush=True)

    if cluster:
        require_extra("executor", "slurm")
        submitter = import_module("canonrep_jax.sweeps.cluster").Submitter(agenda, cluster, callback)
    with sweep_folder.locked(agenda.path):
        entries = sweep_folder.enrol(agenda.path, agenda.entries)
        note_findings(agenda)
        if cluster:
            say(progress.submitted(agenda, *submitter.submit(entries)))
    write_summary(agenda.path)
    if cluster:
        return load_sweep(agenda.path)
    say(progress.opening(agenda))
    if received := work(agenda, callback, verbose).received:
        raise Interrupted(received[0], f"with all steps so far saved in {agenda.path}")
    result = load_sweep(agenda.path)
    say(progress.closing(agenda, result))
    return result
