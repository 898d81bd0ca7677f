"""Turn Ctrl-C and SIGTERM into a request that the loop honours at its next safe point."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class StopRequest:
    """The signals received, in order. Schedulers and shells often send several."""

    received: list[signal.Signals] = field(default_factory=list)
    made_at: float = 0.0

    def __call__(self) -> bool:
        return bool(self.received)

    def receive(self, signum: int, _frame: object) -> None:
        self.made_at = self.made_at or time.monotonic()
        self.received.append(signal.Signals(signum))

    def seconds_waiting(self) -> float:
        return time.monotonic() - self.made_at if self.received else 0.0


@contextmanager
def deferred_signals(*others: signal.Signals) -> Iterator[StopRequest]:
    """Only the main thread can receive signals. In another, the request is never made."""
    request = StopRequest()
    handled = (signal.SIGINT, signal.SIGTERM, *others) if threading.current_thread() is threading.main_thread() else ()
    previous = {signum: signal.signal(signum, request.receive) for signum in handled}
    try:
        yield request
    finally:
        for signum, handler in previous.items():
            signal.signal(signum, handler)
