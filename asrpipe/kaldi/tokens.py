"""The tokens and numbers that Kaldi's objects are made of, in text or binary. Bad data raises one of `MALFORMED`."""

import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.files import open_input

MALFORMED = (ValueError, LookupError, struct.error, RecursionError)
_TOKEN = re.compile(rb"\s*(\S{1,64})\s?")


class Tokens:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data, self.binary = data, data[:2] == b"\0B"
        self.position = 2 * self.binary

    def token(self) -> str:
        if not (match := _TOKEN.match(self.data, self.position)):
            raise ValueError("it is truncated")
        self.position = match.end()
        return match[1].decode(errors="replace")

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if (found := self.token()) != token:
                raise ValueError(f"expected {token} near byte {self.position}, but found {found[:20]!r}")

    def until(self, end: str) -> list[str]:
        return list(iter(self.token, end))

    def unpack(self, layout: str) -> tuple:
        values = struct.unpack_from(layout, self.data, self.position)
        self.position += struct.calcsize(layout)
        return values

    def integer(self) -> int:
        if not self.binary:
            return int(self.token())
        width, value = self.unpack("<bi")
        if abs(width) != 4:
            raise ValueError(f"expected an integer near byte {self.position}")
        return value

    def integers(self) -> list[int]:
        if self.binary:
            return list(self.unpack(f"<{self.integer()}i"))
        self.expect("[")
        return list(map(int, self.until("]")))

    def vector(self) -> list[float]:
        if self.binary:
            kind = {"FV": "f", "DV": "d"}[self.token()]
            return list(self.unpack(f"<{self.integer()}{kind}"))
        self.expect("[")
        return list(map(float, self.until("]")))


@contextmanager
def read_tokens(path: Path, what: str, fix: str) -> Iterator[Tokens]:
    with open_input(path) as file:
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                yield Tokens(data)
        except MALFORMED as error:
            problem = error if isinstance(error, ValueError) else "it is truncated or inconsistent"
            raise InputError(f"{path}: this is not a whole Kaldi {what}: {problem}. {fix}") from None
