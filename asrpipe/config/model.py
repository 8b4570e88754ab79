"""The `model` section: an encoder, and heads with their losses."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from asrpipe.config.choice import PluginConfig, chosen_by, is_import_path, one_of
from asrpipe.config.encoders import (
    ConformerEncoderConfig,
    ConvEncoderConfig,
    GatedEncoderConfig,
    MlpEncoderConfig,
    PretrainedEncoderConfig,
    RecurrentEncoderConfig,
    TdnnEncoderConfig,
    WhisperEncoderConfig,
)
from asrpipe.config.section import Name, NullRemoves, Section
from asrpipe.errors import nearest

LabelKind = Literal["units", "pdfs", "phones", "phone_string"]
FRAME_LABELS = ("pdfs", "phones")

# Heads go by import path here, so that planning a run does not have to import torch.
HEAD_TYPES = {
    "ctc": "asrpipe.models.heads.ctc.CtcHead",
    "frame": "asrpipe.models.heads.frame.FrameHead",
}


class CtcLossConfig(Section):
    """Connectionist temporal classification, on a string of labels."""

    metrics: ClassVar[tuple[str, ...]] = ("nll_loss",)

    type: Literal["ctc"] = "ctc"
    native: bool = False
    """Use PyTorch's CTC on the CPU and on XLA too, where it is slower than ours. CUDA always uses it."""


class CrossEntropyConfig(Section):
    """Cross-entropy, on a label for each frame."""

    metrics: ClassVar[tuple[str, ...]] = ("nll_loss", "accuracy")

    type: Literal["ce"] = "ce"
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of each target that is spread over all classes."""


EncoderConfig: Any = one_of(
    ConvEncoderConfig,
    MlpEncoderConfig,
    TdnnEncoderConfig,
    RecurrentEncoderConfig,
    GatedEncoderConfig,
    ConformerEncoderConfig,
    PretrainedEncoderConfig,
    WhisperEncoderConfig,
)
LossConfig: Any = one_of(CtcLossConfig, CrossEntropyConfig)


class HeadConfig(Section):
    """One output of the model, with its labels and its loss."""

    type: str | None = None
    """`ctc` for a string of labels, `frame` for a label on each frame, or the import path of your own `Head`. By
    default it follows from the labels."""
    loss: LossConfig = CtcLossConfig()
    """Its `type` is one of those below, or the import path of your own `Loss`."""
    labels: LabelKind | None = None
    """`units` spell the text (the default for CTC). From the alignments come `pdfs` (the default for CE) or `phones`
    for each frame, or their `phone_string`."""
    layer: PositiveInt | None = None
    """Read this layer of the encoder, counted from 1, in place of its output: for intermediate CTC."""
    weight: NonNegativeFloat = 1.0
    """This head's share of the training loss."""

    @model_validator(mode="after")
    def _labels_fit(self) -> Self:
        for part, name, needs_frames in (("loss", self.loss.type, "ce"), ("type", self.type, "frame")):
            if name in ("ctc", needs_frames) and (name == needs_frames) != self.is_framewise:
                choices = "pdfs or phones" if name == needs_frames else "units or phone_string"
                raise ValueError(f"the {part} {name} cannot use the labels {self.label_kind}. Use {choices}")
        return self

    @property
    def label_kind(self) -> LabelKind:
        return self.labels or ("pdfs" if self.loss.type == "ce" else "units")

    @property
    def is_framewise(self) -> bool:
        return self.label_kind in FRAME_LABELS

    @property
    def class_path(self) -> str:
        """The import path of its Head."""
        name = self.type or ("frame" if self.is_framewise else "ctc")
        return HEAD_TYPES.get(name, name)

    @property
    def options(self) -> dict[str, Any]:
        """The keys for the constructor of its Head."""
        return dict(self.model_extra or {})


class HeadWithOptionsConfig(HeadConfig):
    """A head of any type but `ctc` and `frame`. Its further keys go to the constructor, which checks them."""

    model_config = PluginConfig.model_config


def _head_section(head: Any) -> type[HeadConfig]:
    name = head.get("type") if isinstance(head, dict) else getattr(head, "type", None)
    if name in (None, "ctc", "frame"):
        return HeadConfig
    if str(name) not in HEAD_TYPES and not is_import_path(name):
        raise ValueError(
            f"unknown type '{name}'. {nearest(str(name), HEAD_TYPES)} Your own class goes by its import path"
        )
    return HeadWithOptionsConfig


AnyHeadConfig: Any = chosen_by(_head_section, HeadConfig, HeadWithOptionsConfig)


class ModelConfig(Section):
    """The network."""

    encoder: EncoderConfig = ConvEncoderConfig()
    """Its `type` is one of those below, or the import path of your own `Encoder`."""
    heads: Annotated[dict[Name, AnyHeadConfig], NullRemoves, Field(min_length=1)] = {"ctc": HeadConfig()}
    """Output layers by name. Each gets an ark; the first is the main head, which is decoded."""

    @property
    def main_head_name(self) -> str:
        return next(iter(self.heads))

    @property
    def main_head(self) -> HeadConfig:
        return self.heads[self.main_head_name]

    @property
    def label_kinds(self) -> list[LabelKind]:
        """The kinds of labels that the heads use, starting with the main head's."""
        return list(dict.fromkeys(head.label_kind for head in self.heads.values()))

    @property
    def needs_alignments(self) -> bool:
        return self.label_kinds != ["units"]

    @property
    def has_frame_head(self) -> bool:
        return any(head.is_framewise for head in self.heads.values())

    @property
    def plugin_classes(self) -> list[str]:
        """The import paths of the user's own classes."""
        types = [self.encoder.type]
        for head in self.heads.values():
            types += [head.type, head.loss.type]
        return [name for name in types if is_import_path(name)]

    def metric_name(self, head: str, name: str) -> str:
        """The name under which a head's metric is reported. Those of all but the main head begin with its name."""
        return name if head == self.main_head_name else f"{head}_{name}"

    def reported_metrics(self) -> list[str] | None:
        """The names of all that the losses report, or None if only running them can tell."""
        names = ["loss", "ppl"]
        for name, head in self.heads.items():
            if isinstance(head, HeadWithOptionsConfig) or isinstance(head.loss, PluginConfig):
                return None
            names += [f"{name}_loss", *(self.metric_name(name, metric) for metric in head.loss.metrics)]
        return names
