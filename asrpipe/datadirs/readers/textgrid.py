"""Praat's TextGrid, in its long and its short text form. Each interval that has text is an utterance."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from asrpipe.datadirs.manifest import Clip, Manifest
from asrpipe.datadirs.tiers import choose_tiers
from asrpipe.errors import InputError
from asrpipe.files import read_raw_lines

SUFFIXES = (".textgrid",)

# Both forms hold the same strings and numbers. The long one adds labels such as `xmin =` and `[1]`, which Praat skips.
_TOKEN = re.compile(
    r"""
    "(?P<string>[^"]*(?:""[^"]*)*)"
    | (?P<number>[-+]?(?:\d{1,15}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?)(?!\S)
    | !.* | [^\s"=]+
    """,
    re.VERBOSE,
)


class _Interval(NamedTuple):
    """A stretch of a tier that has text."""

    place: str
    start: float
    end: float
    text: str


def recognises(manifest: Manifest) -> bool:
    return manifest.suffix in SUFFIXES or '"ooTextFile' in manifest.head[0]


def read(manifest: Manifest) -> Iterator[Clip]:
    audio = manifest.expect_own_audio()
    if audio is None:
        return
    tiers = _read_tiers(_Tokens(manifest))
    has_text = {name: bool(intervals) for name, intervals in tiers.items()}
    for name in choose_tiers(has_text, manifest):
        for place, start, end, text in tiers[name]:
            yield Clip(place, audio, text, start=max(start, 0), end=end, tier=name)


class _Tokens:
    """The strings and numbers of a Praat text file, to be taken in order."""

    def __init__(self, manifest: Manifest) -> None:
        self._path = manifest.path
        self._text = "".join(read_raw_lines(manifest.path))
        self._matches = (match for match in _TOKEN.finditer(self._text) if match.lastgroup)
        self._position = 0
        self._line = 1

    @property
    def place(self) -> str:
        """Where the token that was taken last begins."""
        return f"{self._path}:{self._line}"

    def string(self) -> str:
        return self._take("string").replace('""', '"').strip()

    def number(self) -> float:
        return float(self._take("number"))

    def count(self) -> int:
        number = self.number()
        if not number.is_integer():
            raise self.error("expected a whole number")
        return int(number)

    def are_used_up(self) -> bool:
        return self._advance() is None

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}. Open the TextGrid in Praat, and choose 'Save as text file'.")

    def _take(self, kind: str) -> str:
        match = self._advance()
        if match is None or match.lastgroup != kind:
            raise self.error(f"expected a {kind}" if match else "the file ends too early")
        return match[kind]

    def _advance(self) -> re.Match[str] | None:
        match = next(self._matches, None)
        if match:
            self._line += self._text.count("\n", self._position, match.start())
            self._position = match.start()
        return match


def _read_tiers(tokens: _Tokens) -> dict[str, list[_Interval]]:
    """The intervals that have text, by the name of their tier. Tiers of points are passed over."""
    if not tokens.string().lower().startswith("ootextfile") or tokens.string().lower() != "textgrid":
        raise tokens.error("this is not a TextGrid in the long or the short text form")
    _start, _end = tokens.number(), tokens.number()
    tiers: dict[str, list[_Interval]] = defaultdict(list)
    for _ in range(tokens.count()):
        kind, name = tokens.string(), tokens.string()
        _start, _end = tokens.number(), tokens.number()
        if kind.lower() == "intervaltier":
            intervals = [_read_interval(tokens) for _ in range(tokens.count())]
            tiers[name] += [interval for interval in intervals if interval.text]
        else:
            for _ in range(tokens.count()):
                _time, _mark = tokens.number(), tokens.string()
    if not tokens.are_used_up():
        raise tokens.error("there is more here than the sizes above say")
    return tiers


def _read_interval(tokens: _Tokens) -> _Interval:
    start, end, text = tokens.number(), tokens.number(), tokens.string()
    return _Interval(tokens.place, start, end, text)
