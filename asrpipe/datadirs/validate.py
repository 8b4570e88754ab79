"""`asrpipe validate`: every problem of a data directory in one pass, and a summary."""

import codecs
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from asrpipe.datadirs.contents import Contents, check_contents
from asrpipe.datadirs.tables import table_names
from asrpipe.errors import InputError, some_of
from asrpipe.files import split_fields
from asrpipe.kaldi.data_checks import check_tables, utterance_table, with_speakers
from asrpipe.kaldi.datadir import frame_shift
from asrpipe.kaldi.tables import Problem, Table

_WINDOWS_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Survey:
    """`problems` stop a run; `remarks` do not, though Kaldi's own scripts would mind some of them."""

    def __init__(self, folder: Path, open_files: bool = True, allow_pipes: bool = True, threads: int = 1) -> None:
        self.folder, self.contents = folder, Contents()
        self.problems: list[Problem] = []
        self.tables: dict[str, Table] = {}
        names = table_names(folder)
        for name in names:
            try:
                self.tables[name] = Table.read(folder / name, self.problems.append)
            except InputError as error:
                line, _, message = str(error).removeprefix(f"{folder / name}:").partition(" ")
                self.problems.append(Problem(folder / name, int(line[:-1]) if line else None, message))
        self.tables = with_speakers(self.tables)
        self.is_joinable = {names[0], "segments"} & set(names) <= self.tables.keys()
        if self.is_joinable:
            self.problems += check_tables(self.tables, allow_pipes)
        if open_files:
            self.problems += check_contents(self.tables, self.contents, allow_pipes, threads)
        self.problems.sort(key=lambda problem: (problem.path.name, problem.line or 0))
        self.remarks = list(self._remarks())

    def _remarks(self) -> Iterator[Problem]:
        for table in self.tables.values():
            if any(before > after for before, after in pairwise(table.rows)):
                yield Problem(table.path, None, "it is not sorted, as Kaldi needs it.", harmless=True)
            with open(table.path, "rb") as file:
                if b"\r" in (start := file.read(1 << 16)) or start.startswith(_WINDOWS_MARKS):
                    yield Problem(table.path, None, "it has Windows line ends or a byte order mark.", harmless=True)
        speakers, by_speaker = self.tables.get("utt2spk"), self.tables.get("spk2utt")
        if speakers and speakers.path.name != "utt2spk":
            yield Problem(self.folder / "utt2spk", None, "there is none, so spk2utt serves.", harmless=True)
        elif not (self.folder / "utt2spk").exists():
            yield Problem(self.folder / "utt2spk", None, "there is none, so each utterance is its own speaker.")
        elif speakers and not (by_speaker and _agree(speakers, by_speaker)):
            yield Problem(self.folder / "spk2utt", None, "it is missing, or differs from utt2spk.", harmless=True)
        if (text := self.tables.get("text")) and (empty := [key for key, words in text.rows.items() if not words]):
            yield Problem(text.path, None, f"{len(empty)} utterance(s) have no words: {some_of(empty)}.")
        if any(channels > 1 for _, channels in self.contents.formats):
            yield Problem(self.folder / "wav.scp", None, "some audio has several channels: set data.channel.")

    def summary(self) -> list[str]:
        if not self.is_joinable:
            return []
        tables, contents, utterances = self.tables, self.contents, len(utterance_table(self.tables).rows)
        speakers = len(set(tables["utt2spk"].rows.values())) if "utt2spk" in tables else utterances
        lines = [f"{utterances} utterances, {speakers} speakers"]
        lines[0] += f", {len(tables['wav.scp'].rows)} recordings" if "wav.scp" in tables else ""
        if contents.seconds:
            hours = np.sum(contents.seconds, dtype=float) / 3600
            lines.append(f"audio: {hours:.2f} hours; {_spread(contents.seconds, '.2f')} seconds")
            rates = (f"{n} at {rate} Hz with {c} channel(s)" for (rate, c), n in contents.formats.most_common())
            lines.append(f"recordings: {', '.join(rates)}")
        for name, frames in contents.frames.items():
            hours = np.sum(frames, dtype=float) * frame_shift(self.folder) / 3600
            lines.append(
                f"{name}: {contents.columns.get(name, 0)} columns, {hours:.2f} hours; {_spread(frames, '.0f')} frames"
            )
        return lines


def _agree(speakers: Table, by_speaker: Table) -> bool:
    matches = [
        speakers.rows.get(key) == speaker for speaker, keys in by_speaker.rows.items() for key in split_fields(keys)
    ]
    return len(matches) == len(speakers.rows) and all(matches)


def _spread(values: object, form: str) -> str:
    shortest, median, longest = np.percentile(np.asarray(values), [0, 50, 100])
    return f"shortest {shortest:{form}}, median {median:{form}}, longest {longest:{form}}"
