"""Extracting a data directory's features: an archive for each shard, made in parallel, and one scp over them."""

import zlib
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from asrpipe.audio import read_segments, resample
from asrpipe.config.features import ExtractionConfig
from asrpipe.errors import some_of
from asrpipe.features.spectral import FeatureExtractor
from asrpipe.files import merged_folder
from asrpipe.kaldi.ark import Location, scan_ark, write_ark, write_scp
from asrpipe.kaldi.datadir import Recording, read_data_dir
from asrpipe.kaldi.tables import write_table
from asrpipe.memory import keep_freed_memory
from asrpipe.progress import Progress, log
from asrpipe.workers import map_in_processes

MIN_SHARDS = 16
UTTERANCES_PER_SHARD = 1000


@dataclass(frozen=True)
class FeatureShard:
    """A group of recordings whose features one job computes, at each speed, and writes to one archive."""

    recordings: list[Recording]
    options: ExtractionConfig
    speeds: Sequence[float] = (1.0,)
    channel: int | None = None

    @property
    def size(self) -> int:
        """The number of utterances, before speed perturbation."""
        return _count_utterances(self.recordings)

    def write(self, ark: Path) -> set[int]:
        """Compute the features and write them to `ark`. Returns the sample rates of the recordings."""
        rates: set[int] = set()
        keep_freed_memory()
        with threadpool_limits(1):  # faster on such small products, and the same bits whatever --nj is
            write_ark(ark, self._compute_features(rates), self.options.compress)
        return rates

    def _compute_features(self, rates: set[int]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield (key, features) for each utterance at each speed, and add each sample rate to `rates`."""
        extractor = FeatureExtractor(self.options)
        for recording in self.recordings:
            for utterance, samples, rate in read_segments(recording, self.channel):
                rates.add(rate)
                for speed in self.speeds:
                    key = speed_prefix(speed) + utterance
                    # Taking the audio to have a higher rate than it has speeds it up.
                    resampled = resample(samples, rate * speed, self.options.sample_frequency)
                    yield key, extractor(resampled, seed=zlib.crc32(key.encode()))


def speed_prefix(speed: float) -> str:
    """The prefix that Kaldi gives the ids of speed-perturbed utterances and speakers, such as `sp0.9-`."""
    return "" if speed == 1 else f"sp{speed:g}-"


def original_id(key: str, known: Container[str]) -> str:
    """The id that a key was made from: the key itself if it is among the `known` ids, or else without its prefix."""
    return key if key in known else key.partition("-")[2]


def _count_utterances(recordings: Sequence[Recording]) -> int:
    return sum(len(recording.segments) for recording in recordings)


def split_recordings(recordings: Sequence[Recording]) -> list[list[Recording]]:
    """Group recordings into shards by a hash of the id, so that a changed or added recording touches one shard."""
    full_shards = _count_utterances(recordings) // UTTERANCES_PER_SHARD
    next_power_of_two = 1 << full_shards.bit_length()  # so that the number of shards seldom changes as a set grows
    num_shards = max(MIN_SHARDS, next_power_of_two)
    shards = defaultdict(list)
    for recording in recordings:
        shards[zlib.crc32(recording.id.encode()) % num_shards].append(recording)
    return [shards[number] for number in sorted(shards)]


def shard_arks(folder: Path, count: int) -> list[Path]:
    """The paths of the archives of `count` shards, numbered from 1 as Kaldi's jobs are."""
    return [folder / f"feats.{number}.ark" for number in range(1, count + 1)]


def report_resampling(rates: set[int], options: ExtractionConfig) -> None:
    """Log the sample rates that differ from the configured one, if any do."""
    other_rates = sorted(rates - {options.sample_frequency})
    if other_rates:
        log.info("  audio at %s Hz was resampled to sample_frequency", ", ".join(map(str, other_rates)))


def write_feature_tables(folder: Path, locations: dict[str, Location], num_frames: dict[str, int]) -> None:
    """Write feats.scp and utt2num_frames, and warn of utterances that have no frames."""
    empty = [key for key, count in num_frames.items() if not count]
    if empty:
        log.warning("%d utterance(s) are shorter than one frame, and have no features: %s", len(empty), some_of(empty))
    write_table(folder / "utt2num_frames", num_frames)
    write_scp(folder / "feats.scp", locations)


def extract_data_dir(
    data: Path, out: Path, options: ExtractionConfig, jobs: int, channel: int | None = None, allow_pipes: bool = True
) -> int:
    """Write the features of a data directory to `out`, and return the number of utterances.

    `out` may hold other files, and may be `data` itself.
    """
    recordings = read_data_dir(data, tables=(), allow_pipes=allow_pipes).recordings
    shards = [FeatureShard(group, options, channel=channel) for group in split_recordings(recordings)]
    ark_names = [ark.name for ark in shard_arks(out, len(shards))]
    with merged_folder(out, ark_names, last="feats.scp") as folder:
        arks = shard_arks(folder, len(shards))
        rates = _write_shards(shards, arks, jobs)
        report_resampling(rates, options)
        entries = [entry for ark in arks for entry in scan_ark(ark)]
        locations = {key: location for key, location, _ in entries}
        num_frames = {key: header.rows for key, _, header in entries}
        write_feature_tables(folder, locations, num_frames)
        return len(entries)


def _write_shards(shards: list[FeatureShard], arks: list[Path], jobs: int) -> set[int]:
    """Write each shard to its archive, in `jobs` processes. Returns the sample rates of all the recordings."""
    rates: set[int] = set()
    shards_and_arks = list(zip(shards, arks, strict=True))
    with Progress("features", sum(shard.size for shard in shards), "utt") as progress:
        results = map_in_processes(_write_shard, shards_and_arks, jobs, "feature")
        for shard, shard_rates in zip(shards, results, strict=True):
            rates |= shard_rates
            progress.advance(shard.size)
    return rates


def _write_shard(shard_and_ark: tuple[FeatureShard, Path]) -> set[int]:
    shard, ark = shard_and_ark
    return shard.write(ark)
