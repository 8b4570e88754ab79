"""The failures that are reported as one message. Any other exception is a bug, and keeps its traceback."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from itertools import islice

_MAX_REASON_CHARACTERS = 300


class InputError(ValueError):
    """Wrong usage, config or input. The message names the place and the fix. Exit status 2."""


class SettingsChanged(InputError):
    """A run would go on from checkpoints that were trained with other settings or data."""


class RunError(Exception):
    """The input was right, but the run could not finish. Exit status 1."""


class Stopped(RunError):
    """Training was asked to stop, and has saved."""


def some_of(items: Collection[str], shown: int = 5) -> str:
    """'a, b, c and 40 more'."""
    listed = ", ".join(islice(items, shown))
    return listed if len(items) <= shown else f"{listed} and {len(items) - shown} more"


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a misspelt word to the nearest valid one."""
    choices = list(choices)
    if close := get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices)}."


def short_reason(error: object) -> str:
    """The beginning of a library's message, on one line."""
    return " ".join(str(error).split())[:_MAX_REASON_CHARACTERS]


def check_version(found: object, supported: int, place: object) -> None:
    """Refuse a stored file that a later asrpipe wrote."""
    if not isinstance(found, int) or found > supported:
        raise InputError(
            f"{place}: its format version is {found}, and this asrpipe reads up to {supported}. Upgrade asrpipe."
        )


def require_full_install(what: str) -> None:
    """Refuse work that the install for recognition alone cannot do."""
    if find_spec("torch") is None:
        raise InputError(
            f"{what} needs torch, which is not installed. In asrpipe's checkout, run: pip install . "
            "(if you have asrpipe-runtime, first: pip uninstall asrpipe-runtime)"
        )
