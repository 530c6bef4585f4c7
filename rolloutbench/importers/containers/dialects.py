"""The ways in which trainers print a step's metrics."""

import json
import math
import re

from rolloutbench.importers.containers.lines import Dialect, Line, number
from rolloutbench.importers.containers.rows import add_object
from rolloutbench.importers.sheet import Collector

MAX_BLOCK_LINES = 5000  # after which a table or dictionary that never closed is given up

_ITEM = re.compile(r"""['"]([^'"\n]{1,300})['"]: ?([^,}\n]{1,80})""")


def _items(collector: Collector, text: str) -> list[tuple[str, float]]:
    found = ((key, number(value)) for key, value in _ITEM.findall(text) if collector.wants(key))
    return [(key, value) for key, value in found if value is not None]


def _goes_on_naming(value: str) -> bool:
    """Whether a key's colon is within a data set's name. If not, a progress bar may follow."""
    name = value.rpartition(":")[0]
    return number(value) is None or ("/" in name and " " not in name)


class Pairs(Dialect):
    """`step:3 - key:value - key:value`, as verl prints."""

    marks = (r"step: ?\d+ - ",)
    _START = re.compile(r"(?<![\w/])step: ?(\d{1,12}) - (?=\S)", re.IGNORECASE)
    _UNFINISHED = re.compile(r"(?:\d[.e]|e[-+]|\([^()]*)$", re.IGNORECASE)

    def __init__(self, collector: Collector) -> None:
        super().__init__(collector)
        self._previous = ""
        self._last_keys: set[str] = set()

    def feed(self, line: Line) -> None:
        if not (start := self._START.search(line.text)):
            return
        body = line.text[start.start() :].rstrip()
        if body == self._previous:
            self.collector.notes.append("Lines that are printed twice in a row count once.")
            return
        pieces = body.split(" - ")[1:]
        last, _, value = pieces[-1].partition(":") if pieces else ("", "", "")
        if line.ended and len(self._last_keys) < 1000:
            self._last_keys.add(last)
        inner = f" - {last}:" in self._previous and last not in self._last_keys
        if not line.ended and (inner or number(value) is None or self._UNFINISHED.search(value)):
            self.note_cut()
            pieces = pieces[:-1]
        pairs, wants, unwanted = [], self.collector.wants, self.collector.unwanted
        for piece in pieces:
            key, colon, value = piece.partition(":")
            if key in unwanted:
                continue
            if ":" in value and "/" in key and _goes_on_naming(value):
                key, colon, value = piece.rpartition(":")
            # Prose that a model wrote has no slash in what looks like its keys.
            is_key = colon and ("/" in key or " " not in key)
            if is_key and wants(key) and (found := number(value)) is not None:
                pairs.append((key, found))
        if pairs:
            self._previous = body
            self.collector.add(int(start[1]), pairs, line.clock)


class Dictionaries(Dialect):
    """`perf 3: {...}` as slime prints, and `Global step 3: {...}` as OpenRLHF does."""

    marks = (r": \{",)
    _START = re.compile(
        r"\b(?:perf|rollout|eval|global step|eval at step|global_step) (\d{1,12})"
        r"(?:, eval_metrics)?: \{",
        re.IGNORECASE,
    )
    _previous = ""

    def feed(self, line: Line) -> None:
        if not (start := self._START.search(line.text)):
            return
        body = line.text[start.start() :]
        if "}" not in body:
            self.note_cut()
        elif body != self._previous:
            self._previous = body
            self.collector.add(int(start[1]), _items(self.collector, body), line.clock)


class _Block(Dialect):
    """A heading with the step's number, and its metrics on the lines below."""

    def __init__(self, collector: Collector) -> None:
        super().__init__(collector)
        self.step: int | None = None
        self.clock = math.nan
        self.pairs: list[tuple[str, float]] = []

    def keep(self, pairs: list[tuple[str, float]]) -> None:
        if len(self.pairs) < MAX_BLOCK_LINES:
            self.pairs += pairs

    def finish(self) -> None:
        if self.step is not None:
            self.collector.add(self.step, self.pairs, self.clock)
        self.pairs, self.open = [], False

    def close(self) -> None:
        if self.pairs:
            self.collector.notes.append("The last step is cut short, and is left out.")


class Indented(_Block):
    """`Step 3:` and then a dictionary with a key on each line, as SkyRL prints."""

    marks = ("- step ",)
    _START = re.compile(r" - Step (\d{1,12}): *$", re.IGNORECASE)
    _left = 0

    def feed(self, line: Line) -> None:
        if start := self._START.search(line.text):
            self.step, self.clock, self.pairs = int(start[1]), line.clock, []
            self.open, self._left = True, MAX_BLOCK_LINES
        elif self.open:
            self._left -= 1
            self.open = self._left > 0
            if line.text.lstrip().startswith(("{'", "'")):
                self.keep(_items(self.collector, line.text))
                if line.text.rstrip().endswith("}"):
                    self.finish()


class Boxes(_Block):
    """`Train step 3/100 done.` and then tables drawn with box characters, as AReaL prints."""

    marks = ("train step ", "│", "╘")
    _START = re.compile(r"Train step (\d{1,12})/\d{1,12} done", re.IGNORECASE)

    def feed(self, line: Line) -> None:
        if start := self._START.search(line.text):
            self.finish()
            self.step, self.clock = int(start[1]), line.clock
        elif "╘" in line.text:
            self.finish()
        elif self.step is not None:
            cells = [cell.strip() for cell in line.text.split("│")[1:-1]]
            values = map(number, cells[1::2])
            self.keep([(k, v) for k, v in zip(cells[::2], values, strict=False) if v is not None])


class Bullets(_Block):
    """`=== Step 3/100 ===` and then a bullet for each value, as NeMo-RL prints."""

    marks = ("= step ", "= epoch ", "•")
    _START = re.compile(r"={5} (Step|Epoch) (\d{1,12})/\d", re.IGNORECASE)
    _BULLET = re.compile(r"\s*• ([^:\n]{1,80}): (\S{1,40})( \([\d.]{1,8}%\))?")
    # The keys under which the same trainer logs these values elsewhere.
    _KEYS = (
        ("total step time", "timing/train/total_step_time"),
        ("total validation time", "timing/validation/total_validation_time"),
        ("accuracy", "validation/accuracy"),
        ("avg reward", "train/reward"),
        ("mean generation length", "train/mean_gen_tokens_per_sample"),
    )
    _before = 0  # steps of earlier epochs, since the heading counts within one

    def feed(self, line: Line) -> None:
        if start := self._START.search(line.text):
            count = int(start[2])
            if start[1].lower() == "epoch":
                self._before = (self.step or 0) if count > 1 else 0
                return
            if self.step is None:
                self.step = self._before + count - 1
            self.finish()
            self.step = self._before + count
        elif line.ended and (bullet := self._BULLET.match(line.text)):
            timer = f"timing/train/{bullet[1]}" if bullet[3] else None
            key = dict(self._KEYS).get(bullet[1].lower(), timer)
            if key and (value := number(bullet[2])) is not None:
                self.keep([(key, value)])

    def close(self) -> None:
        self.finish()


class JsonLines(Dialect):
    """An object on each line, as verl's file logger, prime-rl and W&B's histories write."""

    marks = ('step"',)

    def feed(self, line: Line) -> None:
        text = line.text.strip().removesuffix(",")
        if not text.startswith("{"):
            return
        try:
            row = json.loads(text)
        except (ValueError, RecursionError):
            if line.ended:
                self.collector.notes.append("Lines that are not valid JSON are left out.")
            else:
                self.note_cut()
            return
        add_object(self.collector, row)
