"""A Kaldi-style speech recognition pipeline: audio in, WER out."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asrpipe.pipeline.transcriber import Transcriber

__version__ = "0.1.0"
__all__ = ["Transcriber"]


def __getattr__(name: str) -> Any:
    # On demand, so that the commands that need no torch start at once.
    if name == "Transcriber":
        from asrpipe.pipeline.transcriber import Transcriber

        return Transcriber
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
