"""A folder of recordings that are described by a table in it, or else by transcripts or annotations beside them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from asrpipe.datadirs.audio_finder import PREFERRED_SUFFIXES, has_audio_suffix
from asrpipe.datadirs.columns import NoAudioColumn
from asrpipe.datadirs.manifest import Clip, Manifest, without_compression
from asrpipe.datadirs.readers import ANNOTATION_FORMATS, read_clips, transcript
from asrpipe.datadirs.splits import TABLE_SUFFIXES, role_of
from asrpipe.errors import InputError, some_of

# The tables of Hugging Face and LJSpeech, Common Voice, WeNet and lhotse, with the most preferred first.
_TABLE_NAMES = (
    r"metadata\.(csv|tsv|jsonl)",
    r"validated\.tsv",
    r"data\.list",
    r".*cuts.*\.jsonl",
    r".*supervisions.*\.jsonl",
)
_ANNOTATION_SUFFIXES = [suffix for reader in ANNOTATION_FORMATS for suffix in reader.SUFFIXES]


def read_folder(source: Manifest, wants_text: bool) -> list[Clip]:
    """The clips of a folder. A sound file that nothing describes is left out, unless that is true of them all.

    Without `wants_text`, the files beside the sounds are not read, so that no sound is left out for lacking one.
    """
    folder = _Folder(source)
    clips = folder.read_tables()
    missing_audio = source.omissions.missing_audio
    if wants_text and not missing_audio and all(clip.text is None for clip in clips):
        clips = folder.read_files_beside() or clips
    if not (clips or missing_audio or (wants_text and folder.has_annotations)):
        clips = [folder.whole_file(sound) for sound in folder.sounds]
    folder.note_unread_files(clips)
    return clips


class _Folder:
    """The files in a folder, at any depth, and which of them have been read."""

    def __init__(self, source: Manifest) -> None:
        self._source = source
        self._root = Path(os.path.abspath(source.path))
        files = sorted(_files_under(self._root, visited=set()))
        self._all_sounds = [path for path in files if has_audio_suffix(path.name)]
        self.sounds = _without_sources(self._all_sounds)
        self._unread = {path: _suffix(path) for path in files if not has_audio_suffix(path.name)}
        self.has_annotations = any(suffix in _ANNOTATION_SUFFIXES for suffix in self._unread.values())

    def whole_file(self, sound: Path, text: str | None = None) -> Clip:
        """The clip of a whole sound file. Each folder directly inside the root is taken to be one speaker."""
        parts = sound.relative_to(self._root).parts
        return Clip(str(sound), str(sound), text, speaker=parts[0] if len(parts) > 1 else "")

    def read_tables(self) -> list[Clip]:
        """The clips of the tables in the folder. A split with no table takes its rows of the corpus's table."""
        tables = _tables_among([path for path, suffix in self._unread.items() if suffix not in transcript.SUFFIXES])
        if tables or not role_of(self._root):
            return [clip for table in tables for clip in self._read_table(table)]
        corpus = self._root.parent.parent if self._root.parent.name == "data" else self._root.parent
        clips = [clip for table in _tables_among(sorted(corpus.glob("*"))) for clip in self._read_table(table)]
        return [clip for clip in clips if clip.audio.startswith(f"{self._root}{os.sep}")]

    def _read_table(self, table: Path) -> list[Clip]:
        try:
            clips = read_clips(self._source.at(table))
        except NoAudioColumn:
            if self.has_annotations or any(suffix in transcript.SUFFIXES for suffix in self._unread.values()):
                return []  # it is about something else, such as the speakers
            raise
        self._unread.pop(table, None)
        return clips

    def read_files_beside(self) -> list[Clip]:
        """The clips of transcripts and annotations. A transcript is preferred, unless tiers are asked for."""
        if self._source.config.tiers:
            clips = self._read_annotations(described=[])
            clips += self._read_transcripts(described=clips)
        else:
            clips = self._read_transcripts(described=[])
            clips += self._read_annotations(described=clips)
        omissions = self._source.omissions
        while clips and omissions.missing_audio:
            omissions.add("annotation file(s) with no sound file", omissions.missing_audio.pop(0))
        return clips

    def _read_transcripts(self, described: list[Clip]) -> list[Clip]:
        taken = {clip.audio for clip in described}
        by_stem = {path.with_suffix(""): path for path in reversed(self._unread_files(transcript.SUFFIXES))}
        clips = []
        for sound in self.sounds:
            path = by_stem.get(sound.with_suffix(""))
            if path and str(sound) not in taken:
                clips.append(self.whole_file(sound, transcript.read_transcript(path, sound)))
                self._unread.pop(path, None)
        return clips

    def _read_annotations(self, described: list[Clip]) -> list[Clip]:
        """The clips of the annotation files. Each recording is described by one file, of the most preferred format."""
        describers: dict[str, Path | None] = dict.fromkeys(clip.audio for clip in described)
        clips = []
        for path in self._unread_files(_ANNOTATION_SUFFIXES):
            manifest = self._source.at(path)
            own_audio = manifest.find_audio(without_compression(path).stem)
            if own_audio in describers and not _are_rivals(describers[own_audio], path):
                continue
            new_clips = read_clips(manifest)
            for audio in {clip.audio for clip in new_clips}:
                first = describers.setdefault(audio, path)
                if _are_rivals(first, path):
                    raise InputError(f"{first} and {path} both describe {audio}. Move one of them elsewhere.")
            if new_clips := [clip for clip in new_clips if describers[clip.audio] == path]:
                clips += new_clips
                del self._unread[path]
        return clips

    def _unread_files(self, suffixes: Sequence[str]) -> list[Path]:
        """The unread files that have one of the suffixes, in the order of those."""
        return [path for wanted in suffixes for path, suffix in self._unread.items() if suffix == wanted]

    def note_unread_files(self, clips: list[Clip]) -> None:
        omissions = self._source.omissions
        used = {clip.audio for clip in clips}
        for sound in self._all_sounds:
            if str(sound) not in used:
                omissions.add("sound file(s) with no transcript of their own", sound)
        for path, suffix in self._unread.items():
            if suffix in TABLE_SUFFIXES:
                omissions.add("table(s), which can be named in place of the folder", path)
            elif suffix in transcript.SUFFIXES or suffix in _ANNOTATION_SUFFIXES:
                omissions.add("text file(s) that give no sound file its transcript", path)
            else:
                omissions.add("file(s) of other kinds", path)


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


def _suffix(path: Path) -> str:
    return without_compression(path).suffix.lower()


def _without_sources(sounds: list[Path]) -> list[Path]:
    """The sound files, less those that were converted to another, as talk.m4a was if there is a talk.wav."""
    preferred = {path for path in sounds if path.suffix.lower() in PREFERRED_SUFFIXES}
    converted = {path.with_suffix("") for path in preferred}
    return [path for path in sounds if path in preferred or path.with_suffix("") not in converted]


def _tables_among(files: list[Path]) -> list[Path]:
    """The tables of the most preferred kind: one in each folder, and none below a folder that has one."""
    for pattern in _TABLE_NAMES:
        by_folder = defaultdict(list)
        for path in files:
            if re.fullmatch(pattern, without_compression(path).name, re.IGNORECASE):
                by_folder[path.parent].append(path)
        for folder, tables in by_folder.items():
            if len(tables) > 1:
                listed = some_of([table.name for table in tables])
                raise InputError(f"{folder} holds several tables: {listed}. Name one of them.")
        if by_folder:
            return [table for folder, [table] in by_folder.items() if by_folder.keys().isdisjoint(folder.parents)]
    return []


def _are_rivals(first: Path | None, second: Path) -> bool:
    """Whether two files of annotations have the same format, so that neither is preferred."""
    return first is not None and first != second and _suffix(first) == _suffix(second)
