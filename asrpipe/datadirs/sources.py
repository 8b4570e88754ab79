"""What may be named as a set of speech: a Kaldi data directory, a manifest, or a folder to import."""

import os
from collections.abc import Sequence
from pathlib import Path

from asrpipe.config.manifest import ManifestConfig
from asrpipe.datadirs.audio_finder import AudioFinder
from asrpipe.datadirs.importing import join_clips
from asrpipe.datadirs.manifest import Clip, Manifest, Omissions, without_compression
from asrpipe.datadirs.readers import read_clips
from asrpipe.datadirs.readers.folder import read_folder
from asrpipe.datadirs.splits import Role, find_splits, unused_beside
from asrpipe.datadirs.tiers import matches_tier
from asrpipe.errors import InputError, some_of
from asrpipe.kaldi.datadir import DataDir
from asrpipe.memory import gc_paused
from asrpipe.progress import log


def is_data_dir(path: Path) -> bool:
    """Whether this is a Kaldi data directory, as opposed to a manifest or a folder to import."""
    return any(path.glob("*.scp")) or any((path / name).is_file() for name in ("text", "utt2spk", "segments"))


def locate_set(path: Path, role: Role) -> Path:
    """The table or subfolder for this role in a folder that has splits. Any other path is returned as it is."""
    return path if is_data_dir(path) else find_splits(path).get(role, path)


def set_name(path: Path) -> str:
    """A folder's name, or a file's name without the suffixes of its compression and its format."""
    return without_compression(path).stem if path.is_file() else path.name


def read_set(path: Path, config: ManifestConfig, wants_text: bool = True) -> DataDir:
    """Read a manifest, or a folder with the recordings of one set."""
    if splits := sorted(map(str, find_splits(path).values())):  # `locate_set` found none for the role at hand
        raise InputError(f"{path} has no split for this set, but only {some_of(splits)}. Name the one you mean.")
    return _read(path, config, wants_text)


def read_sets(path: Path, config: ManifestConfig) -> dict[str, DataDir]:
    """Read each split of a folder that has several, by its name. Anything else is one set, whose name is empty."""
    splits = sorted(find_splits(path).values())
    if splits and (others := unused_beside(splits)):
        log.warning("left out %d file(s) or folder(s) beside the splits: %s", len(others), some_of(others))
    if len(splits) > 1:
        return {set_name(split): _read(split, config) for split in splits}
    return {"": _read(splits[0] if splits else path, config)}


@gc_paused()
def _read(path: Path, config: ManifestConfig, wants_text: bool = True) -> DataDir:
    source = Manifest(path, config, AudioFinder(config), Omissions())
    clips = read_folder(source, wants_text) if path.is_dir() else read_clips(source)
    source.omissions.report(config, has_clips=bool(clips))
    if not clips:
        raise InputError(f"{path}: there is no utterance in it. Name a manifest, or a folder with sound files.")
    data = join_clips(clips)
    if wants_text:
        _warn_of_missing_text(source, clips)
    _warn_of_unused_tiers(source, clips)
    _warn_of_scattered_audio(source, clips)
    return data


def _warn_of_missing_text(source: Manifest, clips: Sequence[Clip]) -> None:
    if clips[0].text is None:
        key = source.config.spell("text_column", "NAME")
        advice = "" if source.path.is_dir() else f". If a column has them, use {key}"
        log.warning("%s: there are no transcripts, so this set can only be decoded%s", source.path, advice)
    elif empty := [clip.place for clip in clips if not clip.text]:
        log.warning("the text of %d of %d utterance(s) is empty: %s", len(empty), len(clips), some_of(empty))


def _warn_of_unused_tiers(source: Manifest, clips: Sequence[Clip]) -> None:
    tiers = {clip.tier for clip in clips if clip.tier}
    for pattern in source.config.tiers:
        if tiers and not any(matches_tier(tier, pattern) for tier in tiers):
            log.warning("%s: there is no text in a tier '%s'", source.path, pattern)


def _warn_of_scattered_audio(source: Manifest, clips: Sequence[Clip]) -> None:
    """If `audio_dir` has only some of a set's files, the others may be another version of the recordings."""
    audio_dir = source.config.audio_dir
    if audio_dir is None:
        return
    paths = {clip.audio for clip in clips}
    elsewhere = sorted(path for path in paths if not path.startswith(os.path.join(audio_dir, "")))
    if 0 < len(elsewhere) < len(paths):
        log.warning(
            "%s: %d sound file(s) are not in %s: %s", source.path, len(elsewhere), audio_dir, some_of(elsewhere)
        )
