"""What the check runs, and how it knows that each part did its work."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from gpu_check import ROOT

# In full, a 7B learner takes 122 GB. With these it shares 80 GB with its engine.
_FIT_7B = "--set train.lora_rank=8 --set train.gradient_checkpointing=true --skip model-draft"


@dataclass(frozen=True)
class Stage:
    """It runs in a scratch folder, where its standard output becomes the file `output`."""

    name: str
    words: list[str]  # after `python -m`
    reserved_s: float  # which no earlier stage may use
    keeps: Mapping[str, str] = field(
        default_factory=dict
    )  # the file behind each name in the result
    fault: Callable[[Path], str | None] = lambda scratch: None  # one that its exit code hides


def stages(rehearsal: bool) -> list[Stage]:
    """The first is `doctor`. A rehearsal has one small calibration, with the settings of the 7B."""
    doctor = _command("doctor --workload tiny --json")
    tests = ["pytest", str(ROOT / "tests" / "gpu"), "-p", "no:cacheprovider"]
    tests += ["-q", "-rs", "--tb=native", "--junitxml=tests.xml"]
    job = "run protocol-3 --method tailsieve --engine torch --seeds 2 --out study"
    if rehearsal:
        job += " --clock virtual --devices 2 --steps 2 --set rollout.max_new_tokens=16"
        job += " --set rollout.prompts_per_step=4 --set data.train_limit=4 --set data.eval_limit=4"
        calibrations = [_calibration("small", 4, 8, 60, _FIT_7B)]
    else:
        job += " --steps 4 --set data.eval_limit=32 --set data.train_limit=32"
        calibrations = [_calibration("1.5b", 16, 64, 90), _calibration("7b", 16, 64, 150, _FIT_7B)]
    reports = {name: f"study/{name}" for name in ("summary.json", "report.html")}
    return [
        Stage("doctor", doctor, 0, {"doctor.json": "output"}, partial(_unfit, rehearsal)),
        Stage("GPU tests", tests, 60, fault=_skipped_tests),
        Stage("main job on tiny", _command(job), 90, reports, _untrained),
        *calibrations,
    ]


def finds_no_gpu(doctor_json: Path) -> bool:
    """False too where `doctor` broke, and so cannot tell."""
    try:
        return len(json.loads(doctor_json.read_bytes())["devices"]) == 1  # the host is one
    except (OSError, ValueError):
        return False


def _command(line: str) -> list[str]:
    return ["rolloutbench", *line.split()]


def _calibration(size: str, prompts: int, tokens: int, reserved_s: float, more: str = "") -> Stage:
    profile = f"profile-{size}.toml"
    words = _command(
        f"calibrate --workload gsm8k-1.5b --engine torch --devices 1 --steps 2 --out {profile} "
        f"--set rollout.prompts_per_step={prompts} --set rollout.max_new_tokens={tokens} {more}"
    )
    words += ["--random-weights", str(ROOT / "gpu_check" / "models" / f"{size}.json")]
    return Stage(f"calibration, {size}", words, reserved_s, {profile: profile})


def _unfit(rehearsal: bool, scratch: Path) -> str | None:
    if problems := json.loads((scratch / "output").read_bytes())["problems"]:
        return None if rehearsal and "sees no GPU" in problems[0] else str(problems[0])
    return "torch sees no GPU" if finds_no_gpu(scratch / "output") and not rehearsal else None


def _skipped_tests(scratch: Path) -> str | None:
    skipped = len(ElementTree.parse(scratch / "tests.xml").findall(".//skipped"))
    return f"{skipped} skipped" if skipped else None


def _untrained(scratch: Path) -> str | None:
    arms = json.loads((scratch / "study" / "summary.json").read_bytes())["arms"]
    for name, arm in arms.items():
        if not all(run["tokens"]["trained"] for run in arm["runs"]):
            return f"{name} trained on no tokens"
    return None
