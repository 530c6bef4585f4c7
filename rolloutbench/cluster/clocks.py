"""Puts the times that workers report on the coordinator's clock."""

from threading import Lock
from time import perf_counter


class TrainingClock:
    """It can be stopped. Times of another host are never compared with it; only durations are."""

    def __init__(self, same_host: bool) -> None:
        self._same_host = same_host
        self._lock = Lock()  # the scoring thread reads the clock too
        self.restart()

    def restart(self, at_s: float = 0.0) -> None:
        self._origin = perf_counter() - at_s
        self._stopped_at: float | None = None
        self._last: dict[int, tuple[float, float]] = {}  # a worker's last end: its own, and ours

    def now(self) -> float:
        with self._lock:
            return (self._stopped_at or perf_counter()) - self._origin

    def stop(self) -> None:
        self._stopped_at = perf_counter()

    def resume(self) -> float:
        """Gives the seconds that it stood still."""
        with self._lock:
            seconds = perf_counter() - (self._stopped_at or perf_counter())
            self._origin += seconds
            self._stopped_at = None
        return seconds

    def place(self, worker: int, start_s: float, end_s: float) -> tuple[float, float]:
        """A stretch of work that has just been reported."""
        if self._same_host:  # all its processes read one monotonic clock
            return start_s - self._origin, end_s - self._origin
        own_end, end = self._last.get(worker, (None, 0.0))
        if self._stopped_at:  # a slow report has put the last end ahead of the clock
            return max(end, self.now()), max(end, self.now())
        seconds = end_s - start_s
        start = end if start_s == own_end else max(end, self.now() - seconds)
        self._last[worker] = (end_s, start + seconds)
        return start, start + seconds
