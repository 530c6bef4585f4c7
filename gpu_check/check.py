"""Runs stages one after another, within one limit of time, and keeps what each leaves."""

import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

from gpu_check import ROOT
from gpu_check.stages import Stage

REPORT, LOG = "README.md", "log.txt"
PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"


@dataclass(frozen=True)
class Outcome:
    stage: str
    result: str
    seconds: float = 0.0
    note: str = ""


@dataclass
class Check:
    """The folder is up to date after every stage, whatever ends the check."""

    heading: str
    out: Path
    scratch: Path
    environment: Mapping[str, str]
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return all(outcome.result == PASSED for outcome in self.outcomes)

    def run(self, stage: Stage, limit_s: float) -> None:
        if limit_s <= 0:
            self.note(Outcome(stage.name, SKIPPED, note="no time was left"))
            return
        start, command = monotonic(), [sys.executable, "-m", *stage.words]
        try:
            code = self._execute(command, limit_s)
        finally:
            printed = [self._read("errors"), self._read("output")]
            with (self.out / LOG).open("a", encoding="utf-8") as log:
                print(self._public(f"$ python -m {shlex.join(stage.words)}"), file=log)
                print(*printed, sep="", file=log)
        for name, source in stage.keeps.items():
            if text := self._read(source):
                (self.out / name).write_text(text, encoding="utf-8")
        if code is None:
            fault: str | None = f"stopped after {limit_s:.0f} s"
        elif code:
            last = (printed[0].strip() or printed[1].strip()).rpartition("\n")[2]
            fault = f"exit code {code}: {last[:300]}"
        else:
            fault = self._fault(stage)
        self.note(
            Outcome(stage.name, FAILED if fault else PASSED, monotonic() - start, fault or "")
        )

    def note(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        line = f"{outcome.result:<8}{outcome.stage:<20}{outcome.seconds:4.0f} s  {outcome.note}"
        print(line.rstrip(), flush=True)
        rows = [
            f"| {each.stage} | {each.result} | {each.seconds:.0f} | {each.note.replace('|', '/')} |"
            for each in self.outcomes
        ]
        table = ["| stage | result | seconds | note |", "|---|---|---|---|", *rows]
        text = "\n".join(
            [self.heading, "", *table, "", f"`{LOG}` has each command and its output.\n"]
        )
        (self.out / REPORT).write_text(self._public(text), encoding="utf-8")

    def _execute(self, command: list[str], limit_s: float) -> int | None:
        """None if it ran out of time. Nothing that it started stays on a GPU for the next."""
        with (
            (self.scratch / "output").open("wb") as output,
            (self.scratch / "errors").open("wb") as errors,
        ):
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd=self.scratch,
                env=self.environment,
                start_new_session=True,
            )
        try:
            return process.wait(limit_s)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _fault(self, stage: Stage) -> str | None:
        try:
            return stage.fault(self.scratch)
        except (OSError, ValueError, LookupError, SyntaxError) as error:
            return f"its result cannot be read ({error!r})"

    def _read(self, name: str) -> str:
        file = self.scratch / name
        return self._public(file.read_text("utf-8", "replace")) if file.exists() else ""

    def _public(self, text: str) -> str:
        """Without the paths of this machine and its user."""
        names = {self.scratch: "SCRATCH", ROOT: ".", Path(sys.prefix): "PYTHON", Path.home(): "~"}
        for path in sorted(names, key=lambda path: -len(path.parts)):
            if path.name:  # not the root
                text = re.sub(rf"(?<![\w/.]){re.escape(str(path))}\b(?!-)", names[path], text)
        return text
