"""The whole config of an experiment, and the checks that span its sections."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveInt, ValidationInfo, field_validator, model_validator

from asrpipe.config.align import AlignConfig, PriorsConfig
from asrpipe.config.choice import stated_type
from asrpipe.config.data import CorpusConfig, DataConfig
from asrpipe.config.decoders import AnyDecoderConfig, DecoderConfig, GraphDecoderConfig, ScoreKind, with_defaults_for
from asrpipe.config.executor import ExecutorConfig
from asrpipe.config.features import WAVEFORM, FeaturesConfig
from asrpipe.config.lang import LangConfig
from asrpipe.config.model import ModelConfig
from asrpipe.config.robustness import RobustnessConfig
from asrpipe.config.section import AbsolutePath, Name, NullRemoves, Section, absolute, is_bare_name
from asrpipe.config.text import TextConfig
from asrpipe.config.train import TrainConfig, ValidConfig
from asrpipe.errors import nearest
from asrpipe.files import digest


def known_device(name: str) -> str:
    if name not in ("auto", "cpu", "cuda", "xla") and not (name.startswith("cuda:") and name[5:].isdecimal()):
        raise ValueError(f"unknown device '{name}'. {nearest(name, ['auto', 'cpu', 'cuda', 'cuda:N', 'xla'])}")
    return name


class Config(Section):
    """Every setting of an experiment."""

    exp_dir: AbsolutePath
    """Where the experiment is written. The default is `exp/<config name>`."""
    cache_dir: AbsolutePath = Field(Path("exp/cache"), validate_default=True)
    """Downloads, features, LMs and graphs, shared between experiments."""
    edition: Annotated[int, Field(ge=1)] = 1
    """The edition of the shipped configs. A new experiment takes the newest, and keeps it from then on."""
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
    decoders: Annotated[dict[Name, AnyDecoderConfig], NullRemoves, Field(min_length=1, validate_default=True)] = {
        "graph": GraphDecoderConfig()
    }
    """Ways to decode, by name. Each is tuned on dev, and reported on dev and every test set. Its `type` is
    `graph` (the default), `prefix`, `greedy`, `attention`, `transducer`, or the import path of your own `Decoder`."""
    robustness: RobustnessConfig | None = None
    """Also test each set in noise, through 8 kHz and in a room. `{}` turns it on, as `--robustness` does."""

    @model_validator(mode="before")
    @classmethod
    def _pretrained_encoders_read_the_waveform(cls, tree: Any) -> Any:
        """Such an encoder overrules every feature option but `speeds`. Unknown keys stay, so as to be refused."""
        model = tree.get("model") if isinstance(tree, dict) else None
        encoder = model.get("encoder") if isinstance(model, dict) else None
        if not isinstance(encoder, dict) or stated_type(encoder) != "pretrained":
            return tree
        given = tree["features"] if isinstance(tree.get("features"), dict) else {}
        kept = {key: value for key, value in given.items() if key == "speeds" or key not in FeaturesConfig.model_fields}
        return tree | {"features": WAVEFORM | kept}

    @field_validator("data")
    @classmethod
    def _locate_sets(cls, data: DataConfig, info: ValidationInfo) -> DataConfig:
        """Make the sets' paths absolute. The name of a corpus's subset stays as it is."""
        corpus = info.data.get("corpus")

        def locate(source: str) -> str:
            is_subset = corpus and corpus.name and is_bare_name(source)
            return source if is_subset else str(absolute(source))

        test = list(dict.fromkeys(map(locate, data.test)))
        untranscribed = list(dict.fromkeys(map(locate, data.untranscribed)))
        dev = data.dev and locate(data.dev)
        sets = {"train": locate(data.train), "dev": dev, "test": test, "untranscribed": untranscribed}
        return data.model_copy(update=sets)

    @field_validator("decoders")
    @classmethod
    def _suit_the_model(cls, decoders: dict[str, DecoderConfig], info: ValidationInfo) -> dict[str, DecoderConfig]:
        if not {"model", "lang", "align"} <= info.data.keys():  # one of them is wrong, and will be reported
            return decoders
        kind = _score_kind(info.data["model"], info.data["lang"])
        subsampling = _label_subsampling(info.data["align"], info.data["model"])
        return {name: with_defaults_for(kind, subsampling, decoder) for name, decoder in decoders.items()}

    @model_validator(mode="after")
    def _check_batching(self) -> Self:
        if self.train.batching == "utterances":
            return self
        for name, head in self.model.heads.items():
            if not head.is_framewise:
                raise ValueError(
                    f"train.batching: the head {name} has no label for each frame, so it needs whole utterances. "
                    f"Set train.batching=utterances, or model.heads.{name}=null"
                )
        if any(head.layer for head in self.model.heads.values()):
            raise ValueError("train.batching: a head's layer needs whole utterances. Set train.batching=utterances")
        if self.train.batching == "frames" and self.train.context == (0, 0):
            raise ValueError("train.context: single frames need their neighbours. Set train.context=null")
        return self

    @model_validator(mode="after")
    def _check_decoders(self) -> Self:
        if self.is_published_whisper and any(decoder.type != "whisper" for decoder in self.decoders.values()):
            raise ValueError(
                "decoders: the type whisper is for a Whisper model, as hf:NAME, which can have no other decoder"
            )
        for name, decoder in self.decoders.items():
            try:
                decoder.check_scores(self.score_kind)
                decoder.searched_head(self.model)
            except ValueError as error:
                raise ValueError(f"decoders.{name}: {error}") from None
        if (name := self.valid.decoder or "") and name not in self.decoders:
            raise ValueError(f"valid.decoder: there is no decoder '{name}'. {nearest(name, self.decoders)}")
        return self

    @model_validator(mode="after")
    def _check_alignments(self) -> Self:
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
    def _check_features_for_whisper(self) -> Self:
        features = self.features
        is_centred = features.cmvn != "none" and not features.norm_vars
        has_whole_band = features.sample_frequency == 16000 and features.top_frequency == 8000
        if self.model.encoder.type == "whisper" and not (features.is_log_filterbank and is_centred and has_whole_band):
            raise ValueError(
                "features: a whisper encoder reads plain log filterbanks of up to 8 kHz, with their mean removed. Set "
                "features={sample_frequency: 16000, num_mel_bins: 80, norm_vars: false}, and no other key that "
                "changes them"
            )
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
    def _check_rounds(self) -> Self:
        key = "data.clean" if self.data.clean else "data.untranscribed"
        if self.data.has_rounds and self.align.kaldi_dir:
            raise ValueError(f"{key} makes new utterances, which align.kaldi_dir has no alignments of. Leave one out")
        gives_words = not all(decoder.gives_phones(self.score_kind) for decoder in self.decoders.values())
        if self.data.untranscribed and not gives_words and (self.data.rounds > 1 or not self.data.teacher):
            raise ValueError("data.untranscribed: no decoder gives words. Add one, with decoders.graph={}")
        return self

    @model_validator(mode="after")
    def _check_corpus(self) -> Self:
        if self.corpus.root and not self.corpus.name:
            raise ValueError("corpus.root is set, but corpus.name is not. Name the corpus, or leave the root out")
        return self

    @property
    def score_kind(self) -> ScoreKind:
        """What the main head gives a decoder."""
        return _score_kind(self.model, self.lang)

    @property
    def is_published_whisper(self) -> bool:
        """Whether this is the config of a whole published Whisper model, which has no scores for frames."""
        return any(decoder.type == "whisper" for decoder in self.decoders.values())

    @property
    def label_subsampling(self) -> int:
        """`align.subsampling` where it applies, and otherwise 1."""
        return _label_subsampling(self.align, self.model)

    @property
    def refines_flat_start(self) -> bool:
        """Whether a new tree is grown after the flat start."""
        return not self.align.kaldi_dir and (self.label_subsampling > 1 or self.align.realign_epochs > 0)

    def network_fingerprint(self) -> str:
        """A hash that tells the networks of most experiments apart, and stays the same while one is trained on."""
        return digest(self.model_dump(mode="json", include={"seed", "features", "model"}, exclude_defaults=True))

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def _label_subsampling(align: AlignConfig, model: ModelConfig) -> int:
    encoder_subsampling = model.encoder.model_dump().get("subsampling")  # a plug-in need not have this key
    fits_encoder = isinstance(encoder_subsampling, int) and encoder_subsampling % align.subsampling == 0
    return align.subsampling if fits_encoder and model.has_frame_head and not align.kaldi_dir else 1


def _score_kind(model: ModelConfig, lang: LangConfig) -> ScoreKind:
    if model.main_head.is_framewise:
        return ScoreKind.HMM_STATES
    if model.main_head.label_kind == "phone_string" or lang.unit_kind == "phone":
        return ScoreKind.PHONES
    return ScoreKind.SPELLINGS
