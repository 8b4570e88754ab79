"""Stage 1: a set's features. Shards are cached one by one, so a changed recording recomputes only its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from asrpipe.config.features import ExtractionConfig, StoredFeaturesConfig
from asrpipe.errors import InputError, some_of
from asrpipe.features.extract import (
    UTTERANCES_PER_SHARD,
    FeatureShard,
    report_resampling,
    shard_arks,
    speed_prefix,
    split_recordings,
)
from asrpipe.features.misread import is_checked, mark_as_checked, misread_utterances
from asrpipe.features.spectral import FeatureExtractor
from asrpipe.features.store import finish_store
from asrpipe.features.streams import FeatureStreams
from asrpipe.features.summary import ArchiveSummary, summarise
from asrpipe.files import digest, link_or_copy, read_json, write_json, write_lines
from asrpipe.kaldi.ark import MatrixTable, scan_ark, write_ark
from asrpipe.kaldi.datadir import DataDir, Recording, read_data_dir
from asrpipe.kaldi.index import INDEX_VERSION
from asrpipe.kaldi.tables import read_table
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.sets import SetSource
from asrpipe.pipeline.stages.data import Data, add_data, audio_identity
from asrpipe.workflow.cache import ENTRIES_USED
from asrpipe.workflow.executor import Job
from asrpipe.workflow.record import RECORD, RECORD_VERSION, Inputs, changes, hash_of, inputs_of, recorded_inputs
from asrpipe.workflow.task import Context, Storage, Task

SHARDS = "feature_shards"  # their folder in the cache

# The files of a shard.
ARK = "feats.ark"
SUMMARY = "summary.npz"
SAMPLE_RATES = "rates.json"

# Joins the inputs of features that replace misread ones, so that all that was made from those is made again.
READ_AGAIN = {"audio read again": True}


@dataclass
class Features(Task):
    """One set's unnormalised features, at each speed, with their CMVN statistics."""

    stage = "features"
    storage = Storage.LINKED

    data: Data
    options: StoredFeaturesConfig
    speeds: list[float]
    _misread_by_folder: dict[Path, list[str]] = field(default_factory=dict, init=False, compare=False)

    def reads(self) -> list[Path]:
        return [self.data.path]

    def check(self, context: Context) -> None:
        FeatureExtractor(self.options)

    def inputs(self) -> Inputs:
        data = {key: value for key, value in inputs_of(self.data.path).items() if key != "text"}
        return data | {"features": self.options.model_dump() | {"speeds": self.speeds}, "index": INDEX_VERSION}

    def changes_since(self, recorded: Inputs, inputs: Inputs) -> list[str]:
        if misread := self._misread(self.path, inputs):
            return [f"the length of {some_of(misread)}, which an earlier release misread"]
        return super().changes_since(recorded | READ_AGAIN, inputs | READ_AGAIN)

    def is_cached(self, inputs: Inputs, context: Context) -> bool:
        return super().is_cached(self._past_misread(inputs, context), context)

    def make(self, inputs: Inputs, context: Context) -> None:
        super().make(self._past_misread(inputs, context), context)

    def publish(self, context: Context) -> None:
        mark_as_checked(self.path)

    def _past_misread(self, inputs: Inputs, context: Context) -> Inputs:
        """The inputs, changed if they would lead to misread features."""
        folders = (self.path, self.cache_entry(inputs, context))
        return inputs | READ_AGAIN if any(self._misread(folder, inputs) for folder in folders) else inputs

    def _misread(self, folder: Path, inputs: Inputs) -> list[str]:
        """The utterances whose audio was misread, if an earlier release made the folder from these inputs."""
        folder = folder.resolve()
        if is_checked(folder) or (recorded := recorded_inputs(folder)) is None or changes(recorded, inputs):
            return []
        if folder not in self._misread_by_folder:
            recordings = read_data_dir(self.data.path, [], self.options.streams).recordings
            frames = {key: int(count) for key, count in read_table(folder / "utt2num_frames").items()}
            self._misread_by_folder[folder] = misread_utterances(recordings, frames, self.options, self.speeds[0])
        return self._misread_by_folder[folder]

    def build(self, folder: Path, context: Context) -> None:
        mark_as_checked(folder)
        data = read_data_dir(self.data.path, ["utt2spk"], self.options.streams)
        prefixes = list(map(speed_prefix, self.speeds))
        speakers = {prefix + key: prefix + speaker for key, speaker in data.speakers.items() for prefix in prefixes}
        if len(speakers) != len(prefixes) * len(data.speakers):
            raise InputError(f"{self._source}: this set is already speed-perturbed. Use features.speeds=[1.0].")
        shards = self._extract(data.recordings, context) if data.recordings else []
        write_lines(folder / ENTRIES_USED, (shard.name for shard in shards))
        if data.matrices:
            self._join_streams(data, shards, folder)
            return
        arks = shard_arks(folder, len(shards))
        for shard, ark in zip(shards, arks, strict=True):
            link_or_copy(shard / ARK, ark)
        summaries = (ArchiveSummary.load(shard / SUMMARY, ark) for shard, ark in zip(shards, arks, strict=True))
        finish_store(folder, summaries, speakers, self.options)

    @property
    def _source(self) -> str:
        return self.data.origin.source

    def _join_streams(self, data: DataDir, shards: list[Path], folder: Path) -> None:
        """Write the user's own features, and ours if there are any, side by side into one archive."""
        extracted = MatrixTable({key: location for shard in shards for key, location, _ in scan_ark(shard / ARK)})
        streams = FeatureStreams(self.options.streams, data, extracted, self._source)
        ark = folder / "joined.ark"
        write_ark(ark, streams.joined(), self.options.compress)
        summaries = summarise(ark, sum(streams.widths.values()), UTTERANCES_PER_SHARD)
        finish_store(folder, summaries, data.speakers, self.options, streams)

    def _extract(self, recordings: list[Recording], context: Context) -> list[Path]:
        """Compute the shards that the cache lacks, and return the folders of all."""
        options = ExtractionConfig(**self.options.model_dump(exclude={"streams"}))
        channel = inputs_of(self.data.path)["data.channel"]
        settings = hash_of([options.model_dump(), self.speeds, channel, INDEX_VERSION])
        jobs = []
        for group in split_recordings(list(map(self._placed_in_source, recordings))):
            inputs = self.versioned({"settings": settings, "audio": hash_of(audio_identity(group))})
            jobs.append(_shard_job(FeatureShard(group, options, self.speeds, channel), inputs, context))
        if context.force:
            for job in jobs:
                (job.folder / RECORD).unlink(missing_ok=True)
        write_lines(self.work_folder(context) / ENTRIES_USED, (job.folder.name for job in jobs))  # against pruning
        context.executor.run(self.stage, self.name(context), jobs, single_threaded=True)
        report_resampling({rate for job in jobs for rate in read_json(job.folder / SAMPLE_RATES)}, options)
        return [job.folder for job in jobs]

    def _placed_in_source(self, recording: Recording) -> Recording:
        """Messages must point at the user's tables, not at our sorted copy of them."""
        segments_file, scp_file = self._source_tables
        segments = [segment._replace(place=segments_file) for segment in recording.segments]
        return Recording(recording.id, recording.source, segments, scp_file)

    @cached_property
    def _source_tables(self) -> tuple[str, str]:
        if self.data.reader.is_manifest:
            return self._source, self._source
        scp_file = "" if self.data.reader.corpus else f"{self._source}/wav.scp"
        return f"{self._source}/segments", scp_file


def _shard_job(shard: FeatureShard, inputs: Inputs, context: Context) -> Job:
    """The job for a shard. It gets a new folder if an earlier release filled the usual one from misread audio."""
    job = Job(context.cache_dir / SHARDS / digest([RECORD_VERSION, inputs]), inputs, partial(_write_shard, shard))
    if is_checked(job.folder) or not job.is_done:
        return job
    summary = ArchiveSummary.load(job.folder / SUMMARY, job.folder / ARK)
    frames = dict(zip(summary.keys, summary.frame_counts(), strict=True))
    if misread_utterances(shard.recordings, frames, shard.options, shard.speeds[0]):
        return _shard_job(shard, inputs | READ_AGAIN, context)
    mark_as_checked(job.folder)
    return job


def _write_shard(shard: FeatureShard, folder: Path, threads: int) -> None:
    mark_as_checked(folder)
    write_json(folder / SAMPLE_RATES, sorted(shard.write(folder / ARK)))
    [summary] = summarise(folder / ARK, shard.options.dim)
    summary.save(folder / SUMMARY)


def add_features(plan: Plan, origin: SetSource, speeds: Sequence[float] = (1.0,)) -> Features:
    speeds = sorted(set(speeds))
    path = plan.folder.features(origin.name, speed_perturbed=speeds != [1])
    return plan.tasks.add(Features(path, add_data(plan, origin), plan.config.features.stored, speeds))


def add_training_features(plan: Plan) -> dict[str, Features]:
    """The features of the sets `train` and `dev`. Only the first is speed-perturbed."""
    sets = plan.training_sets
    return {
        "train": add_features(plan, sets["train"], plan.config.features.speeds),
        "dev": add_features(plan, sets["dev"]),
    }


def add_tasks(plan: Plan) -> None:
    add_training_features(plan)
    for origin in plan.tests:
        add_features(plan, origin)
