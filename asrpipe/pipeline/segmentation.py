"""`asrpipe segment`: long recordings with loose transcripts, or with none, become a data directory to train on."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from asrpipe.alignment.archive import describe_failures
from asrpipe.config.features import AUDIO
from asrpipe.config.section import absolute
from asrpipe.errors import InputError, some_of
from asrpipe.files import merged_folder, single_spaced
from asrpipe.kaldi.datadir import MACHINE_TRANSCRIBED, DataDir, read_data_dir, read_machine_transcribed
from asrpipe.kaldi.tables import read_table
from asrpipe.pipeline.align_data_dir import FAILED
from asrpipe.pipeline.segment_tables import OWN_FILES, REVIEW, SegmentTables
from asrpipe.pipeline.set_reader import SetReader
from asrpipe.progress import Progress, log
from asrpipe.recognition.alignment_files import MISFITS
from asrpipe.recognition.segmentation import UtteranceCutter
from asrpipe.recognition.system import TrainedSystem
from asrpipe.recognition.utterances import recorded_utterances
from asrpipe.workers import map_in_threads


@dataclass(frozen=True)
class SegmentOptions:
    """How the recordings are read, and how those without a transcript are transcribed."""

    channel: int | None
    allow_pipes: bool
    decoder: str | None
    graph: Path | None
    threads: int


def segment_data_dir(system: TrainedSystem, source: Path, out: Path, options: SegmentOptions) -> list[str]:
    """Write the data directory, and return a summary."""
    system.require_code()
    if system.config.features.streams != [AUDIO]:
        raise InputError(f"{system.name} was trained on scp files, not on audio. Name a model that reads audio.")
    _check_output(out, source)
    data = _read(system, source, options)
    cutter = UtteranceCutter(system, data, options.decoder, options.graph)
    with (
        merged_folder(out, [FAILED, MISFITS, MACHINE_TRANSCRIBED], last="wav.scp") as folder,
        tempfile.TemporaryDirectory(dir=out, ignore_cleanup_errors=True) as scratch,
        Progress("segment", len(data.speakers), "recording") as progress,
    ):
        utterances = recorded_utterances(
            system, data.recordings, data.speakers, options.channel, Path(scratch), options.threads
        )
        tables = SegmentTables(data, system.config.text.split, options.channel)
        for segmentation in map_in_threads(cutter, utterances, options.threads):
            tables.add(segmentation)
            progress.advance()
        if not tables.text:
            raise InputError(
                f"{source}: nothing could be kept: {describe_failures(tables.failed)}. Check that each transcript "
                f"belongs to its recording, and that {system.name} is a model of their language."
            )
        if tables.failed:
            log.warning("nothing is kept of some recordings: %s", describe_failures(tables.failed))
        tables.write(folder)
    return tables.summary()


def _check_output(out: Path, source: Path) -> None:
    """An earlier output is replaced, unless it has gained files, which would no longer fit it."""
    names = {path.name for path in out.glob("[!.]*")}
    if foreign := sorted(names - OWN_FILES if REVIEW in names else names):
        raise InputError(
            f"{out} has files that 'asrpipe segment' did not write: {some_of(foreign)}. Name a new folder."
        )
    if out.resolve() == source.resolve():
        raise InputError(f"{out} is the input too, which must not be changed. Name a new folder.")


def _read(system: TrainedSystem, source: Path, options: SegmentOptions) -> DataDir:
    """Unlike in any other data directory, `text` may lack some utterances."""
    config = system.config.data.model_copy(update={"channel": options.channel, "allow_pipes": options.allow_pipes})
    reader = SetReader(str(absolute(source)), None, config)
    reader.check("DATA_DIR", [AUDIO])
    if reader.is_manifest:
        return reader.read([AUDIO])
    data = read_data_dir(absolute(source), ["utt2spk"], allow_pipes=options.allow_pipes)
    text = read_table(source / "text") if (source / "text").exists() else {}
    if unknown := [key for key in text if key not in data.speakers]:
        raise InputError(
            f"{source / 'text'}: {some_of(unknown)} has no audio. Begin each line with an id, or remove it."
        )
    text = {key: single_spaced(words) for key, words in text.items()}
    return replace(data, text=text, machine_transcribed=read_machine_transcribed(source).intersection(text))
