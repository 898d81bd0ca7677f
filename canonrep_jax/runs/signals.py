"""Turn Ctrl-C and SIGTERM into a request that the loop honours at its next safe point."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class StopRequest:
    """The first signal received, if any. Schedulers and shells often send several."""

    signum: signal.Signals | None = None
    made_at: float = 0.0

    def receive(self, signum: int, _frame: object) -> None:
        if not self.signum:
            self.signum, self.made_at = signal.Signals(signum), time.monotonic()

    def seconds_waiting(self) -> float:
        return time.monotonic() - self.made_at if self.signum else 0.0


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    """Only the main thread can receive signals. In another, the request is never made."""
    request = StopRequest()
    handled = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {signum: signal.signal(signum, request.receive) for signum in handled}
    try:
        yield request
    finally:
        for signum, handler in previous.items():
            signal.signal(signum, handler)
