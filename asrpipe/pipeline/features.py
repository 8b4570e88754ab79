"""Stage 1: a set's features. Shards are cached one by one, so a changed recording recomputes only its own."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from asrpipe.config.features import ExtractionConfig, StoredFeaturesConfig
from asrpipe.errors import InputError
from asrpipe.features.extract import (
    UTTERANCES_PER_SHARD,
    Shard,
    report_resampling,
    shard_arks,
    speed_prefix,
    split_recordings,
)
from asrpipe.features.spectral import Extractor
from asrpipe.features.store import finish_store
from asrpipe.features.streams import Streams
from asrpipe.features.summary import Summary, summarise
from asrpipe.files import digest, link_or_copy, read_json, write_json, write_lines
from asrpipe.kaldi.ark import MatrixTable, scan_ark, write_ark
from asrpipe.kaldi.datadir import DataDir, Recording, Segment, read_data_dir
from asrpipe.kaldi.index import INDEX_VERSION
from asrpipe.pipeline.cache import SHARDS, SHARDS_USED
from asrpipe.pipeline.data import audio_identity
from asrpipe.pipeline.executor import Job
from asrpipe.pipeline.record import RECORD, RECORD_VERSION, Inputs, inputs_of, summarised
from asrpipe.pipeline.task import Context, Task

ARK, SUMMARY, RATES = "feats.ark", "summary.npz", "rates.json"  # in a shard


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
        return data | {"features": self.options.model_dump() | {"speeds": self.speeds}, "index": INDEX_VERSION}

    def build(self, folder: Path, context: Context) -> None:
        data = read_data_dir(self.data, ["utt2spk"], self.options.streams)
        prefixes = list(map(speed_prefix, self.speeds))
        speakers = {prefix + key: prefix + speaker for key, speaker in data.speakers.items() for prefix in prefixes}
        if len(speakers) != len(prefixes) * len(data.speakers):
            raise InputError(f"{self.source}: this set is already speed-perturbed. Use features.speeds=[1.0].")
        shards = self._extract(data.recordings, context) if data.recordings else []
        write_lines(folder / SHARDS_USED, (shard.name for shard in shards))
        if data.matrices:
            self._join(data, shards, folder)
            return
        arks = shard_arks(folder, len(shards))
        for shard, ark in zip(shards, arks, strict=True):
            link_or_copy(shard / ARK, ark)
        summaries = (Summary.load(shard / SUMMARY, ark) for shard, ark in zip(shards, arks, strict=True))
        finish_store(folder, summaries, speakers, self.options)

    def _join(self, data: DataDir, shards: list[Path], folder: Path) -> None:
        ours = MatrixTable({key: place for shard in shards for key, place, _ in scan_ark(shard / ARK)})
        streams, ark = Streams(self.options.streams, data, ours, self.source), folder / "joined.ark"
        write_ark(ark, streams.joined(), self.options.compress)
        summaries = summarise(ark, sum(streams.widths.values()), UTTERANCES_PER_SHARD)
        finish_store(folder, summaries, data.speakers, self.options, streams)

    def _extract(self, recordings: list[Recording], context: Context) -> list[Path]:
        options = ExtractionConfig(**self.options.model_dump(exclude={"streams"}))
        channel, jobs = inputs_of(self.data)["data.channel"], []
        settings = summarised([options.model_dump(), self.speeds, channel, INDEX_VERSION])
        for group in split_recordings(list(map(self._placed_in_source, recordings))):
            inputs = {"settings": settings, "audio": summarised(audio_identity(group))}
            build = partial(_write_shard, Shard(group, options, self.speeds, channel))
            jobs.append(Job(context.cache_dir / SHARDS / digest([RECORD_VERSION, inputs]), inputs, build))
        for job in jobs if context.force else ():
            (job.folder / RECORD).unlink(missing_ok=True)
        write_lines(self.unfinished(context) / SHARDS_USED, (job.folder.name for job in jobs))  # against pruning
        context.executor.run(self.stage, self.name_in(context), jobs)
        report_resampling({rate for job in jobs for rate in read_json(job.folder / RATES)}, options)
        return [job.folder for job in jobs]

    def _placed_in_source(self, recording: Recording) -> Recording:
        """Messages must point at the user's tables, not at our sorted copy of them."""
        segments_file, scp_file = self._source_tables
        segments = [Segment(*segment[:3], segments_file) for segment in recording.segments]
        return Recording(recording.id, recording.source, segments, scp_file)

    @cached_property
    def _source_tables(self) -> tuple[str, str]:
        return f"{self.source}/segments", f"{self.source}/wav.scp" if "/" in self.source else ""


def _write_shard(shard: Shard, folder: Path, threads: int) -> None:
    write_json(folder / RATES, sorted(shard.write(folder / ARK)))
    [summary] = summarise(folder / ARK, shard.options.dim)
    summary.save(folder / SUMMARY)
