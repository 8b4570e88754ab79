from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from asrpipe.config.section import OneOrMany, Section, Text


def _odd(kernel: int) -> int:
    if kernel % 2 == 0:
        raise ValueError("must be odd")
    return kernel


Kernel = Annotated[PositiveInt, AfterValidator(_odd)]
Dilations = Annotated[list[PositiveInt], OneOrMany, Field(min_length=1)]


class _EncoderConfig(Section):
    dim: PositiveInt = 128
    """The width of the layers."""
    subsampling: Annotated[int, Field(ge=1, le=8)] = 3
    """Input frames per output frame."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The dropout rate."""


class ConvEncoderConfig(_EncoderConfig):
    """Time-frequency convolutions, then blocks of a depthwise convolution and a feed-forward layer."""

    type: Literal["conv"] = "conv"
    layers: PositiveInt = 6
    """The number of blocks."""
    kernel: Kernel = 15
    """The frames, after subsampling, that one block's convolution sees. Odd."""
    expansion: PositiveInt = 2
    """The width of a block's feed-forward layer, as a multiple of `dim`."""
    channels: PositiveInt = 16
    """The channels of the time-frequency convolutions in front of the blocks. They double halfway."""
    front_blocks: NonNegativeInt = 0
    """More such convolutions, with residual connections: this many at each of the two widths."""


class MlpEncoderConfig(_EncoderConfig):
    """Feed-forward layers on a window of frames."""

    type: Literal["mlp"] = "mlp"
    dim: PositiveInt = 512
    """The width of the layers."""
    subsampling: Annotated[int, Field(ge=1, le=8)] = 1
    """Input frames per output frame."""
    layers: PositiveInt = 4
    """The number of layers."""
    context: tuple[NonNegativeInt, NonNegativeInt] = (5, 5)
    """The frames of the window to the left and to the right."""


class TdnnEncoderConfig(_EncoderConfig):
    """A time-delay network: each layer sees three frames of the one below."""

    type: Literal["tdnn"] = "tdnn"
    dim: PositiveInt = 256
    """The width of the layers."""
    dilations: Dilations = [1, 1, 2, 2, 3]
    """For each layer after the first, how far apart its three frames are, after subsampling."""


class RecurrentEncoderConfig(_EncoderConfig):
    """Recurrent layers on stacked frames."""

    type: Literal["lstm", "gru"] = "lstm"
    layers: PositiveInt = 3
    """The number of layers."""
    bidirectional: bool = True
    """Also run backwards, with `dim` cells each way."""


class GatedEncoderConfig(_EncoderConfig):
    """Residual, gated, dilated convolutions on stacked frames."""

    type: Literal["gated"] = "gated"
    kernel: Kernel = 3
    """The frames that one convolution sees. Odd."""
    dilations: Dilations = [1, 2, 4, 1, 2, 4]
    """For each layer, how far apart those frames are, after subsampling."""


class ConformerEncoderConfig(ConvEncoderConfig):
    """Time-frequency convolutions, then Conformer blocks."""

    type: Literal["conformer"] = "conformer"  # type: ignore[assignment]
    expansion: PositiveInt = 4
    """The width of a block's two feed-forward layers, as a multiple of `dim`."""
    channels: PositiveInt = 64
    """The channels of the time-frequency convolutions in front of the blocks. They double halfway."""
    attention_heads: PositiveInt = 4
    """`dim` must be a multiple of twice this."""

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.dim % (2 * self.attention_heads):
            raise ValueError(f"dim ({self.dim}) must be a multiple of twice attention_heads ({self.attention_heads})")
        return self


class PretrainedEncoderConfig(Section):
    """A model of the wav2vec 2.0 family, on the waveform. Setting `pretrained` chooses this type."""

    type: Literal["pretrained"] = "pretrained"
    pretrained: Text
    """A name on the Hugging Face hub, or a folder. It needs the `hf` extra."""
    freeze: NonNegativeInt = 0
    """Train only the transformer layers after this many. With 0, all but the convolutions in front is trained."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """The dropout rate."""
    blueprint: str | None = None  # a checkpoint's own description of the architecture
