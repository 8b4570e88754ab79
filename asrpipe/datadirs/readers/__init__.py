"""The readers of manifests, with a module for each format.

A module has `recognises(manifest) -> bool` and `read(manifest) -> Iterable[Clip]`. One for the annotations of long
recordings also lists its `SUFFIXES`, by which its files are found in a folder.
"""

from asrpipe.datadirs.audio_finder import has_audio_suffix
from asrpipe.datadirs.manifest import Clip, Manifest
from asrpipe.datadirs.readers import delimited, elan, json_rows, lhotse, ljspeech, stm, subtitles, textgrid
from asrpipe.errors import InputError

ANNOTATION_FORMATS = (elan, textgrid, stm, subtitles)
FORMATS = (*ANNOTATION_FORMATS, lhotse, json_rows, ljspeech, delimited)  # the first that recognises a file reads it


def read_clips(manifest: Manifest) -> list[Clip]:
    """The clips of a manifest in any of the formats."""
    if has_audio_suffix(manifest.path.name):
        raise InputError(f"{manifest.path}: this is a recording. Name its folder, or a manifest that lists it.")
    reader = next(reader for reader in FORMATS if reader.recognises(manifest))
    clips = []
    for clip in reader.read(manifest):
        if clip.tier is not None and clip.start == clip.end:
            manifest.omissions.add("annotation(s) of no length", clip.place)
        else:
            clips.append(clip)
    return clips
