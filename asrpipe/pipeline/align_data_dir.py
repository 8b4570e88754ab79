"""`asrpipe align`: the times of the words and phones of a transcribed data directory."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from asrpipe.alignment.aligner import Unalignable
from asrpipe.alignment.archive import describe_failures
from asrpipe.audio import check_header
from asrpipe.config.features import AUDIO
from asrpipe.config.section import absolute
from asrpipe.errors import InputError
from asrpipe.files import merged_folder, write_lines
from asrpipe.kaldi.datadir import DataDir
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.scratch import make_in_scratch
from asrpipe.pipeline.sets import SetSource
from asrpipe.pipeline.stages.features import add_features
from asrpipe.progress import Progress, log
from asrpipe.recognition.aligned_text import AlignedText, TextAligner
from asrpipe.recognition.alignment_files import MISFITS, PHONES_CTM, WORDS_CTM, remove_files_of, write_alignments
from asrpipe.recognition.system import TrainedSystem
from asrpipe.recognition.utterances import ScorableUtterance, recorded_utterances, stored_utterances
from asrpipe.workers import map_in_threads
from asrpipe.workflow.executor import Executor

FAILED = "failed.txt"
LONG_SECONDS = 40  # a set with a longer utterance is read block by block, and its CMVN counts only speech


class AlignmentCounts(NamedTuple):
    """How `asrpipe align` went."""

    done: int  # utterances
    failed: int
    misfits: int  # places in those that were done


def align_data_dir(
    system: TrainedSystem, source: Path, out: Path, threads: int, channel: int | None, allow_pipes: bool, vad: bool
) -> AlignmentCounts:
    """With `vad`, the speech detector goes over the audio however short the utterances are."""
    system.require_code()
    system.require_frame_scores("aligning a transcript")
    reading = system.config.data.model_copy(update={"channel": channel, "allow_pipes": allow_pipes})
    plan = Plan(system.config.model_copy(update={"data": reading}), dev=None, tests=[])
    features = add_features(plan, SetSource.of(str(absolute(source)), "DATA_DIR"))
    features.data.reader.check("DATA_DIR", features.data.streams)
    data = features.data.reader.read(features.data.streams)
    if data.text is None:
        raise InputError(f"{source} has no text. Aligning needs transcripts; to get words, use 'asrpipe transcribe'.")
    reads_audio = system.config.features.streams == [AUDIO]
    if vad and not reads_audio:
        raise InputError(f"--vad: {system.name} reads features from scp files, not audio. Leave it out.")
    if reads_audio and not vad and _has_long_utterance(data, channel):
        log.info("an utterance is over %d s long, so the speech detector goes over the whole set", LONG_SECONDS)
        vad = True
    failed: dict[str, list[str]] = defaultdict(list)
    with (
        merged_folder(out, [PHONES_CTM, FAILED, MISFITS], last=WORDS_CTM) as folder,
        tempfile.TemporaryDirectory(dir=out, ignore_cleanup_errors=True) as scratch,
    ):
        if vad:
            utterances = recorded_utterances(system, data.recordings, data.speakers, channel, Path(scratch), threads)
        else:
            store = system.open_store(make_in_scratch(features, absolute(scratch), Executor(threads)).path)
            utterances = stored_utterances(system, store)
        aligned = _align_each(system, utterances, data.text, failed, threads)
        misfits = write_alignments(aligned, folder, system.config.text.split)
        failures = sum(map(len, failed.values()))
        if failures == len(data.text):
            raise InputError(f"{source}: no utterance could be aligned: {describe_failures(failed)}. Check the text.")
        if failed:
            log.warning("%d utterance(s) could not be aligned: %s", failures, describe_failures(failed))
            write_lines(folder / FAILED, (f"{key} {reason}" for reason, keys in failed.items() for key in keys))
        for key in chain.from_iterable(failed.values()):
            remove_files_of(key, out)
    return AlignmentCounts(len(data.text) - failures, failures, misfits)


def _has_long_utterance(data: DataDir, channel: int | None) -> bool:
    """Only a recording with an open-ended segment is looked at."""
    for recording in data.recordings:
        for segment in recording.segments:
            if segment.end is None:
                seconds = check_header(recording._replace(segments=[segment]), channel)
            else:
                seconds = segment.end - segment.start
            if seconds > LONG_SECONDS:
                return True
    return False


def _align_each(
    system: TrainedSystem,
    utterances: Iterable[ScorableUtterance],
    text: Mapping[str, str],
    failed: dict[str, list[str]],
    threads: int,
) -> Iterator[tuple[str, AlignedText]]:
    """Those that cannot be aligned are added to `failed`, under their reason."""
    aligner = TextAligner(system, text.values())

    def align(utterance: ScorableUtterance) -> tuple[str, AlignedText | Unalignable]:
        try:
            return utterance.key, aligner(utterance, text[utterance.key])
        except Unalignable as reason:
            return utterance.key, reason

    with Progress("align", len(text), "utt") as progress:
        for key, outcome in map_in_threads(align, utterances, threads):
            progress.advance()
            if isinstance(outcome, Unalignable):
                failed[str(outcome)].append(key)
            else:
                yield key, outcome
