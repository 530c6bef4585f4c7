import json
import re
import runpy
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from rolloutbench.config import load_workload

TINY = Path(__file__).parents[2] / "workloads" / "tiny"
MODEL = TINY / "model"


def rows(split):
    return [json.loads(line) for line in (TINY / f"{split}.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def make():
    return runpy.run_path(str(TINY / "make.py"))


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


def test_the_checkpoint_is_under_one_megabyte():
    assert (MODEL / "model.safetensors").is_file()
    assert sum(file.stat().st_size for file in MODEL.iterdir()) < 1_000_000


def test_heads_are_wide_enough_for_vllm():
    assert AutoConfig.from_pretrained(MODEL).head_dim >= 32


def test_no_question_appears_twice_within_or_across_the_splits():
    assert len(rows("train")) == len(rows("eval")) == 256
    assert len({row["question"] for row in rows("train") + rows("eval")}) == 512


@pytest.mark.parametrize("split", ["train", "eval"])
def test_answers_are_what_a_twelve_hour_clock_shows(split):
    for row in rows(split):
        start, stride, moves = re.fullmatch(r"(\d+:00) \+(\d+)h x(\d+)", row["question"]).groups()
        end = datetime.strptime(start, "%I:%M") + int(moves) * timedelta(hours=int(stride))
        assert row["answer"] == end.strftime("%I").lstrip("0")


def test_the_script_reproduces_the_committed_data(make, tmp_path):
    make["write_data"](tmp_path)
    for name in ("train.jsonl", "train-128.jsonl", "eval.jsonl"):
        assert (tmp_path / name).read_text() == (TINY / name).read_text()


def test_the_script_reproduces_the_committed_vocabulary(make, tokenizer):
    assert make["build_tokenizer"]().get_vocab() == tokenizer.get_vocab()


def test_a_solution_decodes_to_the_text_that_the_gsm8k_reward_reads(tokenizer):
    solution = "3 x2 7 x1 10 again 3 x2 7 x1 11 #### 11"
    ids = [*tokenizer(solution).input_ids, tokenizer.eos_token_id]
    assert tokenizer.decode(ids, skip_special_tokens=True) == solution


def test_the_model_stops_and_pads_with_the_tokenizers_ids(tokenizer):
    for config in (AutoConfig.from_pretrained(MODEL), GenerationConfig.from_pretrained(MODEL)):
        assert tokenizer.decode([config.eos_token_id, config.pad_token_id]) == "</s> <pad>"


def test_every_prompt_is_in_the_vocabulary_and_leaves_room_for_the_longest_response(tokenizer):
    room = AutoConfig.from_pretrained(MODEL).max_position_embeddings
    room -= load_workload("tiny").rollout.max_new_tokens
    for row in rows("train") + rows("eval"):
        ids = tokenizer(row["question"]).input_ids
        assert tokenizer.decode(ids) == f"<s> {row['question']}"
        assert len(ids) <= room
