"""The `model.heads` section: each kind of head, and the losses."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from asrpipe.config.choice import PluginConfig, chosen_by, is_import_path, one_of
from asrpipe.config.section import Section
from asrpipe.errors import nearest

LabelKind = Literal["units", "pdfs", "phones", "phone_string"]
FRAME_LABELS = ("pdfs", "phones")

# Heads go by import path here, so that planning a run does not have to import torch.
HEAD_TYPES = {
    "ctc": "asrpipe.models.heads.ctc.CtcHead",
    "frame": "asrpipe.models.heads.frame.FrameHead",
    "attention": "asrpipe.models.heads.attention.AttentionHead",
    "transducer": "asrpipe.models.heads.transducer.TransducerHead",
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


LossConfig: Any = one_of(CtcLossConfig, CrossEntropyConfig)


class HeadConfig(Section):
    """One output of the model, with its labels and its loss."""

    type: str | None = None
    """`ctc` for a string of labels, `frame` for a label on each frame, `attention`, `transducer`, or the import path
    of your own `Head`. By default it is one of the first two, as the labels call for."""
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

    @property
    def metrics(self) -> tuple[str, ...] | None:
        """The names of what its loss reports, or None if only running it can tell."""
        return None if isinstance(self.loss, PluginConfig) else self.loss.metrics


class JointHeadConfig(HeadConfig):
    """The base for the heads that follow a CTC head, spell the same units, and have a loss of their own."""

    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The dropout rate."""

    @model_validator(mode="after")
    def _has_its_own_loss(self) -> Self:
        if self.loss != CtcLossConfig() or self.label_kind != "units":
            raise ValueError(f"the type {self.type} has its own loss, over the units. Leave out loss and labels")
        return self


class AttentionHeadConfig(JointHeadConfig):
    """An attention decoder, which is trained jointly with the first head's CTC."""

    type: Literal["attention"] = "attention"
    dim: PositiveInt = 128
    """The width of its layers."""
    layers: PositiveInt = 2
    """The number of times that it attends to the frames. A block over the labels comes before and after each."""
    attention_heads: PositiveInt = 4
    """It must divide `dim`."""
    kernel: PositiveInt = 5
    """The number of labels that one block's convolution sees."""
    expansion: PositiveInt = 2
    """The width of a block's feed-forward layer, as a multiple of `dim`."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The share of each target that is spread over all classes."""

    @model_validator(mode="after")
    def _heads_divide_dim(self) -> Self:
        if self.dim % self.attention_heads:
            raise ValueError(f"attention_heads must divide dim, but they are {self.attention_heads} and {self.dim}")
        return self

    @property
    def metrics(self) -> tuple[str, ...]:
        return CrossEntropyConfig.metrics


class TransducerHeadConfig(JointHeadConfig):
    """A transducer with a stateless predictor, whose loss is pruned around the first head's CTC alignment."""

    type: Literal["transducer"] = "transducer"
    dim: PositiveInt = 128
    """The width of the predictor and the joiner."""
    context: PositiveInt = 4
    """The number of labels that the predictor sees. For subwords, 2 is usual."""
    band: Annotated[int, Field(ge=3)] = 5
    """The places in the transcript that the loss considers on each frame. The joiner's memory grows with it."""

    @property
    def metrics(self) -> tuple[str, ...]:
        return ()


class HeadWithOptionsConfig(HeadConfig):
    """A head of a type that has no section of its own. Its further keys go to the constructor, which checks them."""

    model_config = PluginConfig.model_config

    @property
    def metrics(self) -> None:
        return None


_SECTIONS: dict[str | None, type[HeadConfig]] = {
    None: HeadConfig,
    "ctc": HeadConfig,
    "frame": HeadConfig,
    "attention": AttentionHeadConfig,
    "transducer": TransducerHeadConfig,
}


def _head_section(head: Any) -> type[HeadConfig]:
    name = head.get("type") if isinstance(head, dict) else getattr(head, "type", None)
    if isinstance(name, str | None) and name in _SECTIONS:
        return _SECTIONS[name]
    if str(name) not in HEAD_TYPES and not is_import_path(name):
        raise ValueError(
            f"unknown type '{name}'. {nearest(str(name), HEAD_TYPES)} Your own class goes by its import path"
        )
    return HeadWithOptionsConfig


AnyHeadConfig: Any = chosen_by(
    _head_section, HeadConfig, AttentionHeadConfig, TransducerHeadConfig, HeadWithOptionsConfig
)
