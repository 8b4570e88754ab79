"""`asrpipe align`: the times of the words and phones of a transcribed data directory."""

import tempfile
from pathlib import Path

from asrpipe.alignment.archive import describe_failures
from asrpipe.config.section import absolute
from asrpipe.errors import InputError
from asrpipe.files import merged_folder, write_lines
from asrpipe.kaldi.tables import read_text
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.scratch import make_in_scratch
from asrpipe.pipeline.sets import SetSource
from asrpipe.pipeline.stages.features import add_features
from asrpipe.progress import log
from asrpipe.recognition.forced_alignment import write_alignment_times
from asrpipe.recognition.system import TrainedSystem
from asrpipe.workflow.executor import Executor


def align_data_dir(
    system: TrainedSystem, data: Path, out: Path, threads: int, channel: int | None, allow_pipes: bool
) -> tuple[int, int]:
    """Return how many utterances were aligned, and how many were not."""
    system.require_code()
    reading = system.config.data.model_copy(update={"channel": channel, "allow_pipes": allow_pipes})
    plan = Plan(system.config.model_copy(update={"data": reading}), dev=None, tests=[])
    features = add_features(plan, SetSource.of(str(absolute(data)), "DATA_DIR"))
    reader = features.data.reader
    reader.check("DATA_DIR", features.data.streams)
    if reader.read(features.data.streams).text is None:
        raise InputError(f"{data} has no text. Aligning needs transcripts; to get words, use 'asrpipe transcribe'.")
    with (
        merged_folder(out, ["phones.ctm", "failed.txt"], last="words.ctm") as folder,
        tempfile.TemporaryDirectory(dir=out) as scratch,
    ):
        features = make_in_scratch(features, absolute(scratch), Executor(threads))
        text = read_text(features.data.text)
        failed = write_alignment_times(system, system.open_store(features.path), text, folder, threads)
        failures = sum(map(len, failed.values()))
        if failures == len(text):
            raise InputError(f"{data}: no utterance could be aligned: {describe_failures(failed)}. Check the text.")
        if failed:
            log.warning("%d utterance(s) could not be aligned: %s", failures, describe_failures(failed))
            write_lines(folder / "failed.txt", (f"{key} {reason}" for reason, keys in failed.items() for key in keys))
    return len(text) - failures, failures
