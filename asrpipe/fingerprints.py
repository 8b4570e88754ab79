"""Telling a changed recording or archive from an unchanged one, without reading it."""

import glob
import os
import re

from asrpipe.audio import AUDIO_SUFFIXES, require_file, size_and_mtime
from asrpipe.kaldi.datadir import Recording, Segment

_SHELL_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"|<>;&()=]+)""")  # single-quoted, double-quoted or bare
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
_EXPANDABLE = re.compile(r"[$~*?\[]")


def recording_fingerprint(recording: Recording) -> list[object]:
    """A value that changes when the recording does. Raises InputError if its file is missing."""
    if recording.is_pipe:
        return source_fingerprint(recording.source)
    return [recording.source, require_file(recording)]


def segment_fingerprint(segment: Segment) -> tuple[object, ...]:
    """A segment's utterance and times, and its channel if it names one."""
    return segment[:3] if segment.channel is None else (*segment[:3], segment.channel)


def source_fingerprint(source: str) -> list[object]:
    """A path or a command, with the size and mtime of each file that it names, and the variables that it reads."""
    if source[-1] != "|":
        return [source, *filter(None, [size_and_mtime(source)])]
    variables = [[name, os.environ.get(name)] for name in _VARIABLE.findall(source)]
    return [source, *variables, *filter(None, map(size_and_mtime, _possible_paths(source)))]


def files_of(recording: Recording) -> list[str]:
    """The real path of its file, or of each sound file that its command names; or failing that, the command."""
    if not recording.is_pipe:
        return [os.path.realpath(recording.source)]
    sounds = [path for path in _possible_paths(recording.source) if path.lower().endswith(tuple(AUDIO_SUFFIXES))]
    return list(map(os.path.realpath, sounds)) or [recording.source]


def _possible_paths(command: str) -> list[str]:
    words = ["".join(alternatives) for alternatives in _SHELL_WORD.findall(command)]
    if _EXPANDABLE.search(command):
        words += [path for word in words for path in _expansions(word)]
        if "$" in command:  # in "$DIR"/a.wav, the path is made of two words
            unquoted = re.sub("[\"']", "", command).split()
            words += [path for word in unquoted if word not in words for path in _expansions(word)]
    return list(filter(None, words))


def _expansions(word: str) -> list[str]:
    """The other paths that a shell may make of a word, by its variables, `~` and wildcards."""
    expanded = os.path.expanduser(os.path.expandvars(word))
    paths = sorted(glob.glob(expanded)) if glob.has_magic(expanded) and not os.path.exists(expanded) else [expanded]
    return [path for path in paths if path != word]
