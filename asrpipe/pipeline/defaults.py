"""The settings that follow from the training data, unless the config sets them."""

from pathlib import Path
from typing import Any, TypeVar

from asrpipe.audio import read_audio_info
from asrpipe.config.decoders import CHAIN_DEFAULTS, HYBRID_DEFAULTS, DecoderConfig, GraphDecoderConfig, ScoreKind
from asrpipe.config.experiment import Config
from asrpipe.config.features import AUDIO, FeaturesConfig
from asrpipe.config.unused import warn_unused
from asrpipe.errors import InputError
from asrpipe.files import read_lines
from asrpipe.kaldi.datadir import Recording, frame_shift
from asrpipe.kaldi.scp import locate_entry
from asrpipe.kaldi.tables import split_key
from asrpipe.kaldi.transition_model import read_transition_model
from asrpipe.pipeline.set_reader import SetReader
from asrpipe.progress import log

T = TypeVar("T")
FILES_SAMPLED = 20
LOWEST_RATE = 8000


def suited_to_the_data(config: Config, train_set: SetReader) -> Config:
    decoders = config.decoders
    if _learns_from_a_chain_model(config):
        decoders = {name: _with_chain_defaults(decoder) for name, decoder in decoders.items()}
    return config.model_copy(update={"features": _suited_features(config, train_set), "decoders": decoders})


def _learns_from_a_chain_model(config: Config) -> bool:
    if config.score_kind is not ScoreKind.HMM_STATES or not config.align.kaldi_dir:
        return False
    try:
        return read_transition_model(config.align.kaldi_dir / "final.mdl").is_chain
    except InputError:  # stage 3 will report it
        return False


def _with_chain_defaults(decoder: DecoderConfig) -> DecoderConfig:
    """A chain model's graph has its transitions at full scale, and a third of the frames."""
    if not isinstance(decoder, GraphDecoderConfig):
        return decoder
    settings = decoder.model_dump(exclude_unset=True)
    defaults = {key: value for key, value in CHAIN_DEFAULTS.items() if settings.get(key) == HYBRID_DEFAULTS[key]}
    return GraphDecoderConfig(**settings | defaults)


def _suited_features(config: Config, train_set: SetReader) -> FeaturesConfig:
    """The options with the streams, frame shift and sample rate that the training set calls for."""
    features = config.features
    train = Path(train_set.source)
    is_users_own = train_set.corpus is None
    given = features.model_dump(exclude_unset=True)
    inferred: dict[str, Any] = {}
    if is_users_own and (train / "feats.scp").exists() and not (train / "wav.scp").exists():
        inferred["streams"] = ["feats.scp"]
    streams = (inferred | given).get("streams", features.streams)
    if AUDIO not in streams:
        inferred["frame_shift"] = 1000 * frame_shift(train)
    elif is_users_own and "sample_frequency" not in given and features.high_freq <= 0:
        rate = _highest_rate(train_set)
        if LOWEST_RATE <= rate < features.sample_frequency:
            log.info("the training audio is at %d Hz, so features.sample_frequency is too", rate)
            inferred["sample_frequency"] = rate  # higher filters would see only dither
    if streams != [AUDIO] and features.speeds != [1]:
        warn_unused(["features.speeds"], "the features of an scp file cannot be perturbed")
        given["speeds"] = [1.0]
    return FeaturesConfig(**inferred | given)


def _highest_rate(train_set: SetReader) -> int:
    """The highest sample rate among a few files, or 0 if telling would take running a command."""
    try:
        recordings = _some_recordings(train_set)
        if not recordings or not all(recording.source and "|" not in recording.source for recording in recordings):
            return 0
        return max(read_audio_info(recording).rate for recording in recordings)
    except InputError:  # stage 0 will report it
        return 0


def _some_recordings(train_set: SetReader) -> list[Recording]:
    """A data directory is not read whole for this, since it may have a million lines."""
    if train_set.is_manifest:
        return _spread_sample(train_set.read([AUDIO]).recordings)
    folder = Path(train_set.source)
    lines = _spread_sample([line for _, line in read_lines(folder / "wav.scp")])
    sources = [split_key(line)[1] for line in lines]
    return [Recording("", source and str(locate_entry(source, folder)), []) for source in sources]


def _spread_sample(items: list[T]) -> list[T]:
    return items[:: 1 + len(items) // FILES_SAMPLED]
