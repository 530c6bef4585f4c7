"""Notices who else used the cores that a timing was taken on."""

from contextlib import suppress
from time import perf_counter

import psutil

from rolloutbench.workers import hardware

TOLERATED = 0.2  # of the cores' time
_SHORTEST_S = 2.0  # the system counts in hundredths of a second, too coarse for a shorter run


class Contention:
    def __init__(self) -> None:
        self._start, self._before = perf_counter(), _lost_seconds()

    def crowding(self) -> str | None:
        """Other programs here, which make the timing unreliable."""
        return self._warning(0, "Other programs took {:.0%} of the cores' time meanwhile.")

    def theft(self) -> str | None:
        """A virtual machine's host. That is noise between runs, which the intervals carry."""
        return self._warning(1, "The host of this virtual machine took {:.0%} of the cores' time.")

    def _warning(self, index: int, words: str) -> str | None:
        seconds = perf_counter() - self._start
        share = (_lost_seconds()[index] - self._before[index]) / (seconds * len(hardware.cores()))
        return words.format(share) if seconds >= _SHORTEST_S and share > TOLERATED else None


def _lost_seconds() -> tuple[float, float]:
    """To other programs, and to the host."""
    ours = set(hardware.cores())
    cores = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in ours]
    others = sum(times.user + times.nice + times.system for times in cores)
    this = psutil.Process()
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.Error):
            others -= sum(process.cpu_times()[:4])
    return others, sum(getattr(times, "steal", 0.0) for times in cores)
