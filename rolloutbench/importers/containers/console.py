"""A console log or JSON Lines, read as a stream: memory grows with its steps, not its size."""

import re

from rolloutbench.files.stream import Stream
from rolloutbench.files.text import passages
from rolloutbench.importers.containers import dialects, dumps
from rolloutbench.importers.containers.lines import Line
from rolloutbench.importers.sheet import Collector, Sheet

_DIALECTS = (
    dumps.Nested,
    dumps.Dotted,
    dumps.Command,
    dumps.Devices,
    dialects.Pairs,
    dialects.Dictionaries,
    dialects.Indented,
    dialects.Boxes,
    dialects.Bullets,
    dialects.JsonLines,
)


def read_console(stream: Stream, collector: Collector, name: str, container: str) -> Sheet:
    readers = [dialect(collector) for dialect in _DIALECTS]
    marks = {reader: [re.compile(mark) for mark in reader.marks] for reader in readers}
    cut = False
    for passage in passages(stream):
        lower = passage.lower()
        # Most of a log is noise, so marks are sought in the whole passage before any line.
        present = [(each, [m.search for m in marks[each] if m.search(lower)]) for each in readers]
        present = [(each, searches) for each, searches in present if searches or each.open]
        if not present:
            continue
        ended, rows = passage.endswith("\n"), len(collector)
        for raw, low in zip(passage.split("\n"), lower.split("\n"), strict=True):
            line = None
            for reader, searches in present:
                if raw and (reader.open or any(search(low) for search in searches)):
                    line = line or Line.of(raw, ended)
                    reader.feed(line)
        cut = not ended and len(collector) > rows
    for reader in readers:
        reader.close()
    if stream.cut:
        collector.notes.append("The gzip data ends early; what came before is read.")
    return collector.sheet(name, container, cut=cut)
