"""How fast is the baseline? Each figure is a ratio from one run, with the arms alternating.

    python -m benchmarks.speed [--only NAME]... [--gsm8k FILE] [--vllm-python PYTHON]

Keep other work off the machine.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL reports its use by default

from benchmarks.speed import generation, limits, scaling, training
from rolloutbench.config import load_workload
from rolloutbench.run.contention import Contention
from rolloutbench.workers import hardware


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gsm8k", help="a file of GSM8K's training set; by default the hub's")
    parser.add_argument("--vllm-python", type=Path, default=Path(".venv-vllm/bin/python"))
    parser.add_argument("--rounds", type=int, default=2, help="turns of each arm")

    def large():
        data = {"data.train": args.gsm8k} if args.gsm8k else {}
        return load_workload("gsm8k-135m", {**data, "data.train_limit": 64, "train.eval_every": 0})

    tiny = load_workload("tiny", {"train.eval_every": 0})
    parts = {
        "tiny": lambda: training.against_trl(tiny, steps=8, rounds=args.rounds + 1),
        "135m": lambda: training.against_trl(large(), steps=2, rounds=args.rounds, passes=4),
        "generate": lambda: generation.against_generate(large(), args.rounds),
        "vllm": lambda: generation.against_vllm(large(), args.vllm_python, args.rounds),
        "limits": lambda: limits.against_the_machine(large()),
        "scaling": lambda: scaling.ten_times_the_steps(tiny),
    }
    parser.add_argument("--only", action="append", choices=list(parts))
    parser.add_argument("--part", help=argparse.SUPPRESS)
    args = parser.parse_args()

    if args.part:
        contention = Contention()
        lines = [*parts[args.part](), contention.crowding(), contention.theft()]
        print(f"\n{args.part}:", *filter(None, lines), sep="\n  ")
        return
    print(f"measured on {hardware.describe()}", flush=True)
    # A process for each, or the memory that one part leaves would hide another's growth.
    for name in args.only or parts:
        command = [sys.executable, "-m", __package__, *sys.argv[1:], "--part", name]
        subprocess.run(command, check=True)


main()
