"""WAV, AIFF, W64, CAF and AU, whose headers state the size of the samples.

A recorder that was stopped, or that wrote to a pipe, leaves a false size. It is true only if what follows is no sound.
"""

import re
from typing import Literal, NamedTuple

from asrpipe.audio.formats.frames import starts_frames
from asrpipe.audio.formats.part import CUT_OFF, FILE_START, AudioPart, Bytes, Library, after_tags, next_file
from asrpipe.kaldi.extended import SMALLEST_PLACEHOLDER

_MAX_STRAY_BYTES = 256  # so few bytes after the samples are left over by a program, and are not more samples
_METADATA_SEARCH_BYTES = 1 << 20
_METADATA_NAME = re.compile(rb"LIST|id3 |ID3 |cue |bext|iXML|_PMX|JUNK|smpl|ANNO|NAME|COMT|MARK|info|pakt")
_METADATA_OR_TAG = re.compile(_METADATA_NAME.pattern + rb"|ID3|TAG|APETAGEX")
_CHUNK_NAME = re.compile(rb"[ -~]{4}")
_ZEROS = re.compile(rb"\0*")


class _SizeField(NamedTuple):
    """A number in a header that tells where some bytes end."""

    place: slice
    origin: int  # where the bytes begin that it counts


class _Layout(NamedTuple):
    """How a format lays out its chunks. Each has a name, a size, and then its content."""

    byte_order: Literal["little", "big"]
    first_chunk: int = 12
    samples_chunk: bytes = b"data"
    name_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    size_includes_name: bool = False

    def size_field(self, chunk: int) -> _SizeField:
        place = slice(chunk + self.name_bytes, chunk + self.name_bytes + self.size_bytes)
        return _SizeField(place, chunk if self.size_includes_name else place.stop)

    def size(self, data: Bytes, field: _SizeField) -> int:
        return int.from_bytes(data[field.place], self.byte_order)

    def next_chunk(self, data: Bytes, chunk: int) -> int:
        field = self.size_field(chunk)
        size = self.size(data, field)
        return max(field.origin + size + -size % self.alignment, field.place.stop)


_LAYOUTS = {
    b"RIFF": _Layout("little"),
    b"RF64": _Layout("little"),
    b"RIFX": _Layout("big"),
    b"FORM": _Layout("big", samples_chunk=b"SSND"),
    b"riff": _Layout("little", first_chunk=40, name_bytes=16, size_bytes=8, alignment=8, size_includes_name=True),
    b"caff": _Layout("big", first_chunk=8, size_bytes=8, alignment=1),
    b".snd": _Layout("big", alignment=1),
}


def chunked_part(data: Bytes, start: int) -> AudioPart:
    """The file that begins at `start`, with its header mended if that states a false size."""
    magic = data[start : start + 4]
    layout = _LAYOUTS[magic]
    field = _size_of_samples(data, start, magic)
    if field is None:
        return AudioPart(start, len(data), Library.EITHER)
    stated_size = layout.size(data, field)
    if stated_size and (end := _end_of_file(data, field.origin + stated_size, layout)):
        return AudioPart(start, end, Library.LIBSNDFILE)

    end = next_file(data, field.origin, magic)
    size = _start_of_metadata(data, field.origin, end, layout) - field.origin
    width = field.place.stop - field.place.start
    largest_size = 256**width - 1  # FFmpeg takes it for "to the end", and so reads a WAV file of over 4 GB
    header = data[start : field.place.start] + min(size, largest_size).to_bytes(width, layout.byte_order)
    library = Library.LIBSNDFILE if size < largest_size else Library.FFMPEG
    return AudioPart(start, end, library, header, CUT_OFF if size < stated_size < SMALLEST_PLACEHOLDER else "")


def _size_of_samples(data: Bytes, start: int, magic: bytes) -> _SizeField | None:
    """Where the header states the size of the samples, or None if it is too damaged to tell."""
    if magic == b".snd":  # AU has no chunks, but an offset and a size
        origin = start + int.from_bytes(data[start + 4 : start + 8], "big")
        return _SizeField(slice(start + 8, start + 12), origin) if origin <= len(data) else None
    layout = _LAYOUTS[magic]
    chunk = start + layout.first_chunk
    while chunk < len(data) and _CHUNK_NAME.match(data, chunk):
        field = layout.size_field(chunk)
        if data[chunk : chunk + 4] == layout.samples_chunk and field.place.stop <= len(data):
            is_in_ds64_chunk = magic == b"RF64"
            return field._replace(place=slice(start + 28, start + 36)) if is_in_ds64_chunk else field
        chunk = layout.next_chunk(data, chunk)
    return None


def _end_of_file(data: Bytes, samples_end: int, layout: _Layout) -> int | None:
    """Where the file ends if its samples end at `samples_end`, or None if they evidently do not."""
    if samples_end >= len(data):
        return samples_end if samples_end == len(data) else None
    for chunk in range(samples_end, samples_end + layout.alignment):  # not every program pads its chunks
        end = _after_chunks(data, chunk, layout)
        if _sound_stops(data, end) or _METADATA_NAME.match(data, chunk):
            return end
    return None


def _after_chunks(data: Bytes, position: int, layout: _Layout) -> int:
    """The position after the whole chunks that stand here, if any do."""
    while _CHUNK_NAME.match(data, position) and not FILE_START.match(data, position):
        following = layout.next_chunk(data, position)
        if following >= len(data) + layout.alignment:
            break
        position = min(following, len(data))
    return position


def _sound_stops(data: Bytes, position: int) -> bool:
    """Whether only tags follow, and then padding or another file."""
    position = after_tags(data, position)
    is_padding = len(data) - position < _MAX_STRAY_BYTES or _ZEROS.fullmatch(data, position)
    return bool(is_padding or FILE_START.match(data, position)) or starts_frames(data, position)


def _start_of_metadata(data: Bytes, start: int, end: int, layout: _Layout) -> int:
    """Where the chunks and tags begin that close a file; `end` if it has none."""
    for match in _METADATA_OR_TAG.finditer(data, max(start, end - _METADATA_SEARCH_BYTES), end):
        position = _after_chunks(data, match.start(), layout)
        if end in (position, after_tags(data, position)):
            return match.start()
    return end
