"""A worker's process: `python -m rolloutbench.workers.process INDEX SOCKET MEMORY CORES`.

It ends the moment its socket closes, so it cannot outlive the coordinator, however that died.
"""

import gc
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from rolloutbench.workers.calls import Failure


def _listen(connection: Connection, inbox: "SimpleQueue[Any]") -> None:
    try:
        while True:
            inbox.put(connection.recv())
    except (EOFError, OSError):
        pass
    except Exception:
        traceback.print_exc()
    os._exit(0)


def main(index: str, socket: str, memory: str, cores: str) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, map(int, cores.split(",")))
    signal.signal(signal.SIGTERM, lambda *_: None)  # Slurm signals all; the coordinator decides
    connection = Connection(int(socket))
    inbox: SimpleQueue[Any] = SimpleQueue()
    listener = threading.Thread(target=_listen, args=(connection, inbox), daemon=True)
    listener.start()
    gc.disable()  # until the models are loaded: collecting meanwhile is a quarter of the start-up
    try:
        import rolloutbench.workers.device  # noqa: F401  (now, while other workers import too)
        from rolloutbench.workers.mailbox import Mailbox
        from rolloutbench.workers.stores import SharedMemory
        from rolloutbench.workers.worker import Worker

        worker = Worker(int(index), SharedMemory(int(memory)), "127.0.0.1")
        Mailbox(worker, connection.send).serve(inbox)
    except Exception as error:
        with suppress(OSError):
            connection.send(Failure.of(error))
        listener.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
