"""The weights of a network that runs inside a search, their file, and the layers that such networks are made of."""

from pathlib import Path

import numpy as np

from asrpipe.errors import InputError, check_version

SearchWeights = dict[str, np.ndarray]  # by their names in the head's state dict

FORMAT_VERSION = 1
WEIGHTS_SUFFIX = ".weights.npz"  # it follows the name of the head
LAYER_NORM_EPSILON = 1e-5  # as in torch
_VERSION_KEY = "format_version"


def save_search_weights(folder: Path, head: str, weights: SearchWeights) -> None:
    """Nothing is written for a head that has none."""
    if weights:
        np.savez(
            folder / f"{head}{WEIGHTS_SUFFIX}",
            allow_pickle=False,
            **{_VERSION_KEY: np.array(FORMAT_VERSION)},
            **weights,
        )


def load_search_weights(folder: Path, head: str) -> SearchWeights:
    path = folder / f"{head}{WEIGHTS_SUFFIX}"
    if not path.is_file():
        raise InputError(f"{path}: this file is missing. Run again with --stage 5 --force.")
    with np.load(path) as file:
        weights = dict(file)
    check_version(int(weights.pop(_VERSION_KEY)), FORMAT_VERSION, path)
    return weights


def count_layers(weights: SearchWeights, name: str) -> int:
    """The length of the ModuleList of this name."""
    return len({key.split(".")[1] for key in weights if key.startswith(f"{name}.")})


def linear(weights: SearchWeights, name: str, values: np.ndarray) -> np.ndarray:
    return values @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)


def layer_norm(weights: SearchWeights, name: str, values: np.ndarray) -> np.ndarray:
    dim = values.shape[-1]
    centred = values - values.sum(axis=-1, keepdims=True) / dim
    variance = (centred * centred).sum(axis=-1, keepdims=True) / dim
    return centred / np.sqrt(variance + LAYER_NORM_EPSILON) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
