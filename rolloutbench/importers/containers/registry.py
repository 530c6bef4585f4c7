"""The containers that show what they are at their start. Any other file is a table or a console."""

from collections.abc import Callable
from dataclasses import dataclass

from rolloutbench.files.stream import Stream
from rolloutbench.importers.containers import events, rows
from rolloutbench.importers.sheet import Collector, Sheet


@dataclass(frozen=True)
class Container:
    file_name: str  # a pattern in lower case, by which the search of a folder finds such files
    holds: Callable[[Stream], bool]  # may look only at the stream's `head`
    read: Callable[[Stream, Collector, str], Sheet]  # the text is the run's name


CONTAINERS = (
    Container(r"tfevents.*", events.is_events, events.read_events),
    Container(r"^trainer_state\.json", rows.is_state, rows.read_state),
)
