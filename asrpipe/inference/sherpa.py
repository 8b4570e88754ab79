"""What sherpa-onnx needs to run an exported CTC model.

Its loader for FireRedASR's CTC models is the one that computes Kaldi's fbank features with Kaldi's defaults, and takes
a global mean and scale from the ONNX file's metadata.
"""

from asrpipe.config.decoders import JointDecoderConfig, ScoreKind
from asrpipe.config.features import FeaturesConfig
from asrpipe.features.transforms import mean_and_scale
from asrpipe.lang.subwords import WORD_START
from asrpipe.lang.units import WORD_END
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.recognition.system import TrainedSystem

TOKENS = "tokens.txt"
_FREE_OPTIONS = {"sample_frequency", "num_mel_bins", "dither", "compress", "speeds", "norm_vars", "cmvn", "use_energy"}


def obstacles(system: TrainedSystem, decoder: SystemDecoder) -> list[str]:
    """The reasons why sherpa-onnx cannot run this model, if there are any."""
    features = system.config.features
    reasons = [f"features.{key} is not the default" for key in _changed_options(features)]
    if features.with_energy:
        reasons.append("its features have an energy column")
    if features.cmvn != "global":
        reasons.append("features.cmvn is not global")
    if system.config.score_kind is ScoreKind.HMM_STATES:
        reasons.append("it is not a CTC model")
    if isinstance(decoder.config, JointDecoderConfig):
        reasons.append(f"it is exported for its {decoder.config.type} head, not for CTC")
    return reasons


def _changed_options(features: FeaturesConfig) -> list[str]:
    return list(features.model_dump(exclude_defaults=True, exclude=_FREE_OPTIONS))


def metadata(system: TrainedSystem) -> dict[str, str]:
    mean, scale = mean_and_scale(system.card.feature_stats, system.config.features.norm_vars)
    return {
        "model_type": "fire-red-asr-2-ctc",
        "subsampling_factor": str(system.scorer.shape.subsampling),
        "cmvn_mean": ",".join(map(str, mean)),
        "cmvn_inv_stddev": ",".join(map(str, scale)),
    }


def token_lines(system: TrainedSystem) -> list[str]:
    """sherpa-onnx writes a space for sentencepiece's mark, so that stands for a word's end and before each phone."""
    units = system.card.units
    blank, *symbols = system.card.main_classes.symbols
    if system.config.score_kind is ScoreKind.PHONES:
        symbols = [WORD_START + symbol for symbol in symbols]
    elif units.kind == "char":
        symbols = [WORD_START if symbol == WORD_END else symbol for symbol in symbols]
    return [f"{symbol} {number}" for number, symbol in enumerate([blank, *symbols])]
