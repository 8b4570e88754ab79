"""Stage 1: a set's features. Shards are cached one by one, so a changed recording recomputes only its own."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from asrpipe.config.features import ExtractionConfig, StoredFeaturesConfig
from asrpipe.errors import InputError
from asrpipe.features.extract import Shard, index_shards, shard_arks, speed_prefix, split_recordings, write_shards
from asrpipe.features.spectral import Extractor
from asrpipe.features.store import finish_store
from asrpipe.features.streams import Streams
from asrpipe.files import atomic_path, digest, link_or_copy
from asrpipe.kaldi.ark import MatrixTable, scan_ark, write_ark
from asrpipe.kaldi.datadir import DataDir, Recording, read_data_dir
from asrpipe.pipeline.data import audio_identity
from asrpipe.pipeline.record import RECORD_VERSION, Inputs, inputs_of
from asrpipe.pipeline.task import Context, Task
from asrpipe.progress import log


@dataclass
class Features(Task):
    stage = "features"
    shared = True

    data: Path
    source: str  # the user's name for the set, for messages
    options: StoredFeaturesConfig
    speeds: list[float]

    def check(self) -> None:
        Extractor(self.options)

    def inputs(self) -> Inputs:
        data = {key: value for key, value in inputs_of(self.data).items() if key != "text"}
        return data | {"features": self.options.model_dump() | {"speeds": self.speeds}}

    def build(self, folder: Path, context: Context) -> None:
        data = read_data_dir(self.data, ["utt2spk"], self.options.streams)
        if data.recordings:
            self._extract(data.recordings, folder, context)
        prefixes = list(map(speed_prefix, self.speeds))
        speakers = {prefix + key: prefix + speaker for key, speaker in data.speakers.items() for prefix in prefixes}
        if len(speakers) != len(prefixes) * len(data.speakers):
            raise InputError(f"{self.source}: this set is already speed-perturbed. Use features.speeds=[1.0].")
        finish_store(folder, speakers, self.options, self._join(data, folder) if data.matrices else None)

    def _join(self, data: DataDir, folder: Path) -> Streams:
        ours, shards = MatrixTable(folder / "feats.scp") if data.recordings else {}, list(folder.glob("*.ark"))
        streams = Streams(self.options.streams, data, ours, self.source)
        write_ark(folder / "joined.ark", streams.joined(), self.options.compress)
        index_shards([folder / "joined.ark"], folder)
        for shard in shards:
            shard.unlink()
        return streams

    def _extract(self, recordings: list[Recording], folder: Path, context: Context) -> None:
        options = ExtractionConfig(**self.options.model_dump(exclude={"streams"}))
        groups = split_recordings(list(map(self._placed_in_source, recordings)))
        shards = [Shard(group, options, self.speeds, inputs_of(self.data)["data.channel"]) for group in groups]
        cached = [context.cache_dir / "feature_shards" / f"{_fingerprint(shard)}.ark" for shard in shards]
        to_do = [job for job in zip(shards, cached, strict=True) if context.force or not _is_whole(*job)]
        if len(to_do) < len(shards):
            log.info("  %d of %d shards are in the cache", len(shards) - len(to_do), len(shards))
        write_shards(to_do, context.jobs, partial(_write_to_cache, context))
        arks = shard_arks(folder, len(shards))
        for source, ark in zip(cached, arks, strict=True):
            link_or_copy(source, ark)
        index_shards(arks, folder)

    def _placed_in_source(self, recording: Recording) -> Recording:
        """Messages must point at the user's tables, not at our sorted copy of them."""
        segments = [segment._replace(place=f"{self.source}/segments") for segment in recording.segments]
        return recording._replace(place=f"{self.source}/wav.scp" if "/" in self.source else "", segments=segments)


def _fingerprint(shard: Shard) -> str:
    settings = [RECORD_VERSION, shard.options.model_dump(), shard.speeds, shard.channel]
    return digest([settings, audio_identity(shard.recordings)])


def _is_whole(shard: Shard, ark: Path) -> bool:
    try:
        return sum(1 for _ in scan_ark(ark)) == shard.size * len(shard.speeds)
    except InputError:
        return False


def _write_to_cache(context: Context, shard: Shard, ark: Path) -> set[int]:
    with context.cache_lock(ark.stem), atomic_path(ark) as aside:
        return shard.write(aside)
