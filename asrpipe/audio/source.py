"""The bytes of a recording: those of a file, of an entry in an archive, or of a command's output."""

import mmap
import os
import stat
import subprocess
from pathlib import Path
from typing import NamedTuple

from asrpipe.audio.formats.part import Bytes
from asrpipe.errors import InputError
from asrpipe.files import open_input
from asrpipe.kaldi.datadir import Recording
from asrpipe.kaldi.entry_bytes import BadEntry
from asrpipe.kaldi.extended import read_audio_entry
from asrpipe.kaldi.scp import ScpEntry

_STDERR_TAIL_CHARACTERS = 500  # how much of a failed command's output is quoted


class AudioBytes(NamedTuple):
    """A recording before it is decoded."""

    data: Bytes
    path: str = ""  # of a regular file that holds just these bytes, if there is one


def recording_bytes(recording: Recording) -> AudioBytes:
    """Run the recording's command, or open its file or archive."""
    if recording.is_pipe:
        return AudioBytes(_run_pipe(recording))
    entry = _scp_entry(recording)
    try:
        if entry.offset is None:
            return file_bytes(Path(entry.name))
        with open_input(Path(entry.name)) as file:
            file.seek(entry.offset)
            return AudioBytes(read_audio_entry(file))
    except InputError:
        require_file(recording)  # whose message names the line of wav.scp
        raise
    except BadEntry as error:
        raise unreadable_error(recording, str(error)) from None


def file_bytes(path: Path) -> AudioBytes:
    """Map a file into memory, so that only what is looked at is read."""
    with open_input(path) as file:
        try:
            return AudioBytes(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), str(path))
        except (OSError, ValueError):  # a FIFO, or an empty file
            return AudioBytes(file.read())


def _run_pipe(recording: Recording) -> bytes:
    command = recording.source.removesuffix("|")
    result = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode:
        stderr = " ".join(result.stderr.decode(errors="replace").split())
        raise InputError(
            f"{describe(recording)} failed with exit code {result.returncode}: "
            f"{stderr[-_STDERR_TAIL_CHARACTERS:]}. Correct the command."
        )
    return result.stdout


def size_and_mtime(path: str) -> list[int] | None:
    """The size and modification time of a regular file, or None for any other path."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns] if stat.S_ISREG(status.st_mode) else None


def require_file(recording: Recording) -> list[int]:
    """Return the size and mtime of the recording's file, or raise InputError if there is no such file."""
    file_stamp = size_and_mtime(_scp_entry(recording).name)
    if file_stamp is None:
        raise unreadable_error(recording, "No such file or directory")
    return file_stamp


def _scp_entry(recording: Recording) -> ScpEntry:
    """The recording's source as a path, and an offset if it lies in an archive."""
    may_have_offset = recording.source[-1].isdigit()
    return ScpEntry.parse(recording.source) if may_have_offset else ScpEntry(recording.source)


def describe(recording: Recording) -> str:
    """The words that name a recording in a message."""
    if not recording.id:
        return recording.source
    place = f"{recording.place}: " if recording.place else ""
    return f"{place}recording {recording.id} ({recording.source})"


def unreadable_error(recording: Recording, reason: str) -> InputError:
    return InputError(f"{describe(recording)} cannot be read: {reason}. Replace the file, or remove the recording.")
