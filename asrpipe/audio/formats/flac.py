"""FLAC, whose header may lack the length or state a false one. The number of the last frame tells the true one."""

from typing import NamedTuple

from asrpipe.audio.formats.frames import next_sound
from asrpipe.audio.formats.part import CUT_OFF, AudioPart, Bytes, Library, next_file

_LENGTH_FIELD_END = 26  # the number of samples is in the 36 bits before this byte
_LENGTH_MASK = (1 << 36) - 1
_MAX_FRAME_HEADER_BYTES = 16
_FIXED_BLOCK_SYNC = b"\xff\xf8"
_VARIABLE_BLOCK_SYNC = b"\xff\xf9"
_BLOCK_SIZES = (0, 192, 576, 1152, 2304, 4608, 0, 0, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768)
_BLOCK_SIZE_BYTES = {6: 1, 7: 2}  # with these codes, the size is written out


class _Frame(NamedTuple):
    """What the header of a frame says."""

    number: int  # of the frame; or, where blocks vary in size, of its first sample
    samples: int


def flac_part(data: Bytes, start: int) -> AudioPart:
    """The file that begins at `start`, with its header mended if that states a false length."""
    first = _first_frame(data, start)
    end = next_file(data, min(first, len(data)), b"fLaC")
    sync = data[first : first + 2]
    if sync not in (_FIXED_BLOCK_SYNC, _VARIABLE_BLOCK_SYNC):
        return AudioPart(start, end, Library.EITHER)
    first_frame = _read_frame(data, first)
    if first_frame.number:  # it was cut out of a longer file, whose header it has
        return AudioPart(start, end, Library.FFMPEG)

    last = _last_frame(data, first, end)
    last_frame = _read_frame(data, last)
    samples_per_number = first_frame.samples if sync == _FIXED_BLOCK_SYNC else 1
    length = last_frame.number * samples_per_number + last_frame.samples
    header = int.from_bytes(data[start : start + _LENGTH_FIELD_END], "big")
    stated_length = header & _LENGTH_MASK
    if not _has_right_checksum(data[last:end]):  # it is cut off, or something else follows
        return AudioPart(start, next_sound(data, last + 1), Library.EITHER)
    if length == stated_length:
        return AudioPart(start, end, Library.LIBSNDFILE)
    mended_header = (header & ~_LENGTH_MASK | length & _LENGTH_MASK).to_bytes(_LENGTH_FIELD_END, "big")
    return AudioPart(start, end, Library.LIBSNDFILE, mended_header, CUT_OFF if length < stated_length else "")


def _first_frame(data: Bytes, start: int) -> int:
    """The position after the blocks of metadata."""
    position = start + len(b"fLaC")
    is_last = False
    while not is_last and position < len(data):
        is_last = data[position] >= 0x80
        position += 4 + int.from_bytes(data[position + 1 : position + 4], "big")
    return position


def _last_frame(data: Bytes, first: int, end: int) -> int:
    """The last position that looks like the first frame's header: the same sync code, sample rate and sample size."""
    shared_bits = 0xFFFF0F0F
    expected = int.from_bytes(data[first : first + 4], "big") & shared_bits
    position = end
    while (position := data.rfind(data[first : first + 2], first, position)) > first:
        if int.from_bytes(data[position : position + 4], "big") & shared_bits == expected:
            return position
    return first


def _read_frame(data: Bytes, position: int) -> _Frame:
    header = data[position : position + _MAX_FRAME_HEADER_BYTES].ljust(_MAX_FRAME_HEADER_BYTES, b"\0")
    leading_ones = 8 - (header[4] ^ 0xFF).bit_length()  # the number is coded as a character is in UTF-8
    number_end = 4 + max(leading_ones, 1)
    number = header[4] & 0x7F >> leading_ones
    for byte in header[5:number_end]:
        number = number << 6 | byte & 0x3F
    size_code = header[2] >> 4
    if size_bytes := _BLOCK_SIZE_BYTES.get(size_code):
        return _Frame(number, 1 + int.from_bytes(header[number_end : number_end + size_bytes], "big"))
    return _Frame(number, _BLOCK_SIZES[size_code])


def _has_right_checksum(frame: bytes) -> bool:
    """Check FLAC's CRC-16, by which a frame's bits are a multiple of (x + 1)(x^15 + x + 1) over GF(2).

    Modulo the second factor, x^(15 n) is x^n + 1 for any power of two n. So the bits can be folded in a few steps.
    """
    bits = int.from_bytes(frame, "big")
    has_even_parity = bits.bit_count() % 2 == 0
    while bits.bit_length() > 15:
        n = 1 << ((bits.bit_length() - 1) // 15).bit_length() - 1
        high = bits >> 15 * n
        bits ^= high << 15 * n ^ high << n ^ high
    return has_even_parity and bits == 0
