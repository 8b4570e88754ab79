"""Encoders of the wav2vec 2.0 family, from Hugging Face's transformers."""

import json
import threading
from collections.abc import Mapping
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.config.features import INT16_FULL_SCALE
from asrpipe.errors import InputError
from asrpipe.models.batch import frame_mask
from asrpipe.models.encoder import Encoder, Lengths
from asrpipe.models.pretrained_files import MODEL_TYPES, published_blueprint, published_body, using_transformers

# A model's blueprint is its architecture as JSON. It is kept in the state dict, so a checkpoint loads without the hub.
BLUEPRINT_KEY = "encoder.blueprint"

# The library's masks and dropped layers draw on a generator that a resume could not restore.
_NO_RANDOM_MASKING = {"apply_spec_augment": False, "mask_time_prob": 0.0, "mask_feature_prob": 0.0, "layerdrop": 0.0}
_DROPOUT_KEYS = ("hidden_dropout", "attention_dropout", "activation_dropout", "feat_proj_dropout")
_WAVEFORM_NORM_EPS = 1e-7  # as in the library's feature extractor

# The library hands its layers only their values, so the encoder leaves each row's lengths here, for its own thread.
_present_pass = threading.local()


def stored_blueprint(weights: Mapping[str, Tensor]) -> str:
    """Return the blueprint that a checkpoint's state dict holds."""
    return weights[BLUEPRINT_KEY].numpy().tobytes().decode()


class PretrainedEncoder(Encoder):
    """An encoder that wraps a model of the wav2vec 2.0 family. Its input is the waveform, [rows, samples, 1].

    Without a `blueprint`, it loads the published weights. With one, it builds only the architecture, for a
    checkpoint's weights to be loaded into.
    """

    def __init__(
        self, input_dim: int, pretrained: str, language: str | None, freeze: int, dropout: float, blueprint: str | None
    ) -> None:
        super().__init__()
        overrides = _NO_RANDOM_MASKING | dict.fromkeys(_DROPOUT_KEYS, dropout)
        with using_transformers(pretrained) as library:
            description = json.loads(blueprint) if blueprint else published_blueprint(library, pretrained)
            settings = description["config"] | overrides
            config = library.AutoConfig.for_model(**settings)
            if config.model_type not in MODEL_TYPES:
                raise ValueError(f"it is a {config.model_type} model.")
            if blueprint:
                self.body = library.AutoModel.from_config(config, trust_remote_code=False).float()
            else:
                self.body = published_body(library, pretrained, config, language)
        blueprint_bytes = (blueprint or json.dumps(description)).encode()
        self.register_buffer("blueprint", torch.tensor(list(blueprint_bytes), dtype=torch.uint8))
        self.output_dim = config.hidden_size
        self.subsampling = config.inputs_to_logits_ratio
        self._normalise = description["normalise"]
        self._kernels_and_strides = list(zip(config.conv_kernel, config.conv_stride, strict=True))
        first_convolution = self.body.feature_extractor.conv_layers[0]
        if isinstance(first_convolution.layer_norm, nn.GroupNorm):
            first_convolution.layer_norm = _MaskedGroupNorm(first_convolution.layer_norm)
        self._masks_positions = config.model_type == "data2vec-audio" or getattr(config, "conv_pos_batch_norm", False)
        if self._masks_positions:
            for layer in self.body.encoder.pos_conv_embed.modules():
                if isinstance(layer, nn.Conv1d):
                    layer.register_forward_pre_hook(_without_padding)
        self._freeze(freeze)

    def train(self, mode: bool = True) -> Self:
        """A batch norm keeps its published statistics, since those of a batch would count its padding."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm1d):
                layer.eval()
        return self

    def _freeze(self, count: int) -> None:
        """Freeze the convolutions. If `count` is above 0, freeze all but the transformer layers after that many."""
        layers = self.body.encoder.layers
        if count > len(layers):
            raise InputError(f"model.encoder.freeze: this model has only {len(layers)} layers. Freeze fewer.")
        self.body.feature_extractor._freeze_parameters()
        if count:
            self.body.requires_grad_(False)
            layers[count:].requires_grad_(True)

    def output_lengths(self, lengths: Lengths) -> Lengths:
        for kernel, stride in self._kernels_and_strides:
            lengths = (lengths - kernel) // stride + 1
        return lengths * (lengths > 0)  # a clamp at 0 that works for numbers, arrays and tensors alike

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        min_samples = 2 * self.subsampling  # enough for one frame, so that an empty row attends to something
        samples = features[:, :, 0] / INT16_FULL_SCALE  # [rows, samples]
        samples = F.pad(samples, (0, max(0, min_samples - samples.shape[1])))
        lengths = torch.where(self.output_lengths(lengths) > 0, lengths, min_samples)
        mask = frame_mask(lengths, samples.shape[1])
        if self._normalise:
            samples = _standardise(samples[:, None], lengths, _WAVEFORM_NORM_EPS)[:, 0] * mask
        first_norm = self.body.feature_extractor.conv_layers[0].layer_norm
        if isinstance(first_norm, _MaskedGroupNorm):
            kernel, stride = self._kernels_and_strides[0]
            _present_pass.first_lengths = (lengths - kernel) // stride + 1
        if self._masks_positions:
            frames = self.output_lengths(samples.shape[1])  # type: ignore[type-var]
            _present_pass.frame_mask = frame_mask(self.output_lengths(lengths), frames)[:, None]
        hidden = self.body(samples, attention_mask=mask.long()).last_hidden_state
        if self.training and hasattr(self.body, "masked_spec_embed"):  # DDP waits for a gradient of every weight
            return hidden + 0 * self.body.masked_spec_embed
        return hidden


def _without_padding(convolution: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """In some models, the padding is no longer 0 when it reaches a convolution that encodes positions."""
    return inputs[0] * _present_pass.frame_mask


class _MaskedGroupNorm(nn.Module):
    """A replacement for the first normalisation of the base models, which leaves padding out of its statistics.

    The published layer counts the padding too, so the words would depend on the other rows of the batch.
    """

    def __init__(self, published: nn.GroupNorm) -> None:
        super().__init__()
        self.weight = published.weight
        self.bias = published.bias
        self.eps = published.eps

    def forward(self, hidden: Tensor) -> Tensor:
        standardised = _standardise(hidden, _present_pass.first_lengths, self.eps)
        return torch.addcmul(self.bias[:, None], standardised, self.weight[:, None])


def _standardise(values: Tensor, lengths: Tensor, eps: float) -> Tensor:
    """Give each channel of `values` [rows, channels, time] zero mean and unit variance over its row's length."""
    mask = frame_mask(lengths, values.shape[2])
    mean_weights = (mask / lengths[:, None])[:, :, None]  # [rows, time, 1]
    with torch.autocast(values.device.type, enabled=False):
        centred = values.float() - values.float() @ mean_weights
        variance = centred.square() @ mean_weights
        return centred * (variance + eps).rsqrt()
