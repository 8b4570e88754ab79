"""The feature options that follow from the training data, unless the config sets them."""

from pathlib import Path
from typing import Any

from asrpipe.audio import read_audio_info
from asrpipe.config.experiment import Config
from asrpipe.config.features import AUDIO, FeaturesConfig
from asrpipe.config.unused import warn_unused
from asrpipe.errors import InputError
from asrpipe.files import read_lines
from asrpipe.kaldi.datadir import Recording, frame_shift
from asrpipe.kaldi.scp import locate_entry
from asrpipe.kaldi.tables import split_key
from asrpipe.progress import log

FILES_SAMPLED = 20
LOWEST_RATE = 8000


def suited_to_the_data(config: Config) -> Config:
    """The config with the streams, frame shift and sample rate that its training set calls for."""
    features = config.features
    train = Path(config.data.train)
    is_data_dir = train.is_absolute()  # and not the name of a corpus's subset
    given = features.model_dump(exclude_unset=True)
    inferred: dict[str, Any] = {}
    if is_data_dir and (train / "feats.scp").exists() and not (train / "wav.scp").exists():
        inferred["streams"] = ["feats.scp"]
    streams = (inferred | given).get("streams", features.streams)
    if AUDIO not in streams:
        inferred["frame_shift"] = 1000 * frame_shift(train)
    elif is_data_dir and "sample_frequency" not in given and features.high_freq <= 0:
        rate = _highest_rate(train)
        if LOWEST_RATE <= rate < features.sample_frequency:
            log.info("the training audio is at %d Hz, so features.sample_frequency is too", rate)
            inferred["sample_frequency"] = rate  # higher filters would see only dither
    if streams != [AUDIO] and features.speeds != [1]:
        warn_unused(["features.speeds"], "the features of an scp file cannot be perturbed")
        given["speeds"] = [1.0]
    return config.model_copy(update={"features": FeaturesConfig(**inferred | given)})


def _highest_rate(folder: Path) -> int:
    """The highest sample rate among a few files, or 0 if telling would take running a command."""
    try:
        lines = [line for _, line in read_lines(folder / "wav.scp")]
        sources = [split_key(line)[1] for line in lines[:: 1 + len(lines) // FILES_SAMPLED]]
        if not sources or not all(source and "|" not in source for source in sources):
            return 0
        return max(read_audio_info(Recording("", str(locate_entry(source, folder)), [])).rate for source in sources)
    except InputError:  # stage 0 will report it
        return 0
