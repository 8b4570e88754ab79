"""A part of a recording's bytes that is a sound file of its own, and the marks by which files and tags are found."""

import mmap
import re
from enum import Enum, auto
from typing import NamedTuple

Bytes = bytes | mmap.mmap

CUT_OFF = "it is cut off, and is read as far as it goes"

FILE_START = re.compile(
    rb"""(?P<chunks> (?:RIF[FX]|RF64)....WAVE | FORM....AIF[FC] | riff\.\x91\xcf\x11 | caff\0\x01\0\0 | \.snd\0\0 )
    | (?P<flac> fLaC[\0\x80]\0\0\x22 )
    | (?P<ogg> OggS\0\x02 )
    | (?P<sphere> NIST_1A\n )
    | (?P<mp4> \0\0\0.ftyp )
    | (?P<matroska> \x1a\x45\xdf\xa3.{1,8}\x42\x86\x81 )
    | (?P<asf> \x30\x26\xb2\x75\x8e\x66\xcf\x11 )
    | (?P<flv> FLV\x01[\x01\x04\x05]\0\0\0\x09 )
    | (?P<wavpack> wvpk.{5}\x04.{6}\0{4}.{5}[\x08-\x0f\x18-\x1f] )
    | (?P<tta> TTA1\x01\0 )
    | (?P<amr> \#!AMR(?:-WB)?\n )""",
    re.VERBOSE | re.DOTALL,
)
"""How files begin. MP3 and AAC have no such mark, only frames."""

_ID3V2 = re.compile(rb"ID3[\x02-\x04]\0(.)([\0-\x7f]{4})", re.DOTALL)
_ID3V2_HEADER_BYTES = 10
_ID3V2_HAS_FOOTER = 0x10
_ID3V1_BYTES = 128
_APE_HEADER_BYTES = 32
_APE_IS_HEADER = 0x20


class Library(Enum):
    """The library that decodes a part."""

    LIBSNDFILE = auto()  # the header tells the true length; FFmpeg steps in only for a codec that libsndfile lacks
    FFMPEG = auto()
    EITHER = auto()  # libsndfile, if a trial shows that it reads as far as FFmpeg does


class AudioPart(NamedTuple):
    """Where one sound file lies in a recording's bytes. Most recordings have one part, and joined files have more."""

    start: int
    end: int
    library: Library
    mended_header: bytes = b""  # takes the place of the first bytes, if those state a false length
    damage: str = ""  # what the user must be warned of


def next_file(data: Bytes, start: int, mark: bytes, mark_offset: int = 0) -> int:
    """Where the next file begins that has `mark` so many bytes into it; or else the end of the data.

    This is many times faster than a search for FILE_START.
    """
    position = start + mark_offset
    while (position := data.find(mark, position)) >= 0:
        if FILE_START.match(data, position - mark_offset):
            return position - mark_offset
        position += 1
    return len(data)


def after_tags(data: Bytes, position: int) -> int:
    """The position after the ID3 and APE tags that stand here, if any do."""
    while size := _tag_size(data[position : position + _APE_HEADER_BYTES]):
        position += size
    return min(position, len(data))


def _tag_size(head: bytes) -> int:
    if match := _ID3V2.match(head):
        size = sum(byte << 7 * place for place, byte in enumerate(reversed(match[2])))
        has_footer = ord(match[1]) & _ID3V2_HAS_FOOTER
        return size + _ID3V2_HEADER_BYTES * (2 if has_footer else 1)
    if head.startswith(b"APETAGEX") and len(head) == _APE_HEADER_BYTES:
        size = int.from_bytes(head[12:16], "little")
        return _APE_HEADER_BYTES + (size if head[23] & _APE_IS_HEADER else 0)
    return _ID3V1_BYTES if head.startswith(b"TAG") else 0
