"""Copies a model's weights, and saves them as snapshots."""

import hashlib
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from rolloutbench.errors import RunError
from rolloutbench.ports import Weights


def weights_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Tied parameters appear once. That is enough, as the receiving model ties them too."""
    return {name: parameter.detach() for name, parameter in model.named_parameters()}


def copy_weights(source: Weights, target: Weights) -> None:
    if source.keys() != target.keys():
        odd = min(source.keys() ^ target.keys())
        raise RunError(f"the weights do not fit the model: only one of them has {odd}")
    for name, tensor in target.items():
        tensor.copy_(source[name])


def on_host(weights: Weights) -> dict[str, torch.Tensor]:
    return {name: tensor.cpu().contiguous() for name, tensor in weights.items()}


def digest_of(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(tensor.to("cpu", torch.float32).contiguous().numpy().data)
    return digest.hexdigest()[:16]


def under(prefix: str, weights: Weights) -> dict[str, torch.Tensor]:
    """Those whose names begin so, by the rest of their names."""
    return {n.removeprefix(prefix): each for n, each in weights.items() if n.startswith(prefix)}


def save_weights(weights: Weights, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        save_file(on_host(weights), path)
    except SafetensorError as error:
        path.unlink(missing_ok=True)
        raise RunError(f"{path}: the weights could not be written ({error})") from None


def read_weights(path: Path) -> Weights:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise RunError(
            f"{path}: the snapshot cannot be read ({error}); move its run's folder away, "
            "and the run is made afresh"
        ) from None
