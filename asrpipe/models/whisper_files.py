"""Reading a published Whisper model, from the Hugging Face hub or from a folder. Only numbers are read, and no code."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from asrpipe.errors import InputError, short_reason
from asrpipe.files import read_json

CONFIG = "config.json"
WEIGHTS = "model.safetensors"


class WhisperSizes(NamedTuple):
    """The architecture of an encoder, under the names that a model's config.json has."""

    num_mel_bins: int
    d_model: int
    encoder_layers: int
    encoder_attention_heads: int
    encoder_ffn_dim: int


def published_sizes(name: str) -> WhisperSizes:
    path = _file_of(name, CONFIG)
    config = read_json(path)
    if config.get("model_type") != "whisper" or not config.keys() >= set(WhisperSizes._fields):
        raise InputError(f"model.encoder.name: {name} is not a Whisper model. Name one such as openai/whisper-tiny.")
    return WhisperSizes(*(config[key] for key in WhisperSizes._fields))


def published_weights(name: str, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The encoder's weights of the names and shapes in `like`."""
    from safetensors import SafetensorError, safe_open

    path = _file_of(name, WEIGHTS)
    try:
        with safe_open(path, "pt") as file:
            prefix = "model.encoder." if "model.encoder.conv1.weight" in set(file.keys()) else "encoder."
            return {key: file.get_tensor(prefix + key).view(weights.shape) for key, weights in like.items()}
    except (SafetensorError, RuntimeError) as error:
        raise InputError(f"{path}: these are not the weights that {CONFIG} describes ({error}). Get it anew.") from None


def _file_of(name: str, file_name: str) -> Path:
    if Path(name).is_dir():
        if not (path := Path(name) / file_name).is_file():
            raise InputError(f"model.encoder.name: {name} lacks {file_name}. It needs {CONFIG} and {WEIGHTS}.")
        return path
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, file_name))
    except (OSError, ValueError) as error:
        reason = short_reason(error)
        raise InputError(
            f"model.encoder.name: {name} is no folder, and cannot be had from the Hugging Face hub ({reason}). Without "
            f"a network, name a folder with its {CONFIG} and {WEIGHTS}, or run the config new_language_offline."
        ) from None
