"""How does `explore` scale? Times it on a synthetic Parquet trace, against a bare pyarrow scan.

    python benchmarks/explore.py [--rollouts 100000000] [--order shuffled] [--names] [--full]

The trace is written to a temporary folder and removed. At 100 million rollouts it needs up to 4 GB
there, or 10 GB with --full. Exits with 1 if a target is missed or a figure is wrong.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

MAX_GIB, MAX_SCANS = 2, 8
GROUP, VISITS, STEPS = 8, 10, 1000
BATCH = 2**20

SCAN = """
import sys, time, pyarrow.parquet as pq
start, start_cpu = time.perf_counter(), time.process_time()
for batch in pq.ParquetFile(sys.argv[1]).iter_batches(2**20):
    pass
print([time.perf_counter() - start, time.process_time() - start_cpu])
"""


def write_trace(path, rollouts, shuffled, names, full):
    """A prompt's pass rate is uniform on (0, 1), so pass@k is k / (k + 1)."""
    random, groups = np.random.default_rng(0), rollouts // GROUP
    prompts = groups // VISITS
    rate, typical = random.random(prompts), random.normal(7, 0.6, prompts)
    places = np.arange(groups * GROUP, dtype=np.uint32)
    if shuffled:
        random.shuffle(places)
    writer = None
    for start in range(0, len(places), BATCH):
        group, sample = np.divmod(places[start : start + BATCH].astype(np.int64), GROUP)
        prompt, rows = group % prompts, len(group)
        tokens = np.exp(random.normal(typical[prompt], 0.5)).astype(np.int64)
        columns = {
            "prompt_id": pc.binary_join_element_wise("p-", pc.cast(prompt, pa.string()), "")
            if names
            else prompt,
            "step": group * STEPS // groups + 1,
            "sample": sample,
            "tokens": tokens,
            "correct": random.random(rows) < rate[prompt],
        }
        if full:
            columns |= {
                "reward": columns["correct"].astype(float),
                "logprob": -tokens * random.gamma(8, 0.05, rows),
                "digest": random.integers(2**63, size=rows),
                "finish": pa.array(["stop", "length"]).take((tokens > 8192).astype(np.int8)),
                "fate": pa.array(["trained", "dropped"]).take((group % 4 == 0).astype(np.int8)),
            }
        table = pa.table(columns)
        writer = writer or pq.ParquetWriter(path, table.schema, compression="zstd")
        writer.write_table(table)
    writer.close()


def measure(*arguments):
    """The output, wall seconds, CPU seconds and peak resident GiB of a fresh Python process."""
    start = perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments[:3]} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    cpu_s = usage.ru_utime + usage.ru_stime
    return output, perf_counter() - start, cpu_s, usage.ru_maxrss * unit / 2**30


def judge(path):
    scan_s, scan_cpu_s = min(json.loads(measure("-c", SCAN, path)[0]) for _ in range(2))
    output, seconds, cpu_s, gib = measure("-m", "rolloutbench", "explore", path, "--json")
    found = json.loads(output)
    noise = 2 / math.sqrt(found["groups"] / VISITS)
    right = found["rollouts"] == pq.read_metadata(path).num_rows and all(
        abs(found["pass_at_k"][str(k)] - k / (k + 1)) < noise for k in (1, 2, 4, 8)
    )
    print(
        f"{path.name}: {found['rollouts']:,} rollouts, "
        f"{path.stat().st_size / found['rollouts']:.2f} bytes each; scan {scan_s:.2f} s, "
        f"explore {seconds:.1f} s, {seconds / scan_s:.1f} scans; in CPU time {scan_cpu_s:.2f} s, "
        f"{cpu_s:.1f} s and {cpu_s / scan_cpu_s:.1f} scans; peak {gib:.2f} GiB; "
        f"pass@k {'agrees' if right else 'DISAGREES'} with k / (k + 1)"
    )
    return right and gib < MAX_GIB and seconds < MAX_SCANS * scan_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=100_000_000)
    parser.add_argument("--order", choices=["by-step", "shuffled"], default="shuffled")
    parser.add_argument("--names", action="store_true", help="prompt_id is text")
    parser.add_argument("--full", action="store_true", help="every column that explore uses")
    parser.add_argument("--write", type=Path, metavar="FILE", help="only write the trace")
    parser.add_argument("--read", type=Path, metavar="FILE", help="time what --write wrote")
    args = parser.parse_args()

    if args.write:
        write_trace(args.write, args.rollouts, args.order == "shuffled", args.names, args.full)
        return
    if args.read:
        sys.exit(not judge(args.read))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"{args.order}.parquet"
        # In a process of its own, since a child's peak memory starts from its parent's.
        measure(__file__, *sys.argv[1:], "--write", path)
        sys.exit(not judge(path))


if __name__ == "__main__":
    main()
