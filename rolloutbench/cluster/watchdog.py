"""Notices workers that owe an answer and have fallen silent."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from threading import Event, Thread
from time import monotonic

from rolloutbench.errors import HungError, RunError
from rolloutbench.types import Phase

STEPS = 10  # a silence may last so many times the run's longest step,
LEAST_S = 120.0  # and always this long
UNKNOWN_S = 3600.0  # the least before the first step is over, and for work off the clock
_LOOK_EVERY_S = 1.0


class Watchdog:
    """It has a thread, because a frozen worker can also block the sending of a message."""

    def __init__(self, owing: Callable[[], Mapping[int, str]], kill: Callable[[int], None]) -> None:
        """`owing` gives the phase, or the work off the clock, of each worker that is waited for."""
        self._owing, self._kill = owing, kill
        self._since: float | None = None
        self._verdict: str | None = None
        self._closed = Event()
        self.restart(None)
        Thread(target=self._watch, name="watchdog", daemon=True).start()

    def restart(self, timeout_s: float | None) -> None:
        """For a new run. A `timeout_s` replaces the one that scales."""
        self._timeout_s, self._longest_s, self._last_s = timeout_s, 0.0, 0.0

    def step_ended(self, at_s: float) -> None:
        self._longest_s, self._last_s = max(self._longest_s, at_s - self._last_s), at_s

    def patience_s(self, owed: Iterable[str]) -> float:
        known = self._longest_s and set(owed) <= set(Phase)
        return self._timeout_s or max(LEAST_S if known else UNKNOWN_S, STEPS * self._longest_s)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._since = monotonic()
        try:
            yield
        except RunError:
            if self._verdict:
                raise HungError(self._verdict) from None
            raise
        finally:
            self._since = None

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(_LOOK_EVERY_S):
            if not (since := self._since) or monotonic() - since < _LOOK_EVERY_S:
                continue
            owing = self._owing()
            if owing and monotonic() - since > (patience_s := self.patience_s(owing.values())):
                silent = ", ".join(f"worker {w} in {what}" for w, what in sorted(owing.items()))
                self._verdict = (
                    f"no answer came for {patience_s:.0f} s from {silent}. If that is slowness and "
                    "no hang, set train.worker_timeout_s"
                )
                for worker in owing:
                    self._kill(worker)
                return
