"""lhotse's manifests: cuts, or recordings together with supervisions. Each supervision is an utterance."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from asrpipe.datadirs.manifest import Clip, Manifest
from asrpipe.datadirs.readers import json_rows
from asrpipe.datadirs.readers.json_rows import JsonObject, read_objects
from asrpipe.datadirs.times import parse_time
from asrpipe.errors import InputError

_SUPERVISION_KEYS = {"id", "recording_id", "start", "duration"}
_OPTIONAL_SUPERVISION_KEYS = {"channel", "text", "language", "speaker", "gender", "custom", "alignment"}


def recognises(manifest: Manifest) -> bool:
    return json_rows.recognises(manifest) and _kind(manifest) is not None


def read(manifest: Manifest) -> Iterator[Clip]:
    kind = _kind(manifest)
    if kind == "cuts":
        return _read_cuts(manifest)
    other_kind = "recordings" if kind == "supervisions" else "supervisions"
    other_path = manifest.path.with_name(manifest.path.name.replace(str(kind), other_kind))
    has_other = other_path != manifest.path and other_path.is_file()
    if kind == "recordings":
        return _read_supervisions(manifest.at(other_path), manifest) if has_other else _read_recordings(manifest)
    if not has_other:
        raise InputError(
            f"{manifest.path}: these lhotse supervisions need their recordings. Put the two files side by side, "
            "with names that differ only in 'supervisions' and 'recordings'."
        )
    return _read_supervisions(manifest, manifest.at(other_path))


def _kind(manifest: Manifest) -> Literal["cuts", "recordings", "supervisions"] | None:
    _, first = next(read_objects(manifest), ("", {}))
    if "supervisions" in first or str(first.get("type")).endswith("Cut"):
        return "cuts"
    if "sources" in first and "sampling_rate" in first:
        return "recordings"
    return "supervisions" if first.keys() - _OPTIONAL_SUPERVISION_KEYS == _SUPERVISION_KEYS else None


def _read_cuts(manifest: Manifest) -> Iterator[Clip]:
    seen = set()  # a supervision is repeated in each cut that overlaps it
    unsupervised = []
    for place, cut in read_objects(manifest):
        if "recording" not in cut:
            manifest.omissions.add("cut(s) that are mixed, padded or without audio", place)
            continue
        with _expecting_lhotse(place):
            if not cut.get("supervisions"):
                unsupervised.append((place, cut))
            for supervision in cut.get("supervisions", ()):
                start = round(max(cut["start"] + supervision["start"], 0), 6)
                if (supervision["id"], start) not in seen:
                    seen.add((supervision["id"], start))
                    yield from _clip(supervision | {"start": start}, cut["recording"], manifest, place)
    for place, cut in unsupervised:
        if seen:
            manifest.omissions.add("cut(s) with no supervision", place)
        else:
            with _expecting_lhotse(place):
                yield from _clip(cut, cut["recording"], manifest, place)


def _read_supervisions(supervisions: Manifest, recordings: Manifest) -> Iterator[Clip]:
    by_id = {str(recording.get("id")): recording for _, recording in read_objects(recordings)}
    for place, supervision in read_objects(supervisions):
        with _expecting_lhotse(place):
            name = str(supervision["recording_id"])
            if name not in by_id:
                raise InputError(f"{place}: the recording '{name}' is not in {recordings.path}. Add it there.")
            yield from _clip(supervision, by_id[name], supervisions, place)


def _read_recordings(manifest: Manifest) -> Iterator[Clip]:
    for place, recording in read_objects(manifest):
        with _expecting_lhotse(place):
            yield from _clip(recording | {"start": 0}, recording, manifest, place)


def _clip(span: JsonObject, recording: JsonObject, manifest: Manifest, place: str) -> Iterator[Clip]:
    """Yield the clip of a supervision or a cut, unless it is left out."""
    if any(transform["name"] != "Resample" for transform in recording.get("transforms") or ()):
        manifest.omissions.add("utterance(s) that lhotse would perturb in speed, volume or otherwise", place)
        return
    source, channel = _source_and_channel(span, recording, place)
    if source["type"] != "file":
        raise InputError(
            f"{place}: its audio comes from a {source['type']}, and only files are read. Write them with lhotse's "
            "save_audios."
        )
    if audio := manifest.expect_audio(source["source"], place):
        start = parse_time(str(span["start"]), "start", place)
        end = start + parse_time(str(span["duration"]), "duration", place)
        text = None if span.get("text") is None else str(span["text"])
        speaker = "" if span.get("speaker") is None else str(span["speaker"])
        yield Clip(place, audio, text, speaker, str(span["id"]), start, end, channel, tier="")


def _source_and_channel(span: JsonObject, recording: JsonObject, place: str) -> tuple[JsonObject, int | None]:
    """The source that holds the span's channel, and the channel's number in that file if there is one to choose."""
    channels = span.get("channel", recording["sources"][0]["channels"])
    first, *others = channels if isinstance(channels, list) else [channels]
    for source in recording["sources"]:
        if first in source["channels"]:
            is_one_of_several = not others and len(source["channels"]) > 1
            return source, source["channels"].index(first) if is_one_of_several else None
    raise InputError(f"{place}: its recording has no channel {first}. Correct the line.")


@contextmanager
def _expecting_lhotse(place: str) -> Iterator[None]:
    """Turn a missing key, or a value of the wrong type, into an InputError."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{place}: this is not as lhotse writes it ({error!r}). Write the manifest again.") from None
