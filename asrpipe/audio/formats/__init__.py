"""Finding the sound files in a recording's bytes, and where each truly ends. Nothing here decodes audio."""

from collections.abc import Iterator

from asrpipe.audio.formats.chunks import chunked_part
from asrpipe.audio.formats.flac import flac_part
from asrpipe.audio.formats.frames import frames_part, next_sound, starts_frames
from asrpipe.audio.formats.ogg import ogg_part
from asrpipe.audio.formats.part import FILE_START, AudioPart, Bytes, Library, after_tags, next_file

_SOUND_SUFFIXES = """
    .3ga .aac .ac3 .aif .aifc .aiff .amr .ape .au .awb .caf .eac3 .flac .m4a .m4b .mka .mp2 .mp3 .mpga .nist .oga .ogg
    .opus .rf64 .snd .sph .spx .tta .voc .w64 .wav .wave .weba .wma .wv .wv1 .wv2
"""
_VIDEO_SUFFIXES = ".3g2 .3gp .asf .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv"
AUDIO_SUFFIXES = frozenset(f"{_SOUND_SUFFIXES} {_VIDEO_SUFFIXES}".split())
"""The usual suffixes of the sound and video files that can be read. Reading itself goes by a file's content."""


def split_into_parts(data: Bytes) -> Iterator[AudioPart]:
    """Yield each of the files that the bytes hold. Bytes in a format that is unknown here are one part."""
    part = _part_at(data, after_tags(data, 0)) or AudioPart(0, len(data), Library.EITHER)
    while True:
        yield part
        end = after_tags(data, part.end)
        resumption = next_sound(data, end)
        following = _part_at(data, after_tags(data, resumption))
        if following is None:
            return
        skipped = data[end:resumption]
        is_damaged = skipped.strip(b"\0") and b"APETAGEX" not in skipped  # an APE tag may have only a footer
        part = following._replace(damage=f"{len(skipped)} damaged bytes are left out") if is_damaged else following


def _part_at(data: Bytes, start: int) -> AudioPart | None:
    signature = FILE_START.match(data, start)
    if signature is None:
        return frames_part(data, start) if starts_frames(data, start) else None
    match signature.lastgroup:
        case "chunks":
            return chunked_part(data, start)
        case "flac":
            return flac_part(data, start)
        case "ogg":
            return ogg_part(data, start)
        case "sphere":
            return AudioPart(start, next_file(data, start + 1, signature[0]), Library.LIBSNDFILE)
        case "mp4":
            return AudioPart(start, next_file(data, start + 1, b"ftyp", mark_offset=4), Library.FFMPEG)
        case _:
            return AudioPart(start, next_file(data, start + 1, signature[0][:4]), Library.FFMPEG)
