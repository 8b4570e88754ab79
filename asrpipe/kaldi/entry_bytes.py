"""Reading the bytes of one archive entry, which may be damaged or may claim a false size."""

from typing import IO

CHUNK_BYTES = 1 << 26


class BadEntry(Exception):
    """A problem with one entry of an archive. The caller, which knows the file and the key, makes it an InputError."""


def refuse_pickle(magic: bytes) -> None:
    """Raise BadEntry if an entry's first bytes are those that kaldiio puts before a pickle."""
    if magic.startswith(b"PKL"):
        raise BadEntry("this entry is pickled, and opening it could run any code, so it is always refused")


def read_up_to(stream: IO[bytes], size: int) -> bytearray:
    """Read `size` bytes, or fewer if the stream ends. They are read in chunks, so a false size allocates little."""
    data = bytearray(min(size, CHUNK_BYTES))
    bytes_read = stream.readinto(data)  # type: ignore[attr-defined]
    del data[bytes_read:]
    while len(data) < size:
        chunk = stream.read(min(size - len(data), CHUNK_BYTES))
        if not chunk:
            break
        data += chunk
    return data
