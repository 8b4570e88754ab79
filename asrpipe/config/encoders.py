from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from asrpipe.config.section import OneOrMany, Section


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
    """The channels of the time-frequency convolutions in front of the blocks."""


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
