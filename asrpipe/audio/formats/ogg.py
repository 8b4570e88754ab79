"""Ogg, which is a row of pages. In joined files, libsndfile would stop at the end of the first."""

import zlib

from asrpipe.audio.formats.part import CUT_OFF, AudioPart, Bytes, Library, next_file

_PAGE = b"OggS\0"
_FIRST_PAGE = b"OggS\0\2"
_PAGE_HEADER_BYTES = 27
_FLAGS, _PAGE_NUMBER, _CHECKSUM = 5, slice(18, 22), slice(22, 26)  # their places in the header
_IS_LAST_PAGE = 4
_CODECS_WITH_TRUE_LENGTH = (b"\1vorbis", b"OpusHead")  # libsndfile takes their length from the last page
_MIRRORED_BYTES = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def ogg_part(data: Bytes, start: int) -> AudioPart:
    """The file that begins at `start`."""
    position = start
    while data[position : position + len(_FIRST_PAGE)] == _FIRST_PAGE:  # a video has one for each of its streams
        position = _page_end(data, position)
    limit = next_file(data, min(position, len(data)), _FIRST_PAGE)
    last_page = data.rfind(_PAGE, start, limit)
    end = _page_end(data, last_page)
    if end > limit or not data[last_page + _FLAGS] & _IS_LAST_PAGE:
        return AudioPart(start, min(end, limit), Library.EITHER, damage=CUT_OFF)
    page_numbers = _page_numbers(data, start, end)
    if page_numbers is None:
        return AudioPart(start, end, Library.EITHER, damage="the sound of its damaged pages is lost")
    is_one_whole_stream = page_numbers == list(range(len(page_numbers)))
    first_packet = data[start + _PAGE_HEADER_BYTES + 1 : _page_end(data, start)]
    has_true_length = is_one_whole_stream and first_packet.startswith(_CODECS_WITH_TRUE_LENGTH)
    return AudioPart(start, end, Library.LIBSNDFILE if has_true_length else Library.EITHER)


def _page_numbers(data: Bytes, position: int, end: int) -> list[int] | None:
    """The number of each page within its stream, or None if a page is damaged."""
    numbers = []
    while position < end:
        page = data[position : _page_end(data, position)]
        if not _has_right_checksum(page):
            return None
        numbers.append(int.from_bytes(page[_PAGE_NUMBER], "little"))
        position += len(page)
    return numbers


def _has_right_checksum(page: bytes) -> bool:
    """Ogg's CRC-32 is zlib's with the bits in the other order, and with no inversion before and after."""
    covered = page[: _CHECKSUM.start] + bytes(4) + page[_CHECKSUM.stop :]
    checksum = zlib.crc32(covered.translate(_MIRRORED_BYTES), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return checksum.to_bytes(4, "big").translate(_MIRRORED_BYTES) == page[_CHECKSUM]


def _page_end(data: Bytes, page: int) -> int:
    """A page's header ends with the number of its segments. Their sizes follow, and then they do."""
    sizes = page + _PAGE_HEADER_BYTES
    num_segments = int.from_bytes(data[sizes - 1 : sizes])
    return sizes + num_segments + sum(data[sizes : sizes + num_segments])
