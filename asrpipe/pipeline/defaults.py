"""The feature options that follow from the training data, unless the config sets them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from asrpipe.audio import read_extent
from asrpipe.config.experiment import Config
from asrpipe.config.features import AUDIO, FeaturesConfig
from asrpipe.errors import InputError
from asrpipe.files import read_lines
from asrpipe.kaldi.datadir import Recording, frame_shift
from asrpipe.kaldi.scp import locate_entry
from asrpipe.kaldi.tables import split_key
from asrpipe.progress import log

FILES_SAMPLED = 20


def suited_to_the_data(config: Config) -> Config:
    features, train = config.features, Path(config.data.train)
    found: dict[str, Any] = {}
    if train.is_absolute() and (train / "feats.scp").exists() and not (train / "wav.scp").exists():
        found["streams"] = ["feats.scp"]
    given = features.model_dump(exclude_unset=True)
    streams = (found | given).get("streams", features.streams)
    if AUDIO not in streams:
        found["frame_shift"] = 1000 * frame_shift(train)
    rate_is_free = train.is_absolute() and "sample_frequency" not in given and features.high_freq <= 0
    if AUDIO in streams and rate_is_free and 8000 <= (rate := _highest_rate(train)) < features.sample_frequency:
        log.info("the training audio is at %d Hz, so features.sample_frequency is too", rate)
        found["sample_frequency"] = rate  # higher filters would hear only dither
    if streams != [AUDIO] and features.speeds != [1]:
        log.warning("features.speeds is not used: the features of an scp file cannot be perturbed")
        given["speeds"] = [1.0]
    return config.model_copy(update={"features": FeaturesConfig(**found | given)})


def _highest_rate(folder: Path) -> int:
    """Of a few files, or 0 if that takes running a command. What cannot be read is for stage 0 to report."""
    with suppress(InputError):
        lines = [line for _, line in read_lines(folder / "wav.scp")]
        sample = [split_key(line)[1] for line in lines[:: 1 + len(lines) // FILES_SAMPLED]]
        if sample and all(source and "|" not in source for source in sample):
            return max(read_extent(Recording("", str(locate_entry(source, folder)), [])).rate for source in sample)
    return 0
