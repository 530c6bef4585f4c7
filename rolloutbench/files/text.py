"""A user's file as text, whichever editor or shell saved it."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from rolloutbench.errors import InputError
from rolloutbench.files.stream import MIB, Stream, open_stream

MAX_TEXT_BYTES = 16 * MIB
MAX_LINE_CHARACTERS = MIB

_BLOCK = 2**16
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]{4,}")

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    with open_stream(path) as stream:
        return decode(stream.whole(max_bytes), str(path))


def decode(data: bytes, where: str) -> str:
    """Text with no byte order mark, and with every line ended by a line feed."""
    encoding = declared_encoding(data)
    try:
        text = data.decode(encoding) if encoding else _utf8_or_windows(data)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{where}: byte {error.start} is not valid text; save the file as UTF-8"
        ) from None
    if "\0" in text:
        raise InputError(f"{where}: this is not a text file; save it as UTF-8 text")
    return text.lstrip("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def head_text(stream: Stream) -> str:
    """How the stream starts, in lower case, for telling what it holds."""
    text = stream.head.decode(declared_encoding(stream.head) or "utf-8", "replace")
    return unfenced(_as_printed(text)).lower()


def passages(stream: Stream) -> Iterator[str]:
    """The text in runs of whole lines. Only the last may lack its line feed.

    Bytes that are not text are replaced, and of an overlong line only the end is kept.
    """
    blocks = iter(lambda: stream.read(_BLOCK), b"")
    encoding, rest = declared_encoding(stream.head) or "utf-8", ""
    for text in map(_as_printed, codecs.iterdecode(blocks, encoding, "replace")):
        end = text.rfind("\n") + 1
        if end:
            yield rest + text[:end]
        rest = text[end:] if end else (rest + text)[-MAX_LINE_CHARACTERS:]
    if rest:
        yield rest


def unfenced(text: str) -> str:
    """Without the Markdown fence that a pasted snippet may bring. Line numbers stay as they are."""
    if text.startswith("```") and (body := text.rstrip()).endswith("\n```"):
        return body[body.index("\n") : -3]
    return text


def _as_printed(text: str) -> str:
    """A carriage return ends a line too, since that is how a progress bar redraws itself."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\0", "").replace("\ufeff", "").replace("\u00a0", " ")


def declared_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # UTF-16 with no mark shows by the zero half of its ASCII characters.
    head = data[:4096]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 50 and max(even, odd) > 4 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _utf8_or_windows(data: bytes) -> str:
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        # Neither UTF-8 with one bad byte nor another script may turn into wrong letters. Western
        # text has no four different accents in a row, and Cyrillic or Chinese has little else.
        foreign = any(len(set(run)) > 3 for run in _BEYOND_ASCII.findall(data))
        if foreign or not data[: error.start].isascii():
            raise
        return data.decode("cp1252")
