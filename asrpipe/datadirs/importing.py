"""Joining a manifest's clips into a set, with the ids and speakers that a Kaldi data directory needs."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from asrpipe.datadirs.audio_finder import require_plain_path
from asrpipe.datadirs.manifest import Clip
from asrpipe.errors import InputError, some_of
from asrpipe.files import single_spaced
from asrpipe.kaldi.datadir import DataDir, Recording, Segment
from asrpipe.kaldi.tables import MAX_WORDS, too_many_words_message

_UNSAFE_IN_TEXT = re.compile(r"[\r\n\0\ud800-\udfff]")  # a surrogate cannot be written as UTF-8
_UNSAFE_IN_ID = re.compile(r"""[\s\0,;"\ud800-\udfff]+""")
_TIME_DECIMALS = 6


def join_clips(clips: Sequence[Clip]) -> DataDir:
    """The set of these clips. If none has times, each utterance is a recording with the utterance's id."""
    recording_ids = _recording_ids(clips)
    has_segments = any(clip.start is not None for clip in clips)
    recordings: dict[str, Recording] = {}
    speakers = {}
    named_clips = _name_utterances(clips, recording_ids)
    for utterance, (clip, speaker) in named_clips.items():
        key = recording_ids[clip.audio] if has_segments else utterance
        if key not in recordings:
            require_plain_path(clip.audio, clip.place)
            recordings[key] = Recording(key, clip.audio, segments=[], place=clip.place)
        if recordings[key].source != clip.audio:
            raise InputError(f"{clip.place}: another file would also be known as {key}. Rename one.")
        recordings[key].segments.append(_segment(utterance, clip))
        speakers[utterance] = speaker or utterance
    for recording in recordings.values():
        recording.segments.sort()
    text = _transcripts({utterance: clip for utterance, (clip, _) in named_clips.items()})
    return DataDir([recordings[key] for key in sorted(recordings)], speakers, text)


def _as_id(text: str) -> str:
    """The text with an underscore for each run of characters that a Kaldi id should not have."""
    return _UNSAFE_IN_ID.sub("_", text)


def _recording_ids(clips: Sequence[Clip]) -> dict[str, str]:
    """An id for each sound file, by its path.

    The ids are the files' stems. If two are the same, they are the paths below the folder that all the files share,
    without their suffixes; and if two of those are the same, with their suffixes.
    """
    paths = list(dict.fromkeys(clip.audio for clip in clips))
    ids = [_as_id(os.path.splitext(os.path.basename(path))[0]) for path in paths]
    if _has_duplicates(ids):
        common_folder = os.path.commonpath([os.path.dirname(path) for path in paths])
        relative_paths = [path.removeprefix(common_folder).lstrip(os.sep) for path in paths]
        ids = [_as_id(os.path.splitext(path)[0].replace(os.sep, "-")) for path in relative_paths]
        if _has_duplicates(ids):
            ids = [_as_id(path.replace(os.sep, "-")) for path in relative_paths]
    return dict(zip(paths, ids, strict=True))


def _has_duplicates(ids: list[str]) -> bool:
    return len(set(ids)) < len(ids)


def _name_utterances(clips: Sequence[Clip], recording_ids: Mapping[str, str]) -> dict[str, tuple[Clip, str]]:
    """Each clip and the id of its speaker, which is empty if it is not known, by the id of its utterance."""
    tracks = defaultdict(set)
    for clip in clips:
        if clip.tier is not None:
            tracks[clip.audio].add(_track(clip))
    named: dict[str, tuple[Clip, str]] = {}
    for clip in clips:
        recording = recording_ids[clip.audio]
        speaker = _as_id(clip.speaker)
        if clip.tier is not None and not speaker:  # one voice is likely throughout a recording, or a track of it
            if len(tracks[clip.audio]) > 1:
                recording += f"-{_track(clip)}"
            speaker = recording
        utterance = _as_id(clip.id) or _utterance_id(clip, recording, speaker)
        if utterance in named and clip.tier is not None and not clip.id:  # annotations may begin together
            utterance += f"-{len(named)}"
        if utterance in named:
            first_place = named[utterance][0].place
            raise InputError(
                f"{clip.place}: the utterance {utterance} is already at {first_place}. "
                "Remove one, or tell them apart with a column 'id', or with columns 'start' and 'end'."
            )
        named[utterance] = (clip, speaker)
    return named


def _track(clip: Clip) -> str:
    """A name for the annotation's tier, or else for its channel."""
    return _as_id(clip.tier) if clip.tier else str(clip.channel or 0)


def _utterance_id(clip: Clip, recording: str, speaker: str) -> str:
    """[speaker-]recording[-start in milliseconds]."""
    utterance = recording
    if clip.start is not None:
        utterance += f"-{round(1000 * clip.start):08d}"
    if speaker and not utterance.startswith(f"{speaker}-"):
        utterance = f"{speaker}-{utterance}"  # so that Kaldi's tables sort alike by utterance and by speaker
    return utterance


def _segment(utterance: str, clip: Clip) -> Segment:
    start = 0 if clip.start is None else round(clip.start, _TIME_DECIMALS)
    end = None if clip.end is None else round(clip.end, _TIME_DECIMALS)
    if end is not None and end <= start:
        raise InputError(f"{clip.place}: it runs from {start:g} s to {end:g} s. Correct the times.")
    return Segment(utterance, start, end, clip.place, clip.channel)


def _transcripts(clips: Mapping[str, Clip]) -> dict[str, str] | None:
    """The text of each utterance on one line, or None if the set has none."""
    text = {}
    for utterance, clip in clips.items():
        if clip.text is not None:
            text[utterance] = single_spaced(_UNSAFE_IN_TEXT.sub(" ", clip.text).strip(" \t"))
            if text[utterance].count(" ") >= MAX_WORDS:
                raise InputError(f"{clip.place}: {too_many_words_message(utterance)}")
    if text and (untranscribed := [clip.place for clip in clips.values() if clip.text is None]):
        raise InputError(f"there is no text at {some_of(untranscribed)}, though other lines have it. Add it.")
    return text or None
