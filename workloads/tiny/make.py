"""Regenerate the data, tokenizer and checkpoint beside this file: `python make.py`.

The question `3:00 +4h x2` asks what a 12-hour clock shows after it moves on from 3:00 by four
hours, twice. A worked solution counts the moves down, and may start over any number of times:

    3 x2 7 x1 11 again 3 x2 7 x1 11 #### 11

The warm start imitates solutions that slip, which leaves GRPO something to mend. The number of
moves spreads lengths between prompts; starting over spreads them between samples of one prompt.
The data is the same on every machine; the weights depend on the CPU and the version of torch.
"""

import json
import random
from pathlib import Path
from typing import NamedTuple

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

SEED = 0
PROMPTS_PER_SPLIT = 256
HOURS = range(1, 13)
STRIDES = range(1, 12)
MOVES = range(1, 21)
SLIP_PER_HOUR = 0.05  # chance that a move lands on a random hour, per hour of its stride
START_OVER = 0.5  # chance of one more attempt, so the number of attempts is geometric
CONTEXT_TOKENS = 256
WARM_START_STEPS = 1500


class Problem(NamedTuple):
    start: int
    stride: int
    moves: int

    @property
    def question(self) -> str:
        return f"{self.start}:00 +{self.stride}h x{self.moves}"


def advance(hour: int, by: int) -> int:
    return (hour + by - 1) % 12 + 1


def draw_problem(rng: random.Random) -> Problem:
    while (moves := round(rng.lognormvariate(1.55, 0.7))) not in MOVES:
        pass
    return Problem(rng.choice(HOURS), rng.choice(STRIDES), moves)


def split_problems() -> tuple[list[Problem], list[Problem]]:
    """Distinct problems, dealt alternately to the training and the held-out set."""
    rng = random.Random(SEED)
    problems: list[Problem] = []
    while len(problems) < 2 * PROMPTS_PER_SPLIT:
        if (problem := draw_problem(rng)) not in problems:
            problems.append(problem)
    return problems[::2], problems[1::2]


def write_data(folder: Path) -> None:
    for name, problems in zip(("train", "eval"), split_problems(), strict=True):
        with (folder / f"{name}.jsonl").open("w", newline="\n") as file:
            for problem in problems:
                answer = advance(problem.start, problem.stride * problem.moves)
                print(json.dumps({"question": problem.question, "answer": str(answer)}), file=file)
    rows = (folder / "train.jsonl").read_text().splitlines(keepends=True)
    (folder / "train-128.jsonl").write_text("".join(rows[:128]), newline="\n")


def noisy_solution(problem: Problem, rng: random.Random) -> str:
    """Only the last attempt decides the answer, so starting over does not change the odds."""
    hour = problem.start
    words = [str(hour)]
    for left in range(problem.moves, 0, -1):
        slips = rng.random() < SLIP_PER_HOUR * problem.stride
        hour = rng.choice(HOURS) if slips else advance(hour, problem.stride)
        words += [f"x{left}", str(hour)]
    ending = (
        f"again {noisy_solution(problem, rng)}" if rng.random() < START_OVER else f"#### {hour}"
    )
    return " ".join([*words, ending])


def build_tokenizer() -> PreTrainedTokenizerFast:
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    words = [*special.values(), "again", "####"]
    for form, values in (("{}", HOURS), ("{}:00", HOURS), ("+{}h", STRIDES), ("x{}", MOVES)):
        words += map(form.format, values)
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", words.index("<s>"))]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=core, model_max_length=CONTEXT_TOKENS, **special
    )


def build_model(tokenizer: PreTrainedTokenizerFast) -> LlamaForCausalLM:
    torch.manual_seed(SEED)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,  # a head of 32 is the smallest that vLLM loads
        max_position_embeddings=CONTEXT_TOKENS,
        initializer_range=0.06,
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    return LlamaForCausalLM(config)


def warm_start(model: LlamaForCausalLM, tokenizer: PreTrainedTokenizerFast) -> None:
    """Supervised training on noisy solutions of any problem that is not held out."""
    rng = random.Random(SEED + 1)
    held_out = set(split_problems()[1])
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 6e-3, total_steps=WARM_START_STEPS, pct_start=0.05, cycle_momentum=False
    )
    for _ in range(WARM_START_STEPS):
        problems = [p for p in (draw_problem(rng) for _ in range(64)) if p not in held_out]
        texts = [f"{p.question} {noisy_solution(p, rng)} </s>" for p in problems]
        texts.sort(key=len, reverse=True)
        # Texts of like length go through together, to spend little on padding.
        for part in (texts[:3], texts[3:12], texts[12:30], texts[30:]):
            ids = tokenizer(part, padding=True, truncation=True, return_tensors="pt").input_ids
            labels = ids.masked_fill(ids == tokenizer.pad_token_id, -100)
            labels[:, :4] = -100  # <s> and the three words of the question
            model(ids, labels=labels, num_items_in_batch=len(texts)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


def main() -> None:
    torch.set_num_threads(1)
    folder = Path(__file__).parent
    write_data(folder)
    tokenizer = build_tokenizer()
    # Saved before use: a tokenizer keeps the padding and truncation of its last call.
    tokenizer.save_pretrained(folder / "model")
    model = build_model(tokenizer)
    warm_start(model, tokenizer)
    model.save_pretrained(folder / "model")


if __name__ == "__main__":
    main()
