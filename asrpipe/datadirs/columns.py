"""Telling what the columns of a table hold. A column's role, such as audio or text, shows in its heading or cells."""

import re
from collections.abc import Callable, Sequence

from asrpipe.datadirs.audio_finder import has_audio_suffix
from asrpipe.datadirs.manifest import Manifest
from asrpipe.errors import InputError, some_of
from asrpipe.progress import log

HEADINGS = {  # the usual headings of each role, separated by spaces, with the likeliest first
    "audio": "audio_filepath path audio audio_path audio_file wav wav_filename wav_path "
    "file_name filename file filepath file_path",
    "text": "text sentence transcript transcription normalized_text wrd words txt",
    "speaker": "speaker speaker_id client_id spk spk_id",
    "id": "id utt_id utterance_id utt",
    "start": "offset start start_time begin begin_time",
    "end": "end stop end_time",
    "duration": "duration",
}
TIME_ROLES = ("start", "end", "duration")

_DISPENSABLE_ROLES = ("speaker", "id")
_RIVAL_TEXT_HEADINGS = ("text", "sentence", "transcript", "transcription")  # none is likelier than another
_WENET_HEADINGS = {"key", "wav", "txt"}
_UNIT_IN_HEADING = re.compile(
    r"(?:_|_?[(\[])(?:(?P<seconds>s|secs?|seconds)|(?P<milliseconds>ms|msec|milliseconds)|(?P<samples>samples?))[)\]]?$"
)
_LIKE_TEXT_HEADING = re.compile(r"(^|_)(text|sentence|transcript|transcription)($|_\()")
_LIKE_SPEAKER_HEADING = re.compile(r"speaker|spk|talker|participant")
_NO_TEXT_HEADING = re.compile(
    r"(^|_)(notes?|comments?|remarks?|description|title|name|id|path|url|date|time|accents?|gender|sex|age|speaker"
    r"|language|dialect|location|place|source|licen[cs]e|translation|gloss)$"
)
_LIKE_SENTENCE = re.compile(r"[^\W\d]\S*\s+\S*[^\W\d]|[^\x00-\u024f]{3}")  # two words, or a script that may be unspaced
_SEARCHED_CHARACTERS = 200
_HEADINGS_IN_ERROR = 12


class NoAudioColumn(InputError):
    """A table names no sound files, so it is not a manifest."""


def normalise_heading(heading: str) -> str:
    """Make headings such as 'Speaker ID', 'speaker-id' and 'speaker_id' equal."""
    return re.sub(r"[\s_-]+", "_", heading.strip().casefold())


def unit_in_heading(heading: str) -> str | None:
    """The unit of time that a heading such as 'start_ms' or 'End (s)' names."""
    match = _UNIT_IN_HEADING.search(normalise_heading(heading))
    return match.lastgroup if match else None


def roles_by_heading(headings: Sequence[str], manifest: Manifest) -> dict[str, int]:
    """The index of the column for each role that a key names, or else that has one of its usual headings."""
    names = [normalise_heading(heading) for heading in headings]
    without_units = [_UNIT_IN_HEADING.sub("", name) for name in names]
    roles: dict[str, int] = {}
    for role, usual_headings in HEADINGS.items():
        columns = _find(usual_headings.split(), names)
        if role in TIME_ROLES:
            columns += _find(usual_headings.split(), without_units)
        if named := _named_heading(role, manifest):
            columns = _find([normalise_heading(named)], names) + columns
        if columns:
            roles[role] = columns[0]
    if _WENET_HEADINGS.issubset(names):
        roles.setdefault("id", names.index("key"))
    return roles


def _find(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """The index of each wanted name that is there."""
    return [names.index(name) for name in wanted if name in names]


def _named_heading(role: str, manifest: Manifest) -> str | None:
    return getattr(manifest.config, f"{role}_column", None)


class Columns:
    """The columns of a table, judged by their headings and by a sample of its rows.

    Attributes:
        roles: The index of the column that has each role. There is always one for the audio.
    """

    def __init__(self, headings: Sequence[str], sample: Sequence[Sequence[str]], manifest: Manifest, place: str):
        self.headings = headings
        self._names = [normalise_heading(heading) for heading in headings]
        self._cells = [[row[column] for row in sample] for column in range(len(headings))]
        self._manifest = manifest
        self._place = place
        self.roles = roles_by_heading(headings, manifest)
        named_roles = {role for role in HEADINGS if self._is_named(role)}
        if "audio" not in named_roles:
            self.roles["audio"] = self._audio_column()
        if "text" not in named_roles and (column := self._text_column()) is not None:
            self.roles["text"] = column
        self._check()

    def _is_named(self, role: str) -> bool:
        """Whether a key names this role's column. One key serves several sets, so a table may lack its heading."""
        heading = _named_heading(role, self._manifest)
        if heading is None:
            return False
        if normalise_heading(heading) in self._names:
            return True
        problem = f"{self._place}: there is no {role} column '{heading}' among {self._listed()}"
        can_do_without = role in self.roles or role in _DISPENSABLE_ROLES
        if not (can_do_without and self._manifest.config.serves_several_sets):
            raise InputError(f"{problem}. Name it with {self._key(role)}.")
        log.warning("%s, so data.%s_column is not used for this set", problem, role)
        return False

    def _audio_column(self) -> int:
        """The column with a usual heading if its files are there, or else the one that names sound files."""
        usual = self.roles.get("audio")
        if usual is not None and self._has_files(usual):
            return usual
        columns = range(len(self.headings))
        by_suffix = [column for column in columns if self._mostly(column, has_audio_suffix)]
        candidates = [column for column in by_suffix or columns if self._has_files(column)]
        if not candidates:
            candidates = by_suffix if usual is None else [usual]
        if not candidates:
            raise NoAudioColumn(
                f"{self._place}: there is no audio column among {self._listed()}. Name it with {self._key('audio')}."
            )
        return self._only("audio", candidates)

    def _text_column(self) -> int | None:
        """The column with a usual heading, or else the only one that holds sentences."""
        rivals = _find(_RIVAL_TEXT_HEADINGS, self._names)
        filled = [column for column in rivals if any(self._cells[column])]
        if filled:
            are_alike = all(self._cells[column] == self._cells[filled[0]] for column in filled)
            return filled[0] if are_alike else self._only("text", filled)
        if "text" in self.roles:
            return self.roles["text"]
        candidates = [column for column in self._unused() if self._may_be_text(column)]
        if not candidates:
            return None
        column = self._only("text", candidates)
        heading = self.headings[column]
        log.info("%s: '%s' is taken for the text. To change that, use %s", self._place, heading, self._key("text"))
        return column

    def _may_be_text(self, column: int) -> bool:
        name = self._names[column]
        if _LIKE_TEXT_HEADING.search(name):
            return any(self._cells[column])
        if _NO_TEXT_HEADING.search(name) or self._mostly(column, has_audio_suffix):
            return False
        is_constant = len(self._cells[column]) > 2 and len(set(self._cells[column])) == 1
        return not is_constant and self._mostly(column, lambda cell: _LIKE_SENTENCE.search(cell[:_SEARCHED_CHARACTERS]))

    def _check(self) -> None:
        if "end" in self.roles and "start" not in self.roles:
            raise InputError(
                f"{self._place}: there is a column of ends, but none of starts. Name that with {self._key('start')}."
            )
        for column in self.roles.values():
            if self._names.count(self._names[column]) > 1:
                raise InputError(f"{self._place}: two columns are called '{self.headings[column]}'. Rename one.")
        likely = [
            self.headings[column] for column in self._unused() if _LIKE_SPEAKER_HEADING.search(self._names[column])
        ]
        if likely and "speaker" not in self.roles:
            log.warning("%s: if '%s' names the speakers, say so with %s", self._place, likely[0], self._key("speaker"))

    def _only(self, role: str, candidates: Sequence[int]) -> int:
        if len(candidates) > 1:
            listed = " or ".join(f"'{self.headings[column]}'" for column in candidates[:_HEADINGS_IN_ERROR])
            raise InputError(f"{self._place}: the {role} may be in {listed}. Choose one with {self._key(role)}.")
        return candidates[0]

    def _mostly(self, column: int, test: Callable[[str], object]) -> bool:
        """Whether the column has cells that are not empty, and most of those pass the test."""
        cells = [cell for cell in self._cells[column] if cell]
        return 2 * sum(1 for cell in cells if test(cell)) > len(cells)

    def _has_files(self, column: int) -> bool:
        return any(map(self._manifest.find_audio, self._cells[column]))

    def _unused(self) -> list[int]:
        return [column for column in range(len(self.headings)) if column not in self.roles.values()]

    def _listed(self) -> str:
        return some_of(self.headings, _HEADINGS_IN_ERROR)

    def _key(self, role: str) -> str:
        return self._manifest.config.spell(f"{role}_column", "NAME")
