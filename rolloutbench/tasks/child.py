"""The reward process: a script that needs the standard library alone, so it starts at once.

It speaks JSON lines on a socket of its own, which nothing that a function prints can reach.
The first request holds the function's source, and each later one a list of calls. Every call
is answered at once, by a number or by the text of what went wrong, so that it can be timed.
"""

import json
import math
import reprlib
import signal
import socket
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

_MODULE = "rolloutbench_reward"


def serve(descriptor: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # Slurm signals all; the coordinator decides
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    requests = map(json.loads, channel.makefile("rb"))

    def reply(value: float | str) -> None:
        channel.sendall(json.dumps(value).encode() + b"\n")

    script = next(requests, None)
    if script is None:
        return
    function = _load(**script)
    if isinstance(function, str):
        reply(function)
        return
    reply(0.0)
    for calls in requests:
        for arguments in calls:
            reply(_call(function, arguments, script["file"]))


def _load(file: str, function: str, source: str) -> Callable[..., Any] | str:
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = file
    sys.argv = [file]
    if Path(file).parent != Path(__file__).parent:
        sys.path.insert(0, str(Path(file).parent))
    try:
        exec(compile(source, file, "exec"), vars(module))
    except BaseException as error:
        return _describe(error, file)
    found = getattr(module, function, None)
    if found is not None and callable(found):
        return found
    defined = [k for k, v in vars(module).items() if getattr(v, "__module__", None) == _MODULE]
    return f'has no function "{function}" (it defines: {", ".join(defined) or "nothing"})'


def _call(function: Callable[..., Any], arguments: list[str], file: str) -> float | str:
    try:
        value = function(*arguments)
        if hasattr(value, "__float__") and not isinstance(value, str) and math.isfinite(value):
            return float(value)
        return f"returned {reprlib.repr(value)}"
    except BaseException as error:
        return _describe(error, file)


def _describe(error: BaseException, file: str) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    place = f" at line {lines[-1]}" if lines else ""
    return f"raised {type(error).__name__}{place} ({str(error)[:500]})"


if __name__ == "__main__":
    try:
        serve(int(sys.argv[1]))
    except ConnectionError:
        sys.exit(1)
