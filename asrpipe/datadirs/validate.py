"""`asrpipe validate`: every problem of a data directory in one pass, a summary, and the repair."""

import shutil
from collections.abc import Iterator
from itertools import count, pairwise
from pathlib import Path

import numpy as np

from asrpipe.datadirs.contents import Contents, check_contents
from asrpipe.datadirs.tables import restricted, table_names, utterances_of
from asrpipe.errors import InputError, some_of
from asrpipe.files import atomic_folder, split_fields
from asrpipe.kaldi.data_checks import check_tables, keyed_by, utterance_table, with_speakers
from asrpipe.kaldi.datadir import frame_shift
from asrpipe.kaldi.tables import Problem, Table, write_table

MOST_DROPPED = 0.5  # more than this is a wrong path or the wrong table, which dropping does not mend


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
                if b"\r" in (start := file.read(1 << 16)) or start.startswith(
                    (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")
                ):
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

    def repair(self) -> tuple[list[str], Path] | None:
        """Returns the utterances that were dropped, and the backup; or None if there was nothing that it could do.

        A table is left alone if it has a problem that only its owner can settle.
        """
        unsettled = {problem.path.name for problem in self.problems if not (problem.drops or problem.harmless)}
        rows = {name: table.rows for name, table in self.tables.items()}
        repairable = any(problem.drops or problem.harmless for problem in self.problems + self.remarks)
        if not (repairable and self.is_joinable) or unsettled & {next(iter(rows)), "segments"}:
            return None  # while it is unclear which utterances there are, no other table can be matched to them
        known = {
            key: None
            for name, table in rows.items()
            if keyed_by(name) == "utterance" and name not in unsettled
            for key in table
        }
        known |= dict.fromkeys(utterances_of(rows))
        kept = set(utterances_of(rows)) - self._dropped()
        if len(lost := [key for key in known if key not in kept]) > MOST_DROPPED * len(known):
            raise InputError(
                f"--fix would drop {len(lost)} of {len(known)} utterances, so nothing was changed. "
                "Check the paths and the ids; to keep only some on purpose, use 'asrpipe data subset' on a whole copy."
            )
        repaired = restricted(rows, kept)
        if "utt2spk" in unsettled or "utt2spk" not in rows:
            unsettled |= {"utt2spk", *(name for name in repaired if keyed_by(name) == "speaker")}
        backup = next(path for n in count(1) if not (path := self.folder / ".backup" / str(n)).exists())
        with atomic_folder(backup) as folder:
            for name in table_names(self.folder):
                shutil.copy2(self.folder / name, folder)
        for name in repaired.keys() - unsettled:
            write_table(self.folder / name, repaired[name])
        return lost, backup

    def _dropped(self) -> set[str]:
        segments, dropped, recordings = self.tables.get("segments"), set[str](), set[str]()
        for problem in self.problems:
            (recordings if segments and keyed_by(problem.path.name) == "recording" else dropped).update(problem.drops)
        return dropped | {key for _, key, value in segments or () if recordings.intersection(split_fields(value)[:1])}


def _agree(speakers: Table, by_speaker: Table) -> bool:
    matches = [
        speakers.rows.get(key) == speaker for speaker, keys in by_speaker.rows.items() for key in split_fields(keys)
    ]
    return len(matches) == len(speakers.rows) and all(matches)


def _spread(values: object, form: str) -> str:
    shortest, median, longest = np.percentile(np.asarray(values), [0, 50, 100])
    return f"shortest {shortest:{form}}, median {median:{form}}, longest {longest:{form}}"
