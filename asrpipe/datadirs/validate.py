"""`asrpipe validate`: finding every problem of a data directory in one pass, and summing the directory up."""

import codecs
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from asrpipe.datadirs.contents import ContentStats, check_contents
from asrpipe.datadirs.tables import primary_scp, table_names
from asrpipe.errors import InputError, some_of
from asrpipe.files import split_fields
from asrpipe.kaldi.data_checks import check_tables, utterance_table, with_utt2spk
from asrpipe.kaldi.datadir import frame_shift
from asrpipe.kaldi.tables import Problem, Table

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_BYTES_SEARCHED_FOR_LINE_ENDS = 1 << 16
_SECONDS_PER_HOUR = 3600


class ValidationReport:
    """The result of validating a data directory. Constructing one runs all the checks.

    Without `open_files`, only the tables are checked, and not the audio and matrices that they point at.

    Attributes:
        tables: The tables that could be read, by name.
        problems: What would stop a run, sorted by file and line.
        remarks: What would not stop a run, though Kaldi's own scripts would reject some of it.
        stats: The durations and sizes of the audio and matrices.
        knows_utterances: Whether the tables that define the utterances could be read. If not, the tables are not
            checked against each other.
    """

    def __init__(self, folder: Path, open_files: bool = True, allow_pipes: bool = True, threads: int = 1) -> None:
        self.folder = folder
        self.problems: list[Problem] = []
        self.stats = ContentStats()
        names = table_names(folder)
        self.tables = with_utt2spk(self._read_tables(names))
        unreadable = set(names) - self.tables.keys()
        self.knows_utterances = primary_scp(names) not in unreadable and "segments" not in unreadable
        if self.knows_utterances:
            self.problems += check_tables(self.tables, allow_pipes)
        if open_files:
            self.problems += check_contents(self.tables, self.stats, allow_pipes, threads)
        self.problems.sort(key=lambda problem: (problem.path.name, problem.line or 0))
        self.remarks = [*self._format_remarks(), *self._speaker_remarks(), *self._content_remarks()]

    def _read_tables(self, names: list[str]) -> dict[str, Table]:
        """Read the tables that can be read, and add a problem for each of the others."""
        tables = {}
        for name in names:
            path = self.folder / name
            try:
                tables[name] = Table.read(path, self.problems.append)
            except InputError as error:
                self.problems.append(_as_problem(error, path))
        return tables

    def _format_remarks(self) -> Iterator[Problem]:
        for table in self.tables.values():
            if any(key > next_key for key, next_key in pairwise(table.rows)):
                yield Problem(table.path, None, "it is not sorted, as Kaldi needs it.", harmless=True)
            with open(table.path, "rb") as file:
                head = file.read(_BYTES_SEARCHED_FOR_LINE_ENDS)
            if b"\r" in head or head.startswith(_BYTE_ORDER_MARKS):
                yield Problem(table.path, None, "it has Windows line ends or a byte order mark.", harmless=True)

    def _speaker_remarks(self) -> Iterator[Problem]:
        utt2spk = self.tables.get("utt2spk")
        spk2utt = self.tables.get("spk2utt")
        if utt2spk and utt2spk.path.name != "utt2spk":  # `with_utt2spk` made it from spk2utt
            yield Problem(self.folder / "utt2spk", None, "there is none, so spk2utt serves.", harmless=True)
        elif not (self.folder / "utt2spk").exists():
            yield Problem(self.folder / "utt2spk", None, "there is none, so each utterance is its own speaker.")
        elif utt2spk and not (spk2utt and _speaker_tables_agree(utt2spk, spk2utt)):
            yield Problem(self.folder / "spk2utt", None, "it is missing, or differs from utt2spk.", harmless=True)
        if utt2spk and (pair := _out_of_speaker_order(utt2spk)):
            yield Problem(
                utt2spk.path,
                None,
                f"{pair[0]} sorts before {pair[1]}, but its speaker sorts after the other's. asrpipe accepts that; for "
                "Kaldi's scripts, begin each utterance's id with its speaker's and '-'. --fix does not rename them.",
            )

    def _content_remarks(self) -> Iterator[Problem]:
        if text := self.tables.get("text"):
            empty = [utterance for utterance, words in text.rows.items() if not words]
            if empty:
                yield Problem(text.path, None, f"{len(empty)} utterance(s) have no words: {some_of(empty)}.")
        if any(channels > 1 for _, channels in self.stats.formats):
            yield Problem(self.folder / "wav.scp", None, "some audio has several channels: set data.channel.")

    def summary(self) -> list[str]:
        """Lines for the user, about how many utterances there are and about their audio and features."""
        if not self.knows_utterances:
            return []
        return [self._counts_line(), *self._audio_lines(), *self._feature_lines()]

    def _counts_line(self) -> str:
        tables = self.tables
        num_utterances = len(utterance_table(tables).rows)
        num_speakers = len(set(tables["utt2spk"].rows.values())) if "utt2spk" in tables else num_utterances
        line = f"{num_utterances} utterances, {num_speakers} speakers"
        if "wav.scp" in tables:
            line += f", {len(tables['wav.scp'].rows)} recordings"
        return line

    def _audio_lines(self) -> Iterator[str]:
        durations = self.stats.durations
        if not durations:
            return
        hours = np.sum(durations, dtype=float) / _SECONDS_PER_HOUR
        yield f"audio: {hours:.2f} hours; {_describe_lengths(durations, decimals=2)} seconds"
        formats = [
            f"{count} at {rate} Hz with {channels} channel(s)"
            for (rate, channels), count in self.stats.formats.most_common()
        ]
        yield f"recordings: {', '.join(formats)}"

    def _feature_lines(self) -> Iterator[str]:
        for name, frames in self.stats.frames.items():
            hours = np.sum(frames, dtype=float) * frame_shift(self.folder) / _SECONDS_PER_HOUR
            columns = self.stats.columns.get(name, 0)
            yield f"{name}: {columns} columns, {hours:.2f} hours; {_describe_lengths(frames, decimals=0)} frames"


def _as_problem(error: InputError, path: Path) -> Problem:
    """The problem for an error that reads 'PATH:LINE: message' or 'PATH: message'."""
    line_and_colon, _, message = str(error).removeprefix(f"{path}:").partition(" ")
    line = int(line_and_colon[:-1]) if line_and_colon else None
    return Problem(path, line, message)


def _speaker_tables_agree(utt2spk: Table, spk2utt: Table) -> bool:
    num_listed = 0
    for speaker, utterances in spk2utt.rows.items():
        for utterance in split_fields(utterances):
            if utt2spk.rows.get(utterance) != speaker:
                return False
            num_listed += 1
    return num_listed == len(utt2spk.rows)


def _out_of_speaker_order(utt2spk: Table) -> tuple[str, str] | None:
    """Two utterances for which Kaldi's rule fails that utt2spk sorts alike by utterance and by speaker."""
    for (utterance, speaker), (next_utterance, next_speaker) in pairwise(sorted(utt2spk.rows.items())):
        if speaker > next_speaker:
            return utterance, next_utterance
    return None


def _describe_lengths(lengths: Sequence[float], decimals: int) -> str:
    shortest, median, longest = np.percentile(np.asarray(lengths), [0, 50, 100])
    return f"shortest {shortest:.{decimals}f}, median {median:.{decimals}f}, longest {longest:.{decimals}f}"
