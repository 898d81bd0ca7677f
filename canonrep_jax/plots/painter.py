"""Draw several figures side by side, each in a process of its own.

A process that runs JAX cannot fork. It starts a helper instead, which loads matplotlib meanwhile, and forks for it.
"""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

from canonrep_jax import plots
from canonrep_jax.plots import Drawing

Drawings = Mapping[str, Drawing]


class Paint(Protocol):
    def __call__(self, drawings: Drawings, in_time: Callable[[], bool] = ...) -> dict[str, bytes]:
        """Return the content of each figure that is done while there is time."""


def _here(drawings: Drawings, in_time: Callable[[], bool] = lambda: True) -> dict[str, bytes]:
    return {name: drawing.rendered() for name, drawing in drawings.items() if in_time()}


def _in_forks(drawings: Drawings, in_time: Callable[[], bool] = lambda: True) -> dict[str, bytes]:
    if len(drawings) < 2:
        return _here(drawings, in_time)
    for drawing in drawings.values():
        getattr(plots, drawing.function)  # so that it is imported once
    with ProcessPoolExecutor(len(drawings), multiprocessing.get_context("fork")) as pool:
        return dict(zip(drawings, pool.map(Drawing.rendered, drawings.values()), strict=True))


def _by_helper(helper: Connection, drawings: Drawings, in_time: Callable[[], bool] = lambda: True) -> dict[str, bytes]:
    try:
        helper.send(drawings)
        while in_time():
            if helper.poll(0.1):
                return helper.recv()
    except (EOFError, OSError):  # drawing here says what is wrong
        return _here(drawings, in_time)
    return {}


@contextmanager
def painter(is_needed: bool = True) -> Iterator[Paint]:
    """Yield the function that draws. Enter this before the work whose results it will draw.

    A program that has loaded matplotlib may have styled it, and so draws all figures itself.
    """
    if not is_needed or "matplotlib" in sys.modules:
        yield _here
        return
    if "jax" not in sys.modules:
        yield _in_forks
        return
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        helper = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "OPENBLAS_NUM_THREADS": "1"},
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of Ctrl-C; it ends by itself when this process does
        )
    with helper, ours:
        try:
            yield partial(_by_helper, ours)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(helper.pid, signal.SIGKILL)


def _serve(caller: Connection) -> None:
    gc.set_threshold(100_000)  # as in the commands
    from canonrep_jax.plots import inside, spectra, style, sweep  # noqa: F401  (while there is time)

    figure, (ax,) = style.panels(1, 1, "the fonts and the parser of formulas load on first use")
    ax.set_yscale("log")
    style.rendered(figure)
    while True:
        caller.send(_in_forks(caller.recv()))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
