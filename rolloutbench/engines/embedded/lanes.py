"""Many emulated replicas on one real device, at the price of one.

Each replica is an engine of its own, and all share one model and one cache. A pass's tokens are not
needed until its virtual time is up, so one forward pass computes all the passes that have begun.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import torch

from rolloutbench.engines.embedded.decoder import Decoder, Slots
from rolloutbench.engines.embedded.engine import EmbeddedEngine
from rolloutbench.ports import Chunk


class _Lane:
    """One replica's view of the shared cache. Its slots are taken from a common pool as needed."""

    def __init__(self, shared: Decoder, free: list[int], unused: Iterator[int]) -> None:
        self._shared, self._free, self._unused = shared, free, unused
        self._slots: list[int] = []
        self.model, self.caches = shared.model, shared.caches

    def place(self, slots: Slots) -> list[int]:
        while len(self._slots) <= max(slots):
            self._slots.append(self._free.pop() if self._free else next(self._unused))
        return [self._slots[slot] for slot in slots]

    def release(self) -> None:
        self._free += self._slots
        self._slots.clear()

    def extend(
        self, slots: Slots, starts: Sequence[int], rows: Sequence[Sequence[int]], logits: bool
    ) -> torch.Tensor:
        return self._shared.extend(self.place(slots), starts, rows, logits)

    def copy(self, sources: Sequence[int], targets: Sequence[int], length: int) -> None:
        self._shared.copy(self.place(sources), self.place(targets), length)


class Lanes:
    def __init__(
        self, count: int, shared: Decoder, new_engine: Callable[[Decoder], EmbeddedEngine]
    ) -> None:
        self._shared = shared
        free: list[int] = []
        unused = itertools.count()
        self._lanes = [_Lane(shared, free, unused) for _ in range(count)]
        self.engines = [new_engine(lane) for lane in self._lanes]
        self._begun: list[int] = []
        self._chunks: dict[int, list[Chunk]] = {}

    def begin(self, index: int) -> None:
        """The engine must be busy."""
        self.engines[index].prepare()
        self._begun.append(index)

    def end(self, index: int) -> list[Chunk]:
        if index not in self._chunks:
            self.catch_up()
        if not self.engines[index].busy:
            self._lanes[index].release()
        return self._chunks.pop(index)

    @torch.inference_mode()
    def catch_up(self) -> None:
        """Compute every pass that has begun."""
        if not self._begun:
            return
        slots, starts, rows, draws, ends = [], [], [], [], [0]
        for index in self._begun:
            own_starts, own_rows = self.engines[index].inputs()
            slots += self._lanes[index].place(range(len(own_rows)))
            starts += own_starts
            rows += own_rows
            draws += self.engines[index].draws()
            ends.append(len(draws))
        logits = self._shared.extend(slots, starts, rows, logits=True)
        tokens, logprobs = self.engines[0].sample(logits, draws)
        for index, start, end in zip(self._begun, ends, ends[1:], strict=False):
            self._chunks[index] = self.engines[index].commit(tokens[start:end], logprobs[start:end])
        self._begun.clear()
