from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Discriminator, Field, NonNegativeFloat, PositiveInt, Tag, field_validator

from asrpipe.config.section import Name, NullRemoves, Section


class PluginConfig(Section):
    """A user's own class. Every key but `type` is passed to its constructor."""

    model_config = ConfigDict(extra="allow")

    type: str
    """An import path, such as `my_models.MyEncoder`."""


class ConvEncoderConfig(Section):
    type: Literal["conv"] = "conv"
    """`conv`, or the import path of your own `Encoder`."""
    dim: PositiveInt = 128
    """The width of the blocks."""
    layers: PositiveInt = 6
    """The number of blocks."""
    kernel: PositiveInt = 15
    """The frames, after subsampling, that one block's convolution sees. Odd."""
    expansion: PositiveInt = 2
    """The width of a block's feed-forward layer, as a multiple of `dim`."""
    channels: PositiveInt = 16
    """The channels of the time-frequency convolutions in front of the blocks."""
    subsampling: Annotated[int, Field(ge=1, le=8)] = 3
    """Input frames per output frame."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The dropout rate."""

    @field_validator("kernel")
    @classmethod
    def _odd(cls, kernel: int) -> int:
        if kernel % 2 == 0:
            raise ValueError("must be odd")
        return kernel


class CtcLossConfig(Section):
    type: Literal["ctc"] = "ctc"
    """`ctc`, or the import path of your own `Loss`."""
    native: bool = False
    """Use PyTorch's CTC on accelerators too. It waits for the host on every batch, but launches fewer kernels."""


def _origin(section: Any) -> str:
    kind = section.get("type", "") if isinstance(section, dict) else getattr(section, "type", "")
    return "<plugin>" if "." in str(kind) else "<built in>"


_Plugin = Annotated[PluginConfig, Tag("<plugin>")]
EncoderConfig = Annotated[Annotated[ConvEncoderConfig, Tag("<built in>")] | _Plugin, Discriminator(_origin)]
LossConfig = Annotated[Annotated[CtcLossConfig, Tag("<built in>")] | _Plugin, Discriminator(_origin)]


class HeadConfig(Section):
    loss: LossConfig = CtcLossConfig()
    weight: NonNegativeFloat = 1.0
    """This head's share of the training loss."""


class ModelConfig(Section):
    encoder: EncoderConfig = ConvEncoderConfig()
    heads: Annotated[dict[Name, HeadConfig], NullRemoves, Field(min_length=1)] = {"ctc": HeadConfig()}
    """Output layers by name. Each gets an ark; the first is decoded."""
