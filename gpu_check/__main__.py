"""Tries rolloutbench on this machine's GPUs, and writes what happened to one folder."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

from gpu_check import ROOT, WHEELHOUSE, wheelhouse
from gpu_check.check import FAILED, LOG, PASSED, REPORT, SKIPPED, Check, Outcome
from gpu_check.stages import finds_no_gpu, stages

LIMIT_S = 530  # with the clearing up, under nine minutes
TITLE = "# GPU check"
# Waiting threads would otherwise spin, which is ruinous where other work shares the cores.
_ON_CPU = {"CUDA_VISIBLE_DEVICES": "", "OMP_WAIT_POLICY": "PASSIVE"}


def main(words: list[str] | None = None) -> int:
    asked = _arguments(words)
    deadline, out = monotonic() + asked.limit, asked.out
    planned = stages(asked.rehearse)
    out.mkdir(parents=True, exist_ok=True)
    for name in [LOG, *(name for each in [*stages(True), *stages(False)] for name in each.keeps)]:
        (out / name).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as temporary:
        scratch = Path(temporary).resolve()
        site = scratch / "site"
        check = Check(_heading(asked.rehearse), out, scratch, _environment(site, asked.rehearse))
        check.note(_packages(asked.wheelhouse, site))
        if asked.rehearse:
            wheelhouse.hide_absent_modules(site)
        for index, stage in enumerate(planned):
            if not asked.rehearse and finds_no_gpu(out / "doctor.json"):
                check.note(Outcome(stage.name, SKIPPED, note="there is no GPU to run it on"))
                continue
            reserved_s = sum(later.reserved_s for later in planned[index + 1 :])
            check.run(stage, deadline - monotonic() - reserved_s * min(1, asked.limit / LIMIT_S))
    print(f"The check {PASSED if check.passed else FAILED}. Its results are in {out}.")
    return int(not check.passed)


def _arguments(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m gpu_check", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs", "gpu-check"), metavar="DIR")
    parser.add_argument("--wheelhouse", type=Path, default=WHEELHOUSE, metavar="DIR")
    parser.add_argument("--limit", type=int, default=LIMIT_S, metavar="SECONDS", help="for it all")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, and smaller")
    asked = parser.parse_args(words)
    report = asked.out / REPORT
    earlier = report.is_file() and report.read_bytes().startswith(TITLE.encode())
    if asked.out.exists() and not earlier and (asked.out.is_file() or any(asked.out.iterdir())):
        parser.error(f"{asked.out} holds something other than a GPU check; choose another folder")
    return asked


def _environment(site: Path, rehearsal: bool) -> dict[str, str]:
    search = [str(ROOT), str(site), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        **os.environ,
        **(_ON_CPU if rehearsal else {}),
        "ROLLOUTBENCH_TEST_DEVICE": "fake" if rehearsal else "cuda",
        "PYTHONPATH": os.pathsep.join(search),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # whichever this machine happens to have
        "HF_HUB_OFFLINE": "1",
        "TMPDIR": str(site.parent),  # or a stage that is stopped leaves its model behind
    }


def _packages(wheels: Path, site: Path) -> Outcome:
    start = monotonic()
    unpacked, lacking = wheelhouse.unpack(wheels, site, wheelhouse.requirements())
    note = f"from the wheelhouse: {', '.join(unpacked)}" if unpacked else ""
    if lacking:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        note = (
            f"neither this Python nor the wheelhouse has {', '.join(lacking)}; where there is a "
            f"network, run make wheelhouse FOR_PYTHON={version} FOR_MACHINE={platform.machine()}"
        )
    return Outcome("packages", FAILED if lacking else PASSED, monotonic() - start, note)


def _heading(rehearsal: bool) -> str:
    gpus = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    facts = {
        "date": f"{datetime.now(UTC):%Y-%m-%d}",
        "commit": _answer(["git", "-C", str(ROOT), "describe", "--always", "--dirty"]),
        "GPUs and driver": "none: a rehearsal on the CPU" if rehearsal else _answer(gpus),
    }
    return "\n".join([TITLE, "", *(f"- {name}: {value}" for name, value in facts.items())])


def _answer(command: list[str]) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20)
        return "; ".join(done.stdout.splitlines())
    return "unknown"


if __name__ == "__main__":
    sys.exit(main())
