"""A run's last checkpoint: when the next is due, and its files.

Writing checkpoint.json is the commit. It names every file that it needs, with a digest, and those
files are on the disk before it is. So a kill at any moment leaves the old checkpoint or the new.
"""

import hashlib
import shutil
from collections.abc import Iterable
from pathlib import Path
from time import monotonic

from pydantic import BaseModel

from rolloutbench.errors import CheckpointError, InputError, NewerFormatError
from rolloutbench.ports import Resumable
from rolloutbench.record.reader import read_model
from rolloutbench.record.schema import FORMAT_VERSION
from rolloutbench.record.store import RunWriter, flush, write_model
from rolloutbench.run.attempts import SNAPSHOTS
from rolloutbench.run.tape import StoredTape, read_values, write_values

FOLDER = "checkpoint"
EVERY_S = 300.0  # by default; or longer, so that checkpoints take at most this share of a run:
SHARE = 0.05
SPILL_EVERY_S = 60.0  # the tape leaves memory at least so often

_MANIFEST = "checkpoint.json"
_PENDING = "pending.zst"


class Checkpoint(BaseModel):
    format_version: int = FORMAT_VERSION
    step: int = 0
    clock_s: float = 0.0
    parts: int = 0  # of the record's tables, which hold the steps up to this one
    tapes: int = 0
    files: dict[str, str] = {}  # SHA-256, by path inside the run


def last_checkpoint(run: Path) -> Checkpoint:
    """It is at step 0 where there is none."""
    if not (run / FOLDER / _MANIFEST).exists():
        return Checkpoint()
    try:
        checkpoint = read_model(run / FOLDER / _MANIFEST, Checkpoint)
    except NewerFormatError:
        raise
    except InputError:
        raise CheckpointError(f"{_MANIFEST} is damaged") from None
    for name, digest in checkpoint.files.items():
        if not (run / name).is_file() or _digest(run / name) != digest:
            raise CheckpointError(f"{name} is missing or damaged")
    return checkpoint


class Checkpoints:
    """Those of one attempt at a run, which begins at `last`. Call `save` and `spill` in a pause."""

    def __init__(self, run: Path, last: Checkpoint, every: int | None) -> None:
        self._run, self._folder, self._last, self._every = run, run / FOLDER, last, every
        self._tapes = last.tapes
        self.tape = StoredTape(self._tape_files())
        self._saved_at = self._spilt_at = monotonic()
        self._took_s = 0.0

    def due(self, step: int, stopping: bool) -> bool:
        if self._every is None:
            return stopping or monotonic() - self._saved_at > max(EVERY_S, self._took_s / SHARE)
        return self._every > 0 and (stopping or step % self._every == 0)

    @property
    def spill_due(self) -> bool:
        return monotonic() - self._spilt_at > SPILL_EVERY_S

    def spill(self) -> None:
        if self._every != 0:
            self._folder.mkdir(exist_ok=True)
            self._tapes += 1
            write_values(self._tape_files()[-1], self.tape.new)
        self.tape.new.clear()
        self._spilt_at = monotonic()

    def save(self, step: int, clock_s: float, cluster: Resumable, writer: RunWriter) -> None:
        start, state = monotonic(), self._state(step)
        self.spill()
        writer.compact()
        shutil.rmtree(state, ignore_errors=True)  # of an attempt that was killed as it wrote
        state.mkdir()
        write_values(state / _PENDING, cluster.save(state))
        files = [*self._tape_files(), *state.iterdir(), *self._run.glob("*/part-*.parquet")]
        self._last = Checkpoint(
            step=step,
            clock_s=clock_s,
            parts=writer.parts,
            tapes=self._tapes,
            files=self._digests(files),
        )
        write_model(self._folder / _MANIFEST, self._last)
        flush(self._folder, *self._run.glob(f"{SNAPSHOTS}/*"))
        for older in set(self._folder.glob("step-*")) - {state}:
            shutil.rmtree(older)
        self._saved_at = monotonic()
        self._took_s = self._saved_at - start

    def resume(self, cluster: Resumable) -> None:
        """Once the steps up to the last checkpoint have been replayed."""
        last, state = self._last, self._state(self._last.step)
        self.tape.replaying = False
        cluster.resume(state, last.step, last.clock_s, list(read_values(state / _PENDING)))

    def _state(self, step: int) -> Path:
        return self._folder / f"step-{step}"

    def _tape_files(self) -> list[Path]:
        return [self._folder / f"tape-{number:05d}.zst" for number in range(self._tapes)]

    def _digests(self, files: Iterable[Path]) -> dict[str, str]:
        """No file changes once a checkpoint has named it."""
        digests = {}
        for path in files:
            name = path.relative_to(self._run).as_posix()
            if name not in self._last.files:
                flush(path, path.parent)
            digests[name] = self._last.files.get(name) or _digest(path)
        return digests


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
