"""The `model` section: an encoder, and heads with their losses."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from asrpipe.config.choice import is_import_path, one_of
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
from asrpipe.config.heads import HEAD_TYPES, AnyHeadConfig, HeadConfig, JointHeadConfig, LabelKind
from asrpipe.config.section import Name, NullRemoves, Section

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


class ModelConfig(Section):
    """The network."""

    encoder: EncoderConfig = ConvEncoderConfig()
    """Its `type` is one of those below, or the import path of your own `Encoder`."""
    heads: Annotated[dict[Name, AnyHeadConfig], NullRemoves, Field(min_length=1)] = {"ctc": HeadConfig()}
    """Output layers by name. Each gets an ark; the first is the main head, which all but attention and transducer
    decoders search."""
    average_shifts: bool = False
    """Outside training, also run the network on the input delayed by 1, 2, ... frames, and average the frame-level
    heads' scores. With `model.encoder.subsampling=3`, that makes three passes. It lowers the WER a little."""

    @model_validator(mode="after")
    def _joint_heads_follow_ctc(self) -> Self:
        main = self.main_head
        is_ctc = main.class_path == HEAD_TYPES["ctc"] and main.label_kind == "units" and main.weight > 0
        for name, head in self.heads.items():
            if isinstance(head, JointHeadConfig) and not is_ctc:
                raise ValueError(
                    f"the {head.type} head '{name}' is trained and searched jointly with CTC. Make the first of "
                    "model.heads a ctc head over units, with a weight above 0"
                )
        return self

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
            if head.metrics is None:
                return None
            names += [f"{name}_loss", *(self.metric_name(name, metric) for metric in head.metrics)]
        return names
