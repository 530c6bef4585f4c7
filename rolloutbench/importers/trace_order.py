"""Puts a trace in order, whatever order it came in, without holding all of it.

Rows are dealt by a hash of their prompt into parts that fit in memory, through one temporary
file. So a part holds every row of each of its prompts.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rolloutbench.errors import InputError
from rolloutbench.record.run import Ints

PART_ROWS = 500_000
MAX_PARTS = 1024
MAX_PART_ROWS = 2**25

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_BYTE_HASHES = np.random.default_rng(0).integers(2**16, size=256, dtype=np.uint16)

Item = TypeVar("Item")


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Makes the next item in another thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def deal(batches: Iterable[pa.RecordBatch], rows: int, where: str) -> Iterator[pa.Table]:
    parts = min(-(-rows // PART_ROWS), MAX_PARTS)
    if parts <= 1:
        if held := list(batches):
            yield pa.Table.from_batches(held)
        return
    try:
        yield from _through_file(batches, parts, where)
    except OSError as error:
        raise InputError(
            f"{where}: sorting it needs temporary space in {tempfile.gettempdir()} ({error}); "
            "set TMPDIR to a folder with room"
        ) from None


def _through_file(batches: Iterable[pa.RecordBatch], parts: int, where: str) -> Iterator[pa.Table]:
    pieces: dict[int, list[int]] = defaultdict(list)
    sizes = np.zeros(parts, np.int64)
    with tempfile.TemporaryFile() as file:
        writer, written = None, 0
        for batch in ahead(_filled(batches)):
            writer = writer or pa.ipc.new_file(file, batch.schema)
            part_of = (_hashes(batch["prompt_id"]) * GOLDEN >> np.uint64(32)).view(np.int64)
            part_of *= parts
            part_of >>= 32
            counts = np.bincount(part_of, minlength=parts)
            dealt = batch.take(_places(part_of))
            for part, (start, end) in enumerate(pairwise([0, *counts.cumsum()])):
                if end > start:
                    writer.write_batch(dealt.slice(start, end - start))
                    pieces[part].append(written)
                    written += 1
            sizes += counts
            if sizes.max() > MAX_PART_ROWS:
                raise InputError(
                    f"{where}: a few prompts have more than the limit of {MAX_PART_ROWS:,} "
                    "rollouts between them; check that prompt_id names the prompt"
                )
        if writer is None:
            return
        writer.close()
        reader = pa.ipc.open_file(file)
        for part in sorted(pieces):
            yield pa.Table.from_batches(map(reader.get_batch, pieces[part]))


def _filled(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Small batches joined, or each would leave a crumb in every part."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= PART_ROWS:
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            held = []
    if held:
        yield from pa.Table.from_batches(held).combine_chunks().to_batches()


def _hashes(ids: pa.Array) -> NDArray[np.uint64]:
    if pa.types.is_integer(ids.type):
        numbers = np.asarray(ids).view(np.uint64)
        return numbers ^ (numbers >> np.uint64(32))
    _, ends, data = ids.buffers()
    offsets = np.frombuffer(ends, np.int32)[ids.offset : ids.offset + len(ids) + 1]
    values = _BYTE_HASHES[np.frombuffer(data, np.uint8)[: offsets[-1]]]
    return np.add.reduceat(values, offsets[:-1], dtype=np.uint16).astype(np.uint64)


def codes(labels: pa.ChunkedArray) -> Ints:
    """Numbers that are equal where the labels are, and in the labels' order."""
    if pa.types.is_integer(labels.type):
        return np.asarray(labels.fill_null(0))
    encoded = labels.combine_chunks().fill_null("").dictionary_encode()
    return np.asarray(pc.rank(encoded.dictionary)).astype(np.int64)[np.asarray(encoded.indices)]


def order(keys: Sequence[Ints]) -> Ints:
    """The order of the rows by these keys, the first key first. One packed key sorts fastest."""
    packed, room = np.zeros(len(keys[0]), np.int64), 2**63
    for key in keys:
        low = int(key.min())
        span = int(key.max()) - low + 1
        if span > 2**32:
            distinct, key = np.unique(key, return_inverse=True)
            low, span = 0, len(distinct)
        if span > room:
            return np.lexsort(keys[::-1])
        if span > 1:
            packed *= span
            packed += key - low
            room //= span
    return _places(packed) if room >= 2 * len(packed) else np.argsort(packed)


def _places(key: Ints) -> Ints:
    """A stable argsort, several times faster: each row's place rides in its key's low bits."""
    bits = (len(key) - 1).bit_length()
    key <<= bits
    key |= np.arange(len(key))
    key.sort()
    key &= 2**bits - 1
    return key


def changes(key: NDArray[np.generic]) -> NDArray[np.bool_]:
    """True at the first row of each stretch of equal values."""
    first = np.ones(len(key), np.bool_)
    first[1:] = key[1:] != key[:-1]
    return first
