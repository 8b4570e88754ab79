"""Building a data directory's tables from a manifest, or from a folder of audio with text files beside it."""

import math
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from asrpipe.config.manifest import ManifestConfig
from asrpipe.datadirs.audio_folder import read_audio_folder
from asrpipe.datadirs.table_reader import HEADINGS, ManifestRow, read_manifest
from asrpipe.datadirs.tables import RowsByTable
from asrpipe.errors import InputError, some_of
from asrpipe.files import split_fields
from asrpipe.kaldi.datadir import DataDir, Recording, Segment
from asrpipe.kaldi.scp import ScpEntry
from asrpipe.progress import log

_END_OF_RECORDING = -1  # as an end time in Kaldi's segments

# A surrogate (\ud800 to \udfff) cannot be written as UTF-8. A path that ends in | would be run as a command.
_UNSAFE_IN_PATH = re.compile(r"[\r\n\ud800-\udfff]|[|\s]$")
_UNSAFE_IN_TEXT = re.compile(r"[\r\n\0\ud800-\udfff]")
_UNSAFE_IN_ID = re.compile(r"""[\s\0,;"]+""")


class _Clip(NamedTuple):
    """A row whose sound file has been found."""

    row: ManifestRow
    audio: str
    """The absolute path of the sound file."""
    times: tuple[float, float] | None
    """The start and the end in seconds, or None for the whole file."""


def imported(source: Path, config: ManifestConfig) -> DataDir:
    """The set in `source`, which is a manifest or a folder of audio.

    Relative paths are looked up in `audio_dir`. Without it, they are tried beside the manifest, in clips/ there (as
    in Common Voice), and in the working directory.
    """
    columns = {role: heading for role in HEADINGS if (heading := getattr(config, f"{role}_column", None))}
    rows = read_audio_folder(source) if source.is_dir() else read_manifest(source, columns)
    search_folders = [config.audio_dir] if config.audio_dir else [source.parent, source.parent / "clips", Path()]
    clips = []
    missing = []
    for row in rows:
        if audio := _find_audio(row.cells["audio"], search_folders):
            _check_fits_wav_scp(audio, row.place)
            clips.append(_Clip(row, audio, _segment_times(row)))
        else:
            missing.append(f"{row.place} ({row.cells['audio'] or 'no path'})")
    if missing:
        if not config.skip_missing or not clips:
            raise InputError(
                f"there is no audio for {some_of(missing)}. Say where it is with --audio-dir, or use --skip-missing."
            )
        log.warning("%d row(s) have no audio, and are left out: %s", len(missing), some_of(missing))
    if not clips:
        raise InputError(f"{source}: there is no utterance in it. Name a manifest, or a folder with sound files.")
    return _build_tables(clips)


def _find_audio(name: str, folders: list[Path]) -> str | None:
    """The absolute path of the first file of this name. A Windows path is also tried with forward slashes."""
    for spelling in (name, name.replace("\\", "/")):
        for folder in folders:
            path = folder / spelling
            if os.path.isfile(path):
                return os.path.abspath(path)
    return None


def _check_fits_wav_scp(audio: str, place: str) -> None:
    """Raise an InputError if the path would not be read back from wav.scp as the same plain path."""
    ends_like_offset_or_range = ScpEntry.parse(audio) != ScpEntry(audio)
    if ends_like_offset_or_range or _UNSAFE_IN_PATH.search(audio):
        raise InputError(f"{place}: in wav.scp, {audio!r} would be taken for a command or be cut up. Rename it.")


def _segment_times(row: ManifestRow) -> tuple[float, float] | None:
    """The row's start and end, or None if it gives neither: a duration alone only describes the file."""
    if not (row.cells.get("start") or row.cells.get("end")):
        return None
    start = _parse_seconds(row, "start")
    if row.cells.get("end"):
        end = _parse_seconds(row, "end")
    elif row.cells.get("duration"):
        end = start + _parse_seconds(row, "duration")
    else:
        return start, _END_OF_RECORDING
    if end <= start:
        raise InputError(f"{row.place}: it runs from {start:g} s to {end:g} s. Correct the times.")
    return start, end


def _parse_seconds(row: ManifestRow, role: str) -> float:
    """The time in one of the row's cells, written as [[hours:]minutes:]seconds with a decimal point or comma."""
    cell = row.cells[role]
    try:
        parts = [float(part) for part in cell.replace(",", ".").split(":")]
    except ValueError:
        parts = []
    if not 1 <= len(parts) <= 3 or not all(0 <= part < math.inf for part in parts):
        raise InputError(f"{row.place}: the {role} is '{cell}'. Write seconds, such as 1.25, or 0:01.25.")
    return sum(part * 60**power for power, part in enumerate(reversed(parts)))


def _as_id(text: str) -> str:
    """The text with an underscore for each run of characters that a Kaldi id should not have."""
    return _UNSAFE_IN_ID.sub("_", text)


def _recording_ids(clips: list[_Clip]) -> dict[str, str]:
    """An id for each sound file, by its path.

    The ids are the files' stems. If two are the same, they are the paths below the folder that all the files share,
    without their suffixes; and if two of those are the same, with their suffixes.
    """
    paths = list(dict.fromkeys(clip.audio for clip in clips))
    ids = [_as_id(Path(path).stem) for path in paths]
    if _has_duplicates(ids):
        common_folder = os.path.commonpath([os.path.dirname(path) for path in paths])
        relative_paths = [Path(path).relative_to(common_folder) for path in paths]
        ids = [_as_id("-".join(path.with_suffix("").parts)) for path in relative_paths]
        if _has_duplicates(ids):
            ids = [_as_id("-".join(path.parts)) for path in relative_paths]
    return dict(zip(paths, ids, strict=True))


def _has_duplicates(ids: list[str]) -> bool:
    return len(set(ids)) < len(ids)


def _utterance_id(clip: _Clip, recording: str, speaker: str) -> str:
    """The row's own id if it has one. Otherwise it is [speaker-]recording[-start in milliseconds]."""
    if given_id := clip.row.cells.get("id"):
        return _as_id(given_id)
    utterance = recording
    if clip.times:
        start, _ = clip.times
        utterance += f"-{round(1000 * start):08d}"
    if speaker and not utterance.startswith(f"{speaker}-"):
        utterance = f"{speaker}-{utterance}"  # so that Kaldi's tables sort alike by utterance and by speaker
    return utterance


def _build_tables(clips: list[_Clip]) -> DataDir:
    """Make wav.scp and utt2spk, and also segments and text if any clip has times or a transcript."""
    recording_ids = _recording_ids(clips)
    has_segments = any(clip.times for clip in clips)
    tables: RowsByTable = defaultdict(dict)
    places: dict[str, str] = {}  # where each utterance came from
    recordings: dict[str, Recording] = {}
    for clip in clips:
        place, cells = clip.row
        recording = recording_ids[clip.audio]
        speaker = _as_id(cells.get("speaker", ""))
        utterance = _utterance_id(clip, recording, speaker)

        first_place = places.setdefault(utterance, place)
        if first_place != place:
            raise InputError(
                f"{place}: the utterance {utterance} is already at {first_place}. Remove one, or add an id column."
            )
        wav_key = recording if has_segments else utterance
        first_audio = tables["wav.scp"].setdefault(wav_key, clip.audio)
        if first_audio != clip.audio:
            raise InputError(f"{place}: another file would also be known as {recording}. Rename one.")

        tables["utt2spk"][utterance] = speaker or utterance
        start, end = clip.times or (0, _END_OF_RECORDING)
        segment = Segment(utterance, round(start, 6), None if end == _END_OF_RECORDING else round(end, 6), place)
        recordings.setdefault(wav_key, Recording(wav_key, clip.audio, [], place)).segments.append(segment)
        if "text" in cells:
            words = split_fields(_UNSAFE_IN_TEXT.sub(" ", cells["text"]))
            tables["text"][utterance] = " ".join(words)

    if "text" not in tables:
        log.warning(
            "there are no transcripts, so this set can only be decoded. If a column has them, use --text-column"
        )
    elif untranscribed := [place for utterance, place in places.items() if utterance not in tables["text"]]:
        raise InputError(f"there is no text at {some_of(untranscribed)}, though other lines have it. Add it.")
    for entry in recordings.values():
        entry.segments.sort()
    return DataDir([recordings[key] for key in sorted(recordings)], tables["utt2spk"], tables.get("text"))
