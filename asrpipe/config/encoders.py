"""The `model.encoder` section of each built-in encoder. A class's docstring introduces its table in docs/config.md."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from asrpipe.config.section import OneOrMany, Section, Text


def _check_odd(kernel: int) -> int:
    if kernel % 2 == 0:
        raise ValueError("must be odd")
    return kernel


Kernel = Annotated[PositiveInt, AfterValidator(_check_odd)]
Dilations = Annotated[list[PositiveInt], OneOrMany, Field(min_length=1)]


class _EncoderConfig(Section):
    """The base of the sections of all encoders that are trained from scratch."""

    dim: PositiveInt = 128
    """The width of the layers."""
    subsampling: Annotated[int, Field(ge=1, le=8)] = 3
    """The number of input frames per output frame."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The dropout rate."""


class _FrontAndBlocksConfig(_EncoderConfig):
    """The base of the encoders that have time-frequency convolutions in front of their blocks."""

    type: str  # each subclass fixes it; declared here to keep its place among the keys
    layers: PositiveInt = 6
    """The number of blocks."""
    kernel: Kernel = 15
    """The number of frames, after subsampling, that one block's convolution sees. It must be odd."""
    expansion: PositiveInt = 2
    """The width of a block's feed-forward layer, as a multiple of `dim`."""
    channels: PositiveInt = 16
    """The channels of the time-frequency convolutions in front of the blocks. Their number doubles halfway."""
    front_blocks: NonNegativeInt = 0
    """The number of extra time-frequency convolutions, with residual connections, at each of the two widths."""
    front_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of those convolutions' outputs that is dropped for a whole utterance."""


class ConvEncoderConfig(_FrontAndBlocksConfig):
    """An encoder of time-frequency convolutions, then blocks of a depthwise convolution and a feed-forward layer."""

    type: Literal["conv"] = "conv"
    speaker_summary: NonNegativeInt = 0
    """Above 0, the blocks adapt to a learned summary of this many input frames before each frame."""


class MlpEncoderConfig(_EncoderConfig):
    """An encoder of feed-forward layers over a window of frames."""

    type: Literal["mlp"] = "mlp"
    dim: PositiveInt = 512
    """The width of the layers."""
    subsampling: Annotated[int, Field(ge=1, le=8)] = 1
    """The number of input frames per output frame."""
    layers: PositiveInt = 4
    """The number of layers."""
    context: tuple[NonNegativeInt, NonNegativeInt] = (5, 5)
    """The number of frames that the window takes in to the left and to the right."""


class TdnnEncoderConfig(_EncoderConfig):
    """A time-delay network, in which each layer sees three frames of the layer below."""

    type: Literal["tdnn"] = "tdnn"
    dim: PositiveInt = 256
    """The width of the layers."""
    dilations: Dilations = [1, 1, 2, 2, 3]
    """The spacing of the three frames, after subsampling, for each layer after the first."""


class RecurrentEncoderConfig(_EncoderConfig):
    """An encoder of recurrent layers over stacked frames."""

    type: Literal["lstm", "gru"] = "lstm"
    layers: PositiveInt = 3
    """The number of layers."""
    bidirectional: bool = True
    """Also run backwards in time, with `dim` cells in each direction."""


class GatedEncoderConfig(_EncoderConfig):
    """An encoder of residual, gated, dilated convolutions over stacked frames."""

    type: Literal["gated"] = "gated"
    kernel: Kernel = 3
    """The number of frames that one convolution sees. It must be odd."""
    dilations: Dilations = [1, 2, 4, 1, 2, 4]
    """The spacing of a convolution's frames, after subsampling, for each layer."""


class ConformerEncoderConfig(_FrontAndBlocksConfig):
    """An encoder of time-frequency convolutions, followed by Conformer blocks."""

    type: Literal["conformer"] = "conformer"
    expansion: PositiveInt = 4
    """The width of a block's two feed-forward layers, as a multiple of `dim`."""
    channels: PositiveInt = 64
    """The channels of the time-frequency convolutions in front of the blocks. Their number doubles halfway."""
    attention_heads: PositiveInt = 4
    """The number of attention heads. `dim` must be a multiple of twice this number."""

    @model_validator(mode="after")
    def _check_heads_divide_dim(self) -> Self:
        if self.dim % (2 * self.attention_heads):
            raise ValueError(f"dim ({self.dim}) must be a multiple of twice attention_heads ({self.attention_heads})")
        return self


class PretrainedEncoderConfig(Section):
    """A model of the wav2vec 2.0 family, which reads the waveform. Setting `pretrained` chooses this type."""

    type: Literal["pretrained"] = "pretrained"
    pretrained: Text
    """The model's name on the Hugging Face hub, or its folder. Loading it needs the `hf` extra."""
    language: Text | None = None
    """For a model with adapters for several languages, such as MMS: the code of one, such as `mal`."""
    freeze: NonNegativeInt = 0
    """Train only the transformer layers after this many. With 0, only the convolutions in front are frozen."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """The dropout rate."""
    blueprint: str | None = None  # the architecture as JSON, which is set when a checkpoint is loaded


class WhisperEncoderConfig(Section):
    """The encoder of a published Whisper model. It reads log filterbanks at 16 kHz, with their mean removed."""

    type: Literal["whisper"] = "whisper"
    name: Text = "openai/whisper-tiny"
    """The model's name on the Hugging Face hub, or a folder with its `config.json` and `model.safetensors`."""
    freeze: NonNegativeInt = 0
    """Train only the transformer layers after this many. With 0, everything is trained."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The dropout rate."""
    blueprint: str | None = None  # the architecture as JSON, which is set when a checkpoint is loaded


PRETRAINED_ENCODERS = (PretrainedEncoderConfig, WhisperEncoderConfig)
