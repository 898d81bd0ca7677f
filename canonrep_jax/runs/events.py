"""TensorBoard's event files: a directory per seed, made from the history and then kept up with it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from canonrep_jax.runs import folder
from canonrep_jax.runs.history import Arrays
from canonrep_jax.runs.recorder import Listener, RunRecorder


@contextmanager
def event_files(recorder: RunRecorder) -> Iterator[Listener]:
    """Each start writes them anew, so they hold no step twice and none that a crash has lost."""
    from tensorboard.summary import Writer  # an extra

    path, history = recorder.path.absolute(), recorder.history
    folder.remove_events(path)
    with ExitStack() as stack:
        directories = [str(folder.seed_events(path, seed)) for seed in recorder.schedule.axes["seed"]]
        writers = [stack.enter_context(closing(Writer(each))) for each in directories]

        def write(step: int, row: Arrays) -> None:
            for i, writer in enumerate(writers):
                for name in (name for name, values in row.items() if values.ndim == 1):
                    writer.add_scalar(name, row[name][i], step)
                writer.flush()

        evaluations = history.evaluations
        for i, step in enumerate(history.eval_steps):
            write(int(step), {name: values[i] for name, values in evaluations.items()})
        yield write
