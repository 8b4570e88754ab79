from typing import Annotated, Any, Literal, Self, Union, get_args

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from asrpipe.config.encoders import (
    ConformerEncoderConfig,
    ConvEncoderConfig,
    GatedEncoderConfig,
    MlpEncoderConfig,
    PretrainedEncoderConfig,
    RecurrentEncoderConfig,
    TdnnEncoderConfig,
)
from asrpipe.config.section import Name, NullRemoves, Section
from asrpipe.errors import nearest

LabelKind = Literal["units", "pdfs", "phones", "phone_string"]
FRAME_LABELS = ("pdfs", "phones")


class PluginConfig(Section):
    """A user's own class. Every key but `type` is passed to its constructor."""

    model_config = ConfigDict(extra="allow")

    type: str


class CtcLossConfig(Section):
    """Connectionist temporal classification, on a string of labels."""

    type: Literal["ctc"] = "ctc"
    native: bool = False
    """Use PyTorch's CTC on accelerators too. It waits for the host on every batch, but launches fewer kernels."""


class CrossEntropyConfig(Section):
    """Cross-entropy, on a label for each frame."""

    type: Literal["ce"] = "ce"
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of each target that is spread over all classes."""


def _one_of(*sections: type[Section]) -> Any:
    """A section that its `type` chooses: by default the first, and for an import path a plug-in."""
    by_name: dict[str, str] = {}
    for section in sections:
        by_name |= dict.fromkeys(get_args(section.model_fields["type"].annotation), section.__name__)

    def name_of(section: Any) -> str:
        first = "pretrained" if isinstance(section, dict) and "pretrained" in section else next(iter(by_name))
        return str(section.get("type", first) if isinstance(section, dict) else getattr(section, "type", first))

    def known(section: Any) -> Any:
        if "." not in (name := name_of(section)) and name not in by_name:
            raise ValueError(f"unknown type '{name}'. {nearest(name, by_name)} Your own class goes by its import path")
        return section

    choices: list[Any] = [*sections, PluginConfig]
    tagged = tuple(Annotated[choice, Tag(f"<{choice.__name__}>")] for choice in choices)
    chooser = Discriminator(lambda section: f"<{by_name.get(name_of(section), PluginConfig.__name__)}>")
    return Annotated[Union[tagged], chooser, BeforeValidator(known)]  # noqa: UP007


EncoderConfig: Any = _one_of(
    ConvEncoderConfig,
    MlpEncoderConfig,
    TdnnEncoderConfig,
    RecurrentEncoderConfig,
    GatedEncoderConfig,
    ConformerEncoderConfig,
    PretrainedEncoderConfig,
)
LossConfig: Any = _one_of(CtcLossConfig, CrossEntropyConfig)


class HeadConfig(Section):
    loss: LossConfig = CtcLossConfig()
    """Its `type` is one of those below, or the import path of your own `Loss`."""
    labels: LabelKind | None = None
    """`units` spell the text (the default for CTC). From the alignments: `pdfs` (the default for CE) or `phones` for
    each frame, or their `phone_string`."""
    layer: PositiveInt | None = None
    """Read this layer of the encoder, counted from 1, in place of its output: for intermediate CTC."""
    weight: NonNegativeFloat = 1.0
    """This head's share of the training loss."""

    @model_validator(mode="after")
    def _labels_fit_the_loss(self) -> Self:
        if self.loss.type in ("ctc", "ce") and (self.loss.type == "ce") != self.is_framewise:
            choices = "pdfs or phones" if self.loss.type == "ce" else "units or phone_string"
            raise ValueError(f"the loss {self.loss.type} cannot use the labels {self.labels}. Use {choices}")
        return self

    @property
    def label_kind(self) -> LabelKind:
        return self.labels or ("pdfs" if self.loss.type == "ce" else "units")

    @property
    def is_framewise(self) -> bool:
        return self.label_kind in FRAME_LABELS


class ModelConfig(Section):
    encoder: EncoderConfig = ConvEncoderConfig()
    """Its `type` is one of those below, or the import path of your own `Encoder`."""
    heads: Annotated[dict[Name, HeadConfig], NullRemoves, Field(min_length=1)] = {"ctc": HeadConfig()}
    """Output layers by name. Each gets an ark; the first is decoded."""

    @property
    def main_head(self) -> HeadConfig:
        return next(iter(self.heads.values()))

    @property
    def label_kinds(self) -> list[LabelKind]:
        """The main head's first."""
        return list(dict.fromkeys(head.label_kind for head in self.heads.values()))

    @property
    def needs_alignments(self) -> bool:
        return self.label_kinds != ["units"]
