"""A run's figures, drawn by two processes at once. The second loads matplotlib while the first still compiles."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from canonrep_jax import plots
from canonrep_jax.folders import outputs
from canonrep_jax.results.loading import Result, load_run

SLOWEST = "deviation.png"  # it takes as long as the others together

Paint = Callable[[Result, Callable[[], bool]], None]  # given the run, and what says whether there is still time


def _paint(result: Result, names: Sequence[str], in_time: Callable[[], bool]) -> None:
    for name in names:
        if in_time():
            outputs.write_if_free(result.path, name, plots.draw(name, result))


@contextmanager
def painter(path: Path, names: Sequence[str]) -> Iterator[Paint]:
    """Start the second process, and yield the function that draws. Enter this before training.

    A program that has loaded matplotlib may have styled it, and so draws all figures itself.
    """
    if SLOWEST not in names or "matplotlib" in sys.modules or outputs.is_in_the_way(outputs.REPORT, path / SLOWEST):
        yield lambda result, in_time: _paint(result, names, in_time)
        return

    def paint(result: Result, in_time: Callable[[], bool]) -> None:
        assert helper.stdin
        with suppress(BrokenPipeError), helper.stdin:
            helper.stdin.write(b"go" if in_time() else b"")
        _paint(result, [name for name in names if name != SLOWEST], in_time)
        while helper.poll() is None and in_time():
            time.sleep(0.01)
        if helper.returncode:  # drawing it here says what is wrong
            _paint(result, [SLOWEST], in_time)

    helper = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, path.absolute()],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of Ctrl-C; it ends by itself when this process does
    )
    with helper:
        try:
            yield paint
        finally:
            helper.kill()


if __name__ == "__main__":
    import canonrep_jax.plots.spectra  # noqa: F401  (and so matplotlib, while there is time)

    if sys.stdin.buffer.read(1):  # and not to its end, since a process that the run has forked may hold it open
        _paint(load_run(sys.argv[1]), [SLOWEST], lambda: True)
    os._exit(0)  # taking matplotlib down would keep the run waiting
