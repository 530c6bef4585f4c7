"""A crew is the workers of one cluster, wherever they run, and what passes to and from them."""

import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from rolloutbench.errors import InputError, RunError


@dataclass(frozen=True, slots=True)
class Call:
    ticket: int
    name: str  # of a method of Worker
    args: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Reply:
    ticket: int
    value: Any
    start_s: float
    end_s: float


@dataclass(frozen=True, slots=True)
class Failure:
    kind: type[InputError | RunError]
    message: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        if isinstance(error, InputError | RunError):
            return cls(type(error), str(error))
        exhausted = ("out of memory", "can't allocate memory")
        if isinstance(error, MemoryError) or any(words in str(error) for words in exhausted):
            return cls(
                RunError,
                "a worker ran out of memory. Lower rollout.max_batch or train.micro_batch_tokens, "
                "or set train.gradient_checkpointing, train.lora_rank or train.sharded; "
                "`rolloutbench doctor` estimates what fits",
            )
        if isinstance(error, OSError):
            return cls(RunError, f"a worker failed: {error}")
        return cls(RunError, "a worker failed:\n" + "".join(traceback.format_exception(error)))


class Crew(Protocol):
    size: int
    threads: int  # of each worker
    same_host: bool  # as the coordinator, so with its clock and its files

    def send(self, worker: int, message: object) -> None:
        """A `Call`, `Generate` or `Abort`. A worker takes them in order."""

    def post(self, message: object) -> None:
        """From another thread of this process: have `receive` give this message."""

    def receive(self) -> list[tuple[int | None, Any]]:
        """Wait for messages. Each comes with its worker, or with None if it was posted."""

    def offer(self, path: Path) -> Any:
        """What a worker's store turns back into this file or folder."""

    def close(self) -> None: ...
