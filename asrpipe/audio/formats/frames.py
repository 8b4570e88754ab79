"""MP3 and AAC (ADTS), which are bare rows of frames. Only a Xing frame at the start of an MP3 states a length."""

import re
from functools import lru_cache
from typing import NamedTuple

from asrpipe.audio.formats.part import CUT_OFF, FILE_START, AudioPart, Bytes, Library, after_tags

_FRAMES_TO_BE_SURE = 5  # other bytes may look like a frame or two
_FRAME_OR_TAG = rb"\xff[\xe2-\xfd] | ID3[\x02-\x04]\0"
_POSSIBLE_START = re.compile(FILE_START.pattern + b"|" + _FRAME_OR_TAG, FILE_START.flags)
_XING_NAMES = (b"Xing", b"Info")

_MPEG1 = 3  # the code of that version
_SAMPLE_RATES = {_MPEG1: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}  # by version
_MPEG1_KILOBITS = {  # by layer
    2: (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    3: (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
}
_MPEG2_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)


class _Frame(NamedTuple):
    """What the header of a frame says."""

    size: int  # in bytes
    kind: tuple[object, ...]  # the codec, sample rate and channels, which all frames of a file share
    xing_offset: int = 0  # where an MP3 frame would have a Xing tag


def frames_part(data: Bytes, start: int) -> AudioPart:
    """The row of frames that begins at `start`. It ends where something else stands, or another file's frame."""
    first = _read_frame(data, start)
    assert first
    end = start + first.size
    count = 0  # of the frames after the first, which is what a Xing frame states
    while (frame := _read_frame(data, end)) and frame.kind == first.kind and not _is_xing(data, end, frame):
        if end + frame.size > len(data):
            break
        end += frame.size
        count += 1
    if not _is_xing(data, start, first):
        return AudioPart(start, end, Library.FFMPEG if first.kind[0] == "aac" else Library.EITHER)
    count_field = start + first.xing_offset + 8  # after the name and the flags
    stated_count = int.from_bytes(data[count_field : count_field + 4], "big")
    if count == stated_count:
        return AudioPart(start, end, Library.LIBSNDFILE)
    is_cut_off = count + 1 < stated_count  # some encoders count the Xing frame too
    return AudioPart(start, end, Library.EITHER, damage=CUT_OFF if is_cut_off else "")


def starts_frames(data: Bytes, position: int) -> bool:
    """Whether a row of frames begins here."""
    kinds = set()
    for _ in range(_FRAMES_TO_BE_SURE):
        frame = _read_frame(data, position)
        if frame is None:
            return False
        kinds.add(frame.kind)
        position += frame.size
    return len(kinds) == 1


def next_sound(data: Bytes, position: int) -> int:
    """Where the next file or row of frames begins, in any format and with its tags; or else the end of the data."""
    while match := _POSSIBLE_START.search(data, position):
        start = after_tags(data, match.start())
        if FILE_START.match(data, start) or starts_frames(data, start):
            return match.start()
        position = match.start() + 1
    return len(data)


def _is_xing(data: Bytes, position: int, frame: _Frame) -> bool:
    tag = position + frame.xing_offset
    return data[tag : tag + 4] in _XING_NAMES


def _read_frame(data: Bytes, position: int) -> _Frame | None:
    header = data[position : position + 6]
    if len(header) < 6 or header[0] != 0xFF:
        return None
    is_aac = header[1] & 0xF6 == 0xF0
    return _aac_frame(header) if is_aac else _mpeg_frame(header[:4])


def _aac_frame(header: bytes) -> _Frame | None:
    bits = int.from_bytes(header, "big")
    size = bits >> 5 & 0x1FFF
    profile_rate_and_channels = bits >> 22 & 0x3F7
    return _Frame(size, ("aac", profile_rate_and_channels)) if size > len(header) else None


@lru_cache(1024)
def _mpeg_frame(header: bytes) -> _Frame | None:
    """A frame of layer 2 or 3, or None if these bytes begin none."""
    version = header[1] >> 3 & 3
    layer = 4 - (header[1] >> 1 & 3)
    bit_rate_code = header[2] >> 4
    rate_code = header[2] >> 2 & 3
    padding = header[2] >> 1 & 1
    is_mono = header[3] >> 6 == 3
    has_sync = header[1] >> 5 == 7
    if not (has_sync and version in _SAMPLE_RATES and layer in (2, 3) and 0 < bit_rate_code < 15 and rate_code < 3):
        return None
    rate = _SAMPLE_RATES[version][rate_code]
    if version == _MPEG1:
        kilobits = _MPEG1_KILOBITS[layer]
        samples = 1152
        side_info_bytes = 17 if is_mono else 32
    else:
        kilobits = _MPEG2_KILOBITS
        samples = 576 if layer == 3 else 1152
        side_info_bytes = 9 if is_mono else 17
    size = samples * kilobits[bit_rate_code - 1] * 1000 // (8 * rate) + padding
    return _Frame(size, (layer, rate, is_mono), len(header) + side_info_bytes)
