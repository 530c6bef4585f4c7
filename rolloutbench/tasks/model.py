"""What a task needs of a model: its tokenizer and a few facts from its config, never weights."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from rolloutbench.config import Workload
from rolloutbench.errors import InputError, first_line

_HUB_TIMEOUT_S = 10
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


@dataclass(frozen=True)
class ModelFacts:
    tokenizer: Any
    stop_ids: frozenset[int]
    context: int | None  # None for a model that states no limit
    vocabulary: int


def read_model(workload: Workload) -> ModelFacts:
    source = workload.model_source
    cached_only = _locate(workload)
    with quiet("transformers"):
        from transformers import AutoConfig, AutoTokenizer

        options = {"trust_remote_code": workload.trust_remote_code, "local_files_only": cached_only}
        try:
            config = AutoConfig.from_pretrained(source, **options)
            _require_causal(config, workload)
            tokenizer = AutoTokenizer.from_pretrained(source, **options)
            generation = _generation_config(source, cached_only)
        except InputError:
            raise
        except Exception as error:  # the tokenizers library raises Exception itself
            raise _unloadable(workload, error) from None
    text = config.get_text_config()
    vocabulary = getattr(text, "vocab_size", None) or len(tokenizer)
    stop_ids: set[int] = set()
    for owner in (tokenizer, config, text, generation):
        ids = getattr(owner, "eos_token_id", None)
        stop_ids.update([ids] if isinstance(ids, int) else ids or ())
    # A config class's default id can lie outside a smaller vocabulary.
    reachable = frozenset(token for token in stop_ids if 0 <= token < vocabulary)
    return ModelFacts(tokenizer, reachable, _context(text), vocabulary)


def count_parameters(workload: Workload) -> int:
    """After `read_model`, which fetches the config."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    trust = {"trust_remote_code": workload.trust_remote_code}
    with quiet("transformers"), torch.device("meta"):
        try:
            config = AutoConfig.from_pretrained(
                workload.model_source, local_files_only=True, **trust
            )
            return int(AutoModelForCausalLM.from_config(config, **trust).num_parameters())
        except Exception as error:  # each architecture's config fails in its own way
            raise _unloadable(workload, error) from None


@contextlib.contextmanager
def quiet(library: str, level: int = logging.ERROR) -> Iterator[None]:
    """Without the log and the progress bars of transformers or datasets."""
    log = import_module(f"{library}.utils.logging")
    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity(level)
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if bars:
            log.enable_progress_bar()


def _locate(workload: Workload) -> bool:
    """Refuse a model that is nowhere. True if the hub is out of reach but has left a copy."""
    name, folder = workload.model, workload.path("model", workload.model)
    if folder.exists():
        if not (folder / "config.json").is_file():
            raise InputError(
                f'model "{name}": {folder} is not a folder with a config.json; '
                "name a folder that save_pretrained wrote"
            )
        return False

    import huggingface_hub as hub
    from huggingface_hub import errors

    missing = f'model "{name}": there is no folder {folder}'
    try:
        # One request, because transformers retries for minutes when the hub is out of reach.
        hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json"), timeout=_HUB_TIMEOUT_S)
    except errors.HFValidationError:
        raise InputError(f"{missing}; name a model's folder or its hub id") from None
    except Exception as error:  # the hub's HTTP client, and so its errors, differ by version
        if isinstance(hub.try_to_load_from_cache(name, "config.json"), str):
            return True
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise InputError(
                f"{missing}, and the hub gives no such model (HTTP {status}); check the name, "
                "or run `hf auth login` if the model is gated or private"
            ) from None
        raise InputError(
            f"{missing}, and the hub cannot be reached ({first_line(error)}); "
            "check the name and the connection"
        ) from None
    return False


def _require_causal(config: Any, workload: Workload) -> None:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    if config.model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not config.is_encoder_decoder:
        return
    if "AutoModelForCausalLM" not in (getattr(config, "auto_map", None) or {}):
        raise InputError(
            f'model "{workload.model}" is a {config.model_type} model; name a causal language model'
        )
    if not workload.trust_remote_code:
        raise _needs_trust(workload)


def _generation_config(source: str, cached_only: bool) -> Any:
    from transformers import GenerationConfig

    try:
        return GenerationConfig.from_pretrained(source, local_files_only=cached_only)
    except OSError:
        if (Path(source) / "generation_config.json").exists():
            raise
        return None


def _context(config: Any) -> int | None:
    stated = next(filter(None, (getattr(config, key, None) for key in _CONTEXT_KEYS)), None)
    rope = getattr(config, "rope_parameters", None) or {}
    if stated and rope.get("rope_type") == "yarn" and rope.get("factor"):
        original = rope.get("original_max_position_embeddings") or stated
        return max(stated, int(original * rope["factor"]))
    return stated if stated and stated > 0 else None


def _unloadable(workload: Workload, error: Exception) -> InputError:
    if "trust_remote_code" in str(error) and not workload.trust_remote_code:
        return _needs_trust(workload)
    return InputError(
        f'model "{workload.model}": transformers cannot load its config or tokenizer '
        f"({first_line(error)}); check that its files are complete"
    )


def _needs_trust(workload: Workload) -> InputError:
    return InputError(
        f'model "{workload.model}" runs code of its own; read that code, '
        "then set trust_remote_code = true"
    )
