"""The output formats of `asrpipe transcribe`. Each is a module here, with `format_lines(key, audio, transcript)`."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

FORMATS = ("text", "json", "ctm")


def formatter(name: str) -> Callable[[str, Path, Any], list[str]]:
    return import_module(f"{__name__}.{name}").format_lines
