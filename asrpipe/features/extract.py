"""A data directory's features: shards made in parallel, and one scp over them."""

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
from asrpipe.features.spectral import Extractor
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
class Shard:
    recordings: list[Recording]
    options: ExtractionConfig
    speeds: Sequence[float] = (1.0,)
    channel: int | None = None

    @property
    def size(self) -> int:
        return sum(len(recording.segments) for recording in self.recordings)

    def write(self, ark: Path) -> set[int]:
        """Returns the sample rates that it met."""
        rates: set[int] = set()
        keep_freed_memory()
        with threadpool_limits(1):  # faster on such small products, and the same bits whatever --nj is
            write_ark(ark, self._matrices(rates), self.options.compress)
        return rates

    def _matrices(self, rates: set[int]) -> Iterator[tuple[str, np.ndarray]]:
        extractor = Extractor(self.options)
        for recording in self.recordings:
            for utterance, samples, rate in read_segments(recording, self.channel):
                rates.add(rate)
                for speed in self.speeds:
                    key = speed_prefix(speed) + utterance
                    heard = resample(samples, rate * speed, self.options.sample_frequency)
                    yield key, extractor(heard, seed=zlib.crc32(key.encode()))


def speed_prefix(speed: float) -> str:
    """What Kaldi puts before the ids of perturbed utterances and speakers."""
    return "" if speed == 1 else f"sp{speed:g}-"


def split_recordings(recordings: Sequence[Recording]) -> list[list[Recording]]:
    """By a hash of the id, so that a changed or added recording touches one shard."""
    utterances = sum(len(recording.segments) for recording in recordings)
    count = max(MIN_SHARDS, 1 << (utterances // UTTERANCES_PER_SHARD).bit_length())
    shards = defaultdict(list)
    for recording in recordings:
        shards[zlib.crc32(recording.id.encode()) % count].append(recording)
    return [shards[number] for number in sorted(shards)]


def shard_arks(folder: Path, count: int) -> list[Path]:
    return [folder / f"feats.{number}.ark" for number in range(1, count + 1)]


def report_resampling(rates: set[int], options: ExtractionConfig) -> None:
    if others := sorted(rates - {options.sample_frequency}):
        log.info("  audio at %s Hz was resampled to sample_frequency", ", ".join(map(str, others)))


def write_tables(folder: Path, locations: dict[str, Location], frames: dict[str, int]) -> None:
    if empty := [key for key, count in frames.items() if not count]:
        log.warning("%d utterance(s) are shorter than one frame, and have no features: %s", len(empty), some_of(empty))
    write_table(folder / "utt2num_frames", frames)
    write_scp(folder / "feats.scp", locations)


def extract_data_dir(
    data: Path, out: Path, options: ExtractionConfig, jobs: int, channel: int | None = None, allow_pipes: bool = True
) -> int:
    """`out` may hold other files, and may be `data` itself. Returns the number of utterances."""
    shards = [
        Shard(recordings, options, channel=channel)
        for recordings in split_recordings(read_data_dir(data, (), allow_pipes=allow_pipes).recordings)
    ]
    with merged_folder(out, [ark.name for ark in shard_arks(out, len(shards))], last="feats.scp") as folder:
        arks = shard_arks(folder, len(shards))
        report_resampling(_write_shards(shards, arks, jobs), options)
        entries = [entry for ark in arks for entry in scan_ark(ark)]
        write_tables(folder, {key: place for key, place, _ in entries}, {key: size.rows for key, _, size in entries})
        return len(entries)


def _write_shards(shards: list[Shard], arks: list[Path], jobs: int) -> set[int]:
    rates, orders = set(), list(zip(shards, arks, strict=True))
    with Progress("features", sum(shard.size for shard in shards), "utt") as progress:
        for shard, shard_rates in zip(shards, map_in_processes(_write_shard, orders, jobs, "feature"), strict=True):
            rates |= shard_rates
            progress.advance(shard.size)
    return rates


def _write_shard(order: tuple[Shard, Path]) -> set[int]:
    return Shard.write(*order)


def original_id(key: str, known: Container[str]) -> str:
    """The id that a perturbed utterance was made from."""
    return key if key in known else key.partition("-")[2]
