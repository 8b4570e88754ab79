"""Reading and writing files that may be compressed with gzip, bzip2 or xz."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

from asrpipe.errors import InputError
from asrpipe.files.kinds import BZIP2, GZIP, XZ, FileKind, kind_of
from asrpipe.files.storage import atomic_file, open_input

# Texts and LMs shrink 3 to 10 times, but a few megabytes of one repeated line can unpack to hours of reading.
MAX_EXPANSION = 500
_UNLIMITED_BYTES = 1 << 26  # a file may always unpack to this much
_BYTES_READ_PAST_ERROR = 1 << 24
_PACKED_CHUNK_BYTES = 1 << 12
_CHUNK_BYTES = 1 << 16


class _GzipDecompressor:
    """zlib's decompressor for one gzip member, with the interface that those of bz2 and lzma have."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)  # 16 asks for gzip's header and checksum
        self.needs_input = True
        self.eof = False
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        chunk = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.needs_input = len(chunk) < max_length
        self.eof = self._zlib.eof
        self.unused_data = self._zlib.unused_data
        return chunk


# Not bz2.open and lzma.open. In a file of joined streams, they take a damaged one for the end, without a word.
_DECOMPRESSORS: dict[FileKind, Callable[[], Any]] = {
    GZIP: _GzipDecompressor,
    BZIP2: bz2.BZ2Decompressor,
    XZ: lzma.LZMADecompressor,
}
_COMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    # Without a name or time in gzip's header, equal contents give equal bytes.
    ".gz": lambda file: gzip.GzipFile(filename="", mode="wb", compresslevel=3, fileobj=file, mtime=0),
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
}


@contextmanager
def open_decompressed(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file to read its bytes, which are unpacked if it is compressed. Its content tells that, not its name.

    Reading raises InputError if the compressed data is damaged, is cut short, or expands past the limit.
    """
    with open_input(path) as file:
        kind = kind_of(file.peek(), among=_DECOMPRESSORS)
        if kind is None:
            yield file
            return
        stream: io.BufferedReader = io.BufferedReader(_ChunkStream(_checked_chunks(file, kind, path)), _CHUNK_BYTES)
        try:
            yield stream
        except InputError:
            # Damaged data unpacks to nonsense until a checksum fails. That is then the error to report.
            stream.read(_BYTES_READ_PAST_ERROR)
            raise


def read_to_end(stream: IO[bytes]) -> None:
    """Discard the rest of a stream, so that the checksum at the end of compressed data is checked."""
    while stream.read(_CHUNK_BYTES):
        pass


def _checked_chunks(file: IO[bytes], kind: FileKind, path: Path) -> Iterator[bytes]:
    """Yield the content of a compressed file, and turn what is wrong with it into an InputError."""
    unpacked_bytes = 0
    held_back: list[bytes] = []  # while the file may yet be refused, so that no reader spends time on it
    try:
        for chunk, packed_bytes in _unpack(file, _DECOMPRESSORS[kind]):
            unpacked_bytes += len(chunk)
            held_back.append(chunk)
            if unpacked_bytes <= MAX_EXPANSION * packed_bytes:
                yield from held_back
                held_back.clear()
            elif unpacked_bytes > _UNLIMITED_BYTES:
                raise InputError(
                    f"{path}: the {kind.name} unpacks to over {MAX_EXPANSION} times its size, so it is little but "
                    "blank or repeated lines. If that is meant, decompress the file first."
                )
        yield from held_back
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path}: the {kind.name} is damaged ({error}). Copy the file again.") from None


def _unpack(file: IO[bytes], new_decompressor: Callable[[], Any]) -> Iterator[tuple[bytes, int]]:
    """Yield the content of each of a file's streams in chunks, with the number of packed bytes read so far."""
    packed_bytes = 0
    decompressor = new_decompressor()
    while data := file.read(_PACKED_CHUNK_BYTES):
        packed_bytes += len(data)
        while data or not (decompressor.eof or decompressor.needs_input):
            if decompressor.eof:
                data = data.lstrip(b"\0")  # zeros may pad a stream
                if not data:
                    break
                decompressor = new_decompressor()
            yield decompressor.decompress(data, _CHUNK_BYTES), packed_bytes
            data = decompressor.unused_data
    if not decompressor.eof:
        raise EOFError("it is cut short")


class _ChunkStream(io.RawIOBase):
    """A stream of the bytes that an iterator yields in chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)  # an empty chunk would read as the end
        self._pending = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._pending or next(self._chunks, b"")
        size = min(len(chunk), len(buffer))
        buffer[:size] = chunk[:size]
        self._pending = chunk[size:]
        return size


@contextmanager
def atomic_compressed_file(path: Path) -> Iterator[IO[bytes]]:
    """Like `atomic_file`, but the bytes are compressed if the name ends in .gz, .bz2 or .xz."""
    compressor = _COMPRESSORS.get(path.suffix, nullcontext)
    with atomic_file(path) as file, compressor(file) as stream:
        yield stream
