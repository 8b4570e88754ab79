from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveInt, ValidationInfo, field_validator, model_validator

from asrpipe.config.align import AlignConfig, PriorsConfig
from asrpipe.config.data import CorpusConfig, DataConfig
from asrpipe.config.decoders import HYBRID_DEFAULTS, DecoderConfig
from asrpipe.config.executor import ExecutorConfig
from asrpipe.config.features import WAVEFORM, FeaturesConfig
from asrpipe.config.lang import LangConfig
from asrpipe.config.model import ModelConfig
from asrpipe.config.section import AbsolutePath, Name, NullRemoves, Section, absolute
from asrpipe.config.text import TextConfig
from asrpipe.config.train import TrainConfig, ValidConfig
from asrpipe.errors import nearest


def known_device(name: str) -> str:
    if name not in ("auto", "cpu", "cuda", "xla") and not (name.startswith("cuda:") and name[5:].isdecimal()):
        raise ValueError(f"unknown device '{name}'. {nearest(name, ['auto', 'cpu', 'cuda', 'cuda:N', 'xla'])}")
    return name


class Config(Section):
    exp_dir: AbsolutePath
    """Where the experiment is written. The default is `exp/<config name>`."""
    cache_dir: AbsolutePath = Field(Path("exp/cache"), validate_default=True)
    """Downloads, features, LMs and graphs, shared between experiments."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """All randomness of training derives from it."""
    device: Annotated[str, AfterValidator(known_device)] = "auto"
    """`cpu`, `cuda`, `cuda:N` or `xla`. `auto` is XLA if `PJRT_DEVICE` is set, else CUDA if present, else the CPU."""
    nj: PositiveInt | None = None
    """Parallel jobs for features and decoding, as `--nj`. By default, one per core."""
    executor: ExecutorConfig = ExecutorConfig()
    corpus: CorpusConfig = CorpusConfig()
    data: DataConfig
    text: TextConfig = TextConfig()
    features: FeaturesConfig = FeaturesConfig()
    lang: LangConfig = LangConfig()
    align: AlignConfig = AlignConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    valid: ValidConfig = ValidConfig()
    priors: PriorsConfig = PriorsConfig()
    decoders: Annotated[dict[Name, DecoderConfig], NullRemoves, Field(min_length=1, validate_default=True)] = {
        "graph": DecoderConfig()
    }
    """Ways to decode, by name. Each is tuned on dev, and reported on dev and every test set."""

    @model_validator(mode="before")
    @classmethod
    def _pretrained_encoders_hear_the_waveform(cls, tree: Any) -> Any:
        encoder = tree.get("model") if isinstance(tree, dict) else None
        encoder = encoder.get("encoder") if isinstance(encoder, dict) else None
        if not (isinstance(encoder, dict) and "pretrained" in encoder and "." not in str(encoder.get("type"))):
            return tree
        features = tree["features"] if isinstance(tree.get("features"), dict) else {}
        return tree | {"features": WAVEFORM | {"speeds": features.get("speeds", [1.0])}}

    @field_validator("data")
    @classmethod
    def _locate_sets(cls, data: DataConfig, info: ValidationInfo) -> DataConfig:
        corpus = info.data.get("corpus")

        def locate(source: str) -> str:
            return source if corpus and corpus.name and "/" not in source else str(absolute(source))

        test = list(dict.fromkeys(map(locate, data.test)))
        return data.model_copy(update={"train": locate(data.train), "dev": locate(data.dev), "test": test})

    @field_validator("decoders")
    @classmethod
    def _suit_the_model(cls, decoders: dict[str, DecoderConfig], info: ValidationInfo) -> dict[str, DecoderConfig]:
        if "model" not in info.data or not info.data["model"].main_head.is_framewise:
            return decoders
        return {
            name: DecoderConfig(**HYBRID_DEFAULTS | d.model_dump(exclude_unset=True)) for name, d in decoders.items()
        }

    @model_validator(mode="after")
    def _check_frame_labels(self) -> Self:
        strings = [name for name, head in self.model.heads.items() if not head.is_framewise]
        if strings and self.train.batching != "utterances":
            raise ValueError(
                f"train.batching: the head {strings[0]} has no label for each frame, so it needs whole utterances. "
                f"Set train.batching=utterances, or model.heads.{strings[0]}=null"
            )
        inner = any(head.layer for head in self.model.heads.values())
        if inner and self.train.batching != "utterances":
            raise ValueError("train.batching: a head's layer needs whole utterances. Set train.batching=utterances")
        if self.train.batching == "frames" and self.train.context == (0, 0):
            raise ValueError("train.context: single frames need their neighbours. Set train.context=null")
        for name, decoder in self.decoders.items():
            for_ctc = decoder.type != "graph" or decoder.skip_blanks or decoder.blank_penalty
            if for_ctc and self.model.main_head.is_framewise:
                raise ValueError(f"decoders.{name}: the first head is frame-level, so use type graph, without blanks")
        if self.model.needs_alignments and self.lang.units == "subword" and not self.align.kaldi_dir:
            raise ValueError("lang.units: a flat start needs phones or characters, not subwords")
        if self.model.needs_alignments and self.features.type == "waveform":
            raise ValueError("model.heads: on the waveform, as with a pretrained encoder, the labels must be units")
        if self.model.main_head.label_kind == "phone_string" and not (self.lang.lexicon or self.lang.graph):
            raise ValueError("model.heads: to make words of a phone_string, the first head needs lang.lexicon")
        if self.align.kaldi_dev_dir and not self.align.kaldi_dir:
            raise ValueError("align.kaldi_dev_dir is set, but align.kaldi_dir is not. Name both")
        return self

    @model_validator(mode="after")
    def _check_mmi(self) -> Self:
        if self.train.mmi and not self.model.main_head.is_framewise:
            raise ValueError("train.mmi: the first head has no label for each frame. Set train.mmi=null")
        if self.train.mmi and self.train.batching == "frames":
            raise ValueError("train.batching: sequence training needs utterances or chunks. Or set train.mmi=null")
        if self.train.mmi and self.train.patience:
            raise ValueError("train.patience: an early stop would leave out train.mmi's epochs. Set one to null")
        return self

    @model_validator(mode="after")
    def _check_across_sections(self) -> Self:
        if self.corpus.root and not self.corpus.name:
            raise ValueError("corpus.root is set, but corpus.name is not. Name the corpus, or leave the root out")
        if (name := self.valid.decoder) and name not in self.decoders:
            raise ValueError(f"valid.decoder: there is no decoder '{name}'. {nearest(name, self.decoders)}")
        for name, decoder in self.decoders.items():
            if decoder.type == "prefix" and not self.spells_words:
                raise ValueError(f"decoders.{name}.type: prefix spells words, so it cannot use phones. Use graph")
        return self

    @property
    def spells_words(self) -> bool:
        """Whether the first head gives words without a graph."""
        return self.model.main_head.label_kind == "units" and self.lang.unit_kind != "phone"

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
