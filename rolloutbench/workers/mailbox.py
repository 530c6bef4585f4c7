"""A worker's loop: decodes whenever it has requests, and answers calls between passes."""

from collections.abc import Callable, Sequence
from queue import SimpleQueue
from time import perf_counter

from rolloutbench.ports import Abort, Chunk, Generate, Generated, Span
from rolloutbench.types import Phase
from rolloutbench.workers.calls import Call, Reply
from rolloutbench.workers.worker import Worker


class Mailbox:
    def __init__(self, worker: Worker, send: Callable[[object], None]) -> None:
        self._worker, self._send = worker, send
        self._busy = False
        self._since = 0.0  # the start of the decoding that has not been reported

    @property
    def _decoding(self) -> bool:
        return self._busy and not self._worker.held

    def serve(self, inbox: "SimpleQueue[Generate | Abort | Call]") -> None:
        while True:
            if self._decoding and inbox.empty():
                if chunks := self._worker.engine.step():
                    self._report(chunks)
                continue
            message = inbox.get()
            if not self._decoding:
                self._since = perf_counter()
            if isinstance(message, Generate):
                for request in message.requests:
                    self._worker.engine.add(request)
                self._busy = True
            elif isinstance(message, Abort):
                aborted = map(self._worker.engine.abort, message.request_ids)
                if chunks := [chunk for chunk in aborted if chunk]:
                    self._report(chunks)
            else:
                self._answer(message)

    def _report(self, chunks: Sequence[Chunk]) -> None:
        now, engine = perf_counter(), self._worker.engine
        span = Span(self._worker.index, Phase.ROLLOUT, self._since, now)
        self._send(Generated(span, tuple(chunks), engine.take_work()))
        self._since, self._busy = now, engine.busy

    def _answer(self, call: Call) -> None:
        if self._decoding:
            self._report(())
        start = perf_counter()
        value = call.method(self._worker, *call.args, **call.kwargs)
        self._worker.synchronize()  # so that a span holds its own kernels, and no others
        self._since = perf_counter()
        self._send(Reply(call.ticket, value, start, self._since))
