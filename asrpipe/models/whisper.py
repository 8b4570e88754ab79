"""The encoder of a published Whisper model, for fine-tuning on Kaldi's filterbank features.

Whisper itself pads all input to 30 seconds. Here only an utterance's own frames are computed, which is what makes
training on a CPU quick. The modules have the names of the published weights.
"""

import json
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.config.features import FeaturesConfig
from asrpipe.errors import InputError
from asrpipe.models.batch import frame_mask
from asrpipe.models.encoder import Encoder, zero_padding
from asrpipe.models.whisper_files import WhisperSizes, published_sizes, published_weights

POSITIONS = 1500  # the output frames of the 30 seconds that Whisper was trained on
LONGEST_WAVELENGTH = 10_000  # of the sinusoids that stand for a position, in radians
TOP_FREQUENCY = 8000
NATS_PER_UNIT = 4 * math.log(10)  # Whisper's features are a quarter of the base-10 logarithm
USUAL_LEVELS = (0.25, -0.4)  # of speech in Whisper's lowest and highest bin. They replace the mean that CMVN removed


class WhisperEncoder(Encoder):
    """Two convolutions and a transformer, which give a frame for every 20 ms.

    Without a `blueprint`, it loads the published weights. With one, it builds only the architecture, for a
    checkpoint's weights to be loaded into.
    """

    subsampling = 2
    to_whisper_bins: Tensor
    usual_levels: Tensor

    def __init__(self, input_dim: int, name: str, freeze: int, dropout: float, blueprint: str | None) -> None:
        super().__init__()
        sizes = WhisperSizes(**json.loads(blueprint)) if blueprint else published_sizes(name)
        self.output_dim = dim = sizes.d_model
        self.conv1 = nn.Conv1d(sizes.num_mel_bins, dim, kernel_size=3, padding=1)
        self.conv2 = nn.Conv1d(dim, dim, kernel_size=3, stride=self.subsampling, padding=1)
        self.layers = nn.ModuleList(_TransformerLayer(sizes, dropout) for _ in range(sizes.encoder_layers))
        self.layer_norm = nn.LayerNorm(dim)
        if not blueprint:
            self.load_state_dict(published_weights(name, self.state_dict()))
        self.register_buffer("blueprint", torch.tensor(list(json.dumps(sizes._asdict()).encode()), dtype=torch.uint8))
        self.register_buffer("to_whisper_bins", _interpolation(input_dim, sizes.num_mel_bins) / NATS_PER_UNIT)
        self.register_buffer("usual_levels", torch.linspace(*USUAL_LEVELS, sizes.num_mel_bins))
        self._freeze(freeze)

    def _freeze(self, count: int) -> None:
        if count > len(self.layers):
            raise InputError(f"model.encoder.freeze: this model has only {len(self.layers)} layers. Freeze fewer.")
        if count:
            for module in (self.conv1, self.conv2, self.layers[:count]):
                module.requires_grad_(False)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.encode(features @ self.to_whisper_bins + self.usual_levels, lengths)

    def encode(self, whisper_features: Tensor, lengths: Tensor) -> Tensor:
        hidden = zero_padding(whisper_features, lengths).transpose(1, 2)  # [rows, bins, frames]
        hidden = F.gelu(self.conv1(hidden)) * frame_mask(lengths, hidden.shape[2])[:, None]
        hidden = F.gelu(self.conv2(hidden)).transpose(1, 2)
        lengths = self.output_lengths(lengths)
        hidden = hidden + _sinusoids(self._positions(lengths, hidden.shape[1]), self.output_dim)
        is_visible = frame_mask(lengths.clamp(min=1), hidden.shape[1])  # an empty row must attend to something
        for layer in self.layers:
            hidden = layer(hidden, is_visible[:, None, None])
        return self.layer_norm(hidden)

    def _positions(self, lengths: Tensor, frames: int) -> Tensor:
        """[rows or 1, frames]. In training, an utterance begins anywhere, so that short ones prepare for long ones."""
        positions = torch.arange(frames, device=lengths.device)[None]
        if not self.training:
            return positions
        room = (POSITIONS - lengths).clamp(min=0)
        return positions + (room * torch.rand(len(room), device=room.device)).long()[:, None]


class _TransformerLayer(nn.Module):
    """A transformer layer, with normalisation before each of its two branches."""

    def __init__(self, sizes: WhisperSizes, dropout: float) -> None:
        super().__init__()
        self.self_attn_layer_norm = nn.LayerNorm(sizes.d_model)
        self.self_attn = _SelfAttention(sizes.d_model, sizes.encoder_attention_heads)
        self.final_layer_norm = nn.LayerNorm(sizes.d_model)
        self.fc1 = nn.Linear(sizes.d_model, sizes.encoder_ffn_dim)
        self.fc2 = nn.Linear(sizes.encoder_ffn_dim, sizes.d_model)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden: Tensor, is_visible: Tensor) -> Tensor:
        hidden = hidden + self._drop_channels(self.self_attn(self.self_attn_layer_norm(hidden), is_visible))
        return hidden + self.fc2(self._drop_channels(F.gelu(self.fc1(self.final_layer_norm(hidden)))))

    def _drop_channels(self, values: Tensor) -> Tensor:
        """Dropout draws once for each channel of an utterance, at a hundredth of the cost of drawing for each frame."""
        return values * self.dropout(torch.ones_like(values[:, :1])) if self.training else values


class _SelfAttention(nn.Module):
    """Multi-head attention of each frame to all the visible frames of its utterance."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.q_proj = nn.Linear(dim, dim)
        self.k_proj = nn.Linear(dim, dim, bias=False)
        self.v_proj = nn.Linear(dim, dim)
        self.out_proj = nn.Linear(dim, dim)

    def forward(self, hidden: Tensor, is_visible: Tensor) -> Tensor:
        rows, frames, dim = hidden.shape
        queries, keys, values = (
            projection(hidden).view(rows, frames, self._heads, -1).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        attended = F.scaled_dot_product_attention(queries, keys, values, is_visible)
        return self.out_proj(attended.transpose(1, 2).reshape(rows, frames, dim))


def _sinusoids(positions: Tensor, dim: int) -> Tensor:
    """Whisper's table of positions, computed so that it has no end."""
    frequencies = LONGEST_WAVELENGTH ** -torch.linspace(0, 1, dim // 2, device=positions.device)
    angles = positions[:, :, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=2)


def _interpolation(kaldi_bins: int, whisper_bins: int) -> Tensor:
    """[kaldi_bins, whisper_bins]: the weights that give each of Whisper's mel bins from the two nearest of Kaldi's."""
    # Whisper has Slaney's scale: 15 mels up to 1 kHz, and from there on 27 for each factor of 6.4.
    slaney_mels = np.linspace(0, 15 + 27 * math.log(TOP_FREQUENCY / 1000, 6.4), whisper_bins + 2)[1:-1]
    whisper_centres = 1000 * np.where(slaney_mels < 15, slaney_mels / 15, 6.4 ** ((slaney_mels - 15) / 27))
    lowest, highest = np.log1p(np.array([FeaturesConfig().low_freq, TOP_FREQUENCY]) / 700)
    kaldi_centres = 700 * np.expm1(np.linspace(lowest, highest, kaldi_bins + 2)[1:-1])
    sources = np.interp(whisper_centres, kaldi_centres, np.arange(kaldi_bins))
    return torch.tensor(np.maximum(0, 1 - np.abs(np.arange(kaldi_bins)[:, None] - sources)), dtype=torch.float32)
