"""The output formats of `asrpipe transcribe`.

Each is a module here with `format_lines(key, audio, transcripts)`, which yields the lines for one recording. A file has
one transcript. A stream has one for each segment, and its lines must be yielded before the next is asked for.
"""

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

FORMATS = ("text", "json", "ctm", "srt", "vtt")
ONE_FILE_PER_RECORDING = ("srt", "vtt")


def formatter(name: str) -> Callable[[str, Path, Iterable[Any]], Iterator[str]]:
    return import_module(f"{__name__}.{name}").format_lines
