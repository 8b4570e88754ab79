"""Reading the tokens and numbers that Kaldi's objects, such as models and trees, are stored as."""

import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.files import open_input
from asrpipe.files.kinds import refuse_other_kinds

_PARSE_ERRORS = (ValueError, LookupError, struct.error, RecursionError)  # what a parser may raise on bad data
_TOKEN = re.compile(rb"\s*(\S{1,64})\s?")
_BINARY_MARKER = b"\0B"
_INT_BYTES = 4
_VECTOR_TYPECODES = {"FV": "f", "DV": "d"}  # Kaldi's float and double vectors, for `struct`


class TokenReader:
    """A reader of a Kaldi object, in text or binary. Each method reads one item and moves past it."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        self.binary = data[: len(_BINARY_MARKER)] == _BINARY_MARKER
        self.position = len(_BINARY_MARKER) if self.binary else 0

    def token(self) -> str:
        """Read a word such as `<Topology>`, and the one byte of whitespace after it."""
        match = _TOKEN.match(self.data, self.position)
        if not match:
            raise ValueError("it is truncated")
        self.position = match.end()
        return match[1].decode(errors="replace")

    def expect(self, *tokens: str) -> None:
        """Read these tokens, and raise ValueError at any other."""
        for expected in tokens:
            found = self.token()
            if found != expected:
                raise ValueError(f"expected {expected} near byte {self.position}, but found {found[:20]!r}")

    def until(self, end: str) -> list[str]:
        """Read tokens up to and including `end`, and return those before it."""
        return list(iter(self.token, end))

    def unpack(self, layout: str) -> tuple:
        """Read binary values with a `struct` layout."""
        values = struct.unpack_from(layout, self.data, self.position)
        self.position += struct.calcsize(layout)
        return values

    def integer(self) -> int:
        if not self.binary:
            return int(self.token())
        width, value = self.unpack("<bi")
        if abs(width) != _INT_BYTES:  # Kaldi negates the width of an unsigned integer
            raise ValueError(f"expected an integer near byte {self.position}")
        return value

    def integers(self) -> list[int]:
        """Read a vector of integers."""
        if self.binary:
            length = self.integer()
            return list(self.unpack(f"<{length}i"))
        self.expect("[")
        end = self.data.find(b"]", self.position)  # a tree has thousands of these, so they are not read token by token
        if end < 0:
            raise ValueError("it is truncated")
        numbers = self.data[self.position : end]
        self.position = end + 1
        return list(map(int, numbers.split()))

    def vector(self) -> list[float]:
        """Read a vector of floats or doubles."""
        if self.binary:
            typecode = _VECTOR_TYPECODES[self.token()]
            length = self.integer()
            return list(self.unpack(f"<{length}{typecode}"))
        self.expect("[")
        return list(map(float, self.until("]")))


@contextmanager
def open_tokens(path: Path, object_name: str, advice: str) -> Iterator[TokenReader]:
    """Open a file for parsing. A parse error in the block becomes an InputError with `object_name` and `advice`."""
    with open_input(path) as file:
        refuse_other_kinds(file.peek(), f"a Kaldi {object_name}", path)
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                yield TokenReader(data)
        except _PARSE_ERRORS as error:
            problem = error if isinstance(error, ValueError) else "it is truncated or inconsistent"
            raise InputError(f"{path}: this is not a whole Kaldi {object_name}: {problem}. {advice}") from None
