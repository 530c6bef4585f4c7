"""What passes to and from a worker: a call of one of its methods, and a reply or a failure."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Concatenate, Generic, ParamSpec, TypeVar

from rolloutbench.errors import InputError, RunError

if TYPE_CHECKING:
    from rolloutbench.workers.worker import Worker

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


class Call(Generic[Value]):
    """As in `Call(Worker.hold, True)`. The method's signature types the arguments and the reply."""

    def __init__(
        self,
        method: Callable[Concatenate["Worker", Arguments], Value],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> None:
        self.method: Callable[..., Value] = method
        self.args, self.kwargs = args, kwargs
        self.ticket = 0  # set as it is sent; its reply has the same


@dataclass(frozen=True)
class Reply(Generic[Value]):
    ticket: int
    value: Value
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
