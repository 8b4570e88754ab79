"""A data directory's tables, from a manifest or from a folder of audio with text files beside it."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from asrpipe.datadirs.manifest import Row, read_manifest
from asrpipe.datadirs.tables import Rows
from asrpipe.errors import InputError, some_of
from asrpipe.files import read_lines, split_fields
from asrpipe.kaldi.scp import Entry
from asrpipe.progress import log

AUDIO_SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".opus", ".sph", ".aif", ".aiff"}
TEXT_SUFFIXES = (".txt", ".lab", ".TXT")


class _Clip(NamedTuple):
    row: Row
    audio: str
    times: tuple[float, float] | None


def imported(source: Path, columns: Mapping[str, str], audio_dir: Path | None, skip_missing: bool) -> Rows:
    rows = _folder_rows(source) if source.is_dir() else read_manifest(source, columns)
    places = [audio_dir] if audio_dir else [source.parent, source.parent / "clips", Path()]
    clips, missing = [], []
    for row in rows:
        if audio := _find_audio(row, places):
            clips.append(_Clip(row, audio, _times(row)))
        else:
            missing.append(f"{row.place} ({row.cells['audio'] or 'no path'})")
    if missing and not (skip_missing and clips):
        raise InputError(
            f"there is no audio for {some_of(missing)}. Say where it is with --audio-dir, or use --skip-missing."
        )
    if missing:
        log.warning("%d row(s) have no audio, and are left out: %s", len(missing), some_of(missing))
    if not clips:
        raise InputError(f"{source}: there is no utterance in it. Name a manifest, or a folder with sound files.")
    return _tables(clips)


def _folder_rows(folder: Path) -> Iterator[Row]:
    """A folder inside it is a speaker."""
    found = sorted(_files_under(folder.absolute(), set()))
    sounds = [path for path in found if path.suffix.lower() in AUDIO_SUFFIXES]
    stems = {path.with_suffix("") for path in sounds}
    if mute := [str(path) for path in found if path.suffix in TEXT_SUFFIXES and path.with_suffix("") not in stems]:
        log.warning("%d text file(s) have no sound file that can be read beside them: %s", len(mute), some_of(mute))
    texts = {path: next(filter(Path.is_file, map(path.with_suffix, TEXT_SUFFIXES)), None) for path in sounds}
    if any(texts.values()) and (lacking := [str(path) for path in sounds if not texts[path]]):
        log.warning(
            "%d sound file(s) have no .txt or .lab beside them, and are left out: %s", len(lacking), some_of(lacking)
        )
        sounds = [path for path in sounds if texts[path]]
    for path in sounds:
        parts, text = path.relative_to(folder.absolute()).parts, texts[path]
        cells = {"audio": str(path), "speaker": parts[0] if len(parts) > 1 else ""}
        yield Row(str(path), cells | ({"text": " ".join(line for _, line in read_lines(text))} if text else {}))


def _files_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Through links, but never round in a circle."""
    if folder.resolve() not in seen:
        seen.add(folder.resolve())
        for path in sorted(folder.glob("[!.]*")):
            yield from _files_under(path, seen) if path.is_dir() else [path]


def _find_audio(row: Row, places: list[Path]) -> str | None:
    name = row.cells["audio"]
    candidates = (place / spelling for spelling in (name, name.replace("\\", "/")) for place in places)
    if not (found := next((os.path.abspath(path) for path in candidates if os.path.isfile(path)), None)):
        return None
    if Entry.parse(found) != Entry(found) or re.search(r"[\r\n\ud800-\udfff]|[|\s]$", found):
        raise InputError(f"{row.place}: in wav.scp, {found!r} would be taken for a command or be cut up. Rename it.")
    return found


def _times(row: Row) -> tuple[float, float] | None:
    """A duration alone only describes the file."""

    def seconds(role: str) -> float:
        try:
            parts = [float(part) for part in row.cells[role].replace(",", ".").split(":")]
            if len(parts) <= 3 and all(0 <= part < math.inf for part in parts):
                return sum(part * 60**place for place, part in enumerate(reversed(parts)))
        except ValueError:
            pass
        raise InputError(f"{row.place}: the {role} is '{row.cells[role]}'. Write seconds, such as 1.25, or 0:01.25.")

    if not (row.cells.get("start") or row.cells.get("end")):
        return None
    start = seconds("start")
    end = seconds("end") if row.cells.get("end") else start + seconds("duration") if row.cells.get("duration") else -1
    if end != -1 and end <= start:
        raise InputError(f"{row.place}: it runs from {start:g} s to {end:g} s. Correct the times.")
    return start, end


def _as_id(text: str) -> str:
    return re.sub(r"""[\s\0,;"]+""", "_", text)


def _recording_ids(clips: list[_Clip]) -> dict[str, str]:
    """The file's name; or, where two have the same, all of the path that differs."""
    paths = list(dict.fromkeys(clip.audio for clip in clips))
    top = os.path.commonpath([os.path.dirname(path) for path in paths])
    names = [Path(path).stem for path in paths]
    for keep_suffix in (False, True):
        if len(set(map(_as_id, names))) < len(paths):
            relative = (Path(path).relative_to(top) for path in paths)
            names = ["-".join((path if keep_suffix else path.with_suffix("")).parts) for path in relative]
    return dict(zip(paths, map(_as_id, names), strict=True))


def _tables(clips: list[_Clip]) -> Rows:
    tables: Rows = defaultdict(dict)
    recordings, has_segments, places = _recording_ids(clips), any(clip.times for clip in clips), dict[str, str]()
    for (place, cells), audio, times in clips:
        speaker, (start, end) = _as_id(cells.get("speaker", "")), times or (0, -1)
        key = _as_id(cells.get("id", "")) or recordings[audio] + (f"-{round(1000 * start):08d}" if times else "")
        if speaker and not cells.get("id") and not key.startswith(f"{speaker}-"):
            key = f"{speaker}-{key}"  # so that Kaldi's tables sort alike by utterance and by speaker
        if places.setdefault(key, place) != place:
            raise InputError(
                f"{place}: the utterance {key} is already at {places[key]}. Remove one, or add an id column."
            )
        if tables["wav.scp"].setdefault(recordings[audio] if has_segments else key, audio) != audio:
            raise InputError(f"{place}: another file would also be known as {recordings[audio]}. Rename one.")
        tables["utt2spk"][key] = speaker or key
        if has_segments:
            tables["segments"][key] = f"{recordings[audio]} {round(start, 6)} {round(end, 6)}"
        if "text" in cells:
            tables["text"][key] = " ".join(split_fields(re.sub(r"[\r\n\0\ud800-\udfff]", " ", cells["text"])))
    if "text" not in tables:
        log.warning(
            "there are no transcripts, so this set can only be decoded. If a column has them, use --text-column"
        )
    elif lacking := [places[key] for key in places if key not in tables["text"]]:
        raise InputError(f"there is no text at {some_of(lacking)}, though other lines have it. Add it.")
    return dict(tables)
