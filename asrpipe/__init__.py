"""A Kaldi-style speech recognition pipeline: audio in, WER out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from asrpipe.errors import InputError, RunError

if TYPE_CHECKING:
    from asrpipe.api.experiment import Experiment
    from asrpipe.api.sweep import Sweep
    from asrpipe.api.transcriber import Transcriber

__version__ = "0.3.0"
__all__ = ["Experiment", "InputError", "RunError", "Sweep", "Transcriber"]

_MODULE_OF = {
    "Experiment": "asrpipe.api.experiment",
    "Sweep": "asrpipe.api.sweep",
    "Transcriber": "asrpipe.api.transcriber",
}


def __getattr__(name: str) -> Any:
    # On demand, so that the commands that need neither start at once.
    if name in _MODULE_OF:
        return getattr(import_module(_MODULE_OF[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
