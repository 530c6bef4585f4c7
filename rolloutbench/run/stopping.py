"""SIGTERM, as a scheduler sends it: a request to checkpoint at the end of the step, and stop."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event

from rolloutbench.errors import StoppedError

requested = Event()


@contextmanager
def on_sigterm(announce: Callable[[], object]) -> Iterator[None]:
    """For the main thread. A second SIGTERM ends the process at once."""

    def request(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        requested.set()
        announce()

    before = signal.signal(signal.SIGTERM, request)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        requested.clear()


def check() -> None:
    if requested.is_set():
        raise StoppedError
