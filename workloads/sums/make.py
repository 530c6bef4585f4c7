"""Regenerate the word problems beside this file: `python make.py`.

Each takes one addition or subtraction of small numbers. No held-out problem has the numbers and the
operation of a training one. There are few training problems, so that they recur within a short run.
"""

import json
import random
from pathlib import Path

SEED = 0
SIZES = {"train": 16, "eval": 48}
NAMES = ("Ana", "Ben", "Chen", "Dara", "Eli", "Fay", "Gus", "Hana")
THINGS = ("apples", "books", "coins", "marbles", "pens", "shells", "stamps", "cards")
STORIES = {
    1: "{name} has {a} {things} and gets {b} more. How many {things} does {name} have now?",
    -1: "{name} has {a} {things} and gives away {b}. How many {things} does {name} have left?",
}


def write_data(folder: Path) -> None:
    rng = random.Random(SEED)
    sums = [(a, sign, b) for a in range(3, 21) for sign in STORIES for b in range(2, min(a, 13))]
    rng.shuffle(sums)
    for split, size in SIZES.items():
        with (folder / f"{split}.jsonl").open("w", newline="\n") as file:
            for a, sign, b in (sums.pop() for _ in range(size)):
                words = {"name": rng.choice(NAMES), "things": rng.choice(THINGS), "a": a, "b": b}
                row = {"question": STORIES[sign].format(**words), "answer": str(a + sign * b)}
                print(json.dumps(row), file=file)


if __name__ == "__main__":
    write_data(Path(__file__).parent)
