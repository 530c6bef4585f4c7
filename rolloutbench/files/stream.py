"""A file, a pipe or standard input, read once from its start and unpacked if it is gzip."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from rolloutbench.errors import InputError

MIB = 2**20
MAX_BYTES = 32 * 1024 * MIB  # unpacked
STANDARD_INPUT = Path("-")

_DAMAGED = "the gzip data is damaged or cut short; copy it again"


class Stream:
    """`head` is the first MiB, by which a caller chooses how to read the whole."""

    def __init__(self, path: Path, file: Any) -> None:
        self.path = path
        self.cut = False  # gzip data that ends early, as that of a job still running does
        self._file = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        self._size = 0
        self._ahead = io.BytesIO()
        self.head = self.read(MIB)
        self._ahead = io.BytesIO(self.head)

    def read(self, size: int) -> bytes:
        """Fewer than `size` bytes only at the end."""
        data = bytearray(self._ahead.read(size))
        try:
            # gzip's own `read` would drop what it has unpacked before a cut.
            while len(data) < size and (block := self._file.read1(size - len(data))):
                data += block
                self._size += len(block)
        except EOFError:
            self.cut = True
        if self._size > MAX_BYTES:
            raise InputError(f"{self.path}: larger than the limit of {MAX_BYTES >> 30} GiB")
        return bytes(data)

    def whole(self, max_bytes: int) -> bytes:
        content = io.BytesIO()
        while content.write(self.read(MIB)):
            if content.tell() > max_bytes:
                raise InputError(f"{self.path}: larger than the limit of {max_bytes / MIB:g} MiB")
        if self.cut:
            raise InputError(f"{self.path}: {_DAMAGED}")
        return content.getvalue()


@contextmanager
def open_stream(path: Path, stdin: bool = False) -> Iterator[Stream]:
    """With `stdin`, the path `-` is standard input."""
    piped = stdin and path == STANDARD_INPUT
    path = Path("standard input") if piped else path
    try:
        with nullcontext(sys.stdin.buffer) if piped else path.open("rb") as file:
            yield Stream(path, file if hasattr(file, "peek") else io.BufferedReader(file))
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except IsADirectoryError:
        raise InputError(f"{path}: this is a folder; name a file") from None
    except (gzip.BadGzipFile, zlib.error):
        raise InputError(f"{path}: {_DAMAGED}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
