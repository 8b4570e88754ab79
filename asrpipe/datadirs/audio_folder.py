"""Reading a folder of sound files, with their transcripts beside them, as if it were a manifest."""

from collections.abc import Iterator
from pathlib import Path

from asrpipe.datadirs.table_reader import ManifestRow
from asrpipe.errors import some_of
from asrpipe.files import read_lines
from asrpipe.progress import log

AUDIO_SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".opus", ".sph", ".aif", ".aiff"}
TEXT_SUFFIXES = (".txt", ".lab", ".TXT")


def read_audio_folder(folder: Path) -> Iterator[ManifestRow]:
    """Yield a row for each sound file. Each folder directly inside `folder` is taken to be one speaker.

    If some sound files have transcripts, those that have none are left out.
    """
    folder = folder.absolute()
    files = sorted(_files_under(folder, visited=set()))
    audio_files = [path for path in files if path.suffix.lower() in AUDIO_SUFFIXES]
    _warn_of_unmatched_text_files(files, audio_files)

    transcripts = {path: _find_transcript(path) for path in audio_files}
    untranscribed = [str(path) for path in audio_files if not transcripts[path]]
    if untranscribed and any(transcripts.values()):
        log.warning(
            "%d sound file(s) have no .txt or .lab beside them, and are left out: %s",
            len(untranscribed),
            some_of(untranscribed),
        )
        audio_files = [path for path in audio_files if transcripts[path]]

    for path in audio_files:
        parts = path.relative_to(folder).parts
        speaker = parts[0] if len(parts) > 1 else ""
        cells = {"audio": str(path), "speaker": speaker}
        if transcript := transcripts[path]:
            cells["text"] = " ".join(line for _, line in read_lines(transcript))
        yield ManifestRow(str(path), cells)


def _files_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the files that are not hidden, at any depth. Links are followed, but no folder is visited twice."""
    real_path = folder.resolve()
    if real_path in visited:
        return
    visited.add(real_path)
    for path in sorted(folder.glob("[!.]*")):
        if path.is_dir():
            yield from _files_under(path, visited)
        else:
            yield path


def _warn_of_unmatched_text_files(files: list[Path], audio_files: list[Path]) -> None:
    audio_stems = {path.with_suffix("") for path in audio_files}
    text_files = (path for path in files if path.suffix in TEXT_SUFFIXES)
    if unmatched := [str(path) for path in text_files if path.with_suffix("") not in audio_stems]:
        log.warning(
            "%d text file(s) have no sound file that can be read beside them: %s", len(unmatched), some_of(unmatched)
        )


def _find_transcript(audio_file: Path) -> Path | None:
    for suffix in TEXT_SUFFIXES:
        path = audio_file.with_suffix(suffix)
        if path.is_file():
            return path
    return None
