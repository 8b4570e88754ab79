"""Reading sound files, videos, pipes and segments, as samples in the 16-bit range that Kaldi works in.

`source` gets a recording's bytes, `formats` finds the files in them and where each truly ends, `decoding` and `ffmpeg`
turn one file into samples, `sound` joins those, and `recordings` cuts out the segments.
"""

from asrpipe.audio.formats import AUDIO_SUFFIXES
from asrpipe.audio.recordings import (
    MAX_OVERSHOOT,
    check_header,
    read_audio_info,
    read_sample_rate,
    read_segments,
    resample,
    resampled_blocks,
    sample_range,
    segment_blocks,
    segment_problem,
)
from asrpipe.audio.sound import AudioInfo
from asrpipe.audio.source import require_file, size_and_mtime

__all__ = [
    "AUDIO_SUFFIXES",
    "MAX_OVERSHOOT",
    "AudioInfo",
    "check_header",
    "read_audio_info",
    "read_sample_rate",
    "read_segments",
    "require_file",
    "resample",
    "resampled_blocks",
    "sample_range",
    "segment_blocks",
    "segment_problem",
    "size_and_mtime",
]
