"""Stands in for a model and its data, from a config.json alone. A pass costs the same on both.

The stand-in has no stop token, so the calibration decides where each response ends.
"""

import json
import random
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from string import digits
from typing import Any

import torch
from tokenizers import Tokenizer, models
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast
from transformers.initialization import no_init_weights

from rolloutbench.config import DataConfig, Workload
from rolloutbench.errors import InputError, first_line
from rolloutbench.tasks.model import quiet

PROMPTS = 1024
PROMPT_TOKENS = (16, 96)  # the fewest and the most
SPREAD = 0.02  # the standard deviation of a weight


@contextmanager
def stand_in(workload: Workload, file: Path) -> Iterator[tuple[Workload, str]]:
    """The workload on a temporary model and made-up prompts, and that model in words."""
    with tempfile.TemporaryDirectory(prefix="rolloutbench-") as scratch:
        folder, prompts = Path(scratch, "model"), Path(scratch, "prompts.jsonl")
        with quiet("transformers"):
            model, vocabulary = _write_model(file, getattr(torch, workload.dtype), folder)
            _write_tokenizer(vocabulary, folder)
        _write_prompts(prompts)
        data = DataConfig(train=str(prompts), reward="gsm8k-flexible")
        changed = workload.model_copy(update={"model": str(folder), "data": data})
        yield changed.changed(train={"eval_every": 0}), model


def _write_model(file: Path, dtype: torch.dtype, folder: Path) -> tuple[str, int]:
    """Gives the model in words, and the size of its vocabulary."""
    try:
        config = AutoConfig.from_pretrained(file, local_files_only=True, trust_remote_code=False)
        text = config.get_text_config()
        config.eos_token_id = text.eos_token_id = None
        with torch.device("meta"):
            size = _untouched(config, dtype).num_parameters()
    except Exception as error:  # each architecture's config fails in its own way
        raise InputError(
            f"{file}: transformers builds no causal model from it ({first_line(error)}); "
            "name the config.json of a model that has no code of its own"
        ) from None
    if (needed := size * dtype.itemsize) > shutil.disk_usage(folder.parent).free:
        raise InputError(
            f"{file}: its weights take {needed / 1e9:,.1f} GB, and {folder.parent.parent} has "
            "less; set TMPDIR to a folder with more room"
        )
    model = _untouched(config, dtype)
    names, parameters = zip(*model.named_parameters(), strict=True)
    with ThreadPoolExecutor() as pool:  # torch draws each tensor on one core
        list(pool.map(_fill, names, parameters, range(len(names))))
    model.save_pretrained(folder)
    return f"{config.model_type}, {size:,} parameters", text.vocab_size


def _untouched(config: Any, dtype: torch.dtype) -> Any:
    with no_init_weights():
        model = AutoModelForCausalLM.from_config(config, dtype=dtype, trust_remote_code=False)
    model.tie_weights()
    return model


def _fill(name: str, parameter: torch.Tensor, seed: int) -> None:
    if parameter.ndim > 1:
        parameter.detach().normal_(0, SPREAD, generator=torch.Generator().manual_seed(seed))
    else:
        parameter.detach().fill_(not name.endswith("bias"))  # a norm's scale is 1


def _write_tokenizer(vocabulary: int, folder: Path) -> None:
    """For some architectures transformers reads only the vocabulary, so that must be enough."""
    # The reward reads a response's last number, so half are right and gradients are not 0.
    words = [*digits, *(f"w{token}={token % 2}" for token in range(len(digits), vocabulary))]
    ids = {word: token for token, word in enumerate(words)}
    tokenizer = Tokenizer(models.BPE(ids, merges=[]))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


def _write_prompts(file: Path) -> None:
    """Each digit is a token."""
    draw = random.Random(0)
    texts = ("".join(draw.choices(digits, k=draw.randint(*PROMPT_TOKENS))) for _ in range(PROMPTS))
    rows = (json.dumps({"question": text, "answer": "1"}) + "\n" for text in texts)
    file.write_text("".join(rows), encoding="utf-8")
