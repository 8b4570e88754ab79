"""CSV and TSV with a header, as programs and spreadsheets write them. Common Voice and SpeechBrain use them."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import product

from asrpipe.datadirs.audio_finder import has_audio_suffix
from asrpipe.datadirs.columns import NoAudioColumn, normalise_heading, roles_by_heading
from asrpipe.datadirs.manifest import Clip, Manifest
from asrpipe.datadirs.rows import TableRow, clips_of_rows
from asrpipe.errors import InputError
from asrpipe.files import MAX_LINE_LENGTH, read_raw_lines
from asrpipe.progress import log

_SEPARATORS = ("\t", ",", ";", "|")
_RARE_IN_TEXT = ("\t", "|")  # tables with these separators are often written with no quoting at all
_ESCAPED_CELL = re.compile(r'"[^"]*(?:""[^"]*)+"')
_LINES_SEARCHED_FOR_HEADER = 30
_CHARACTERS_IN_ERROR = 100


def recognises(manifest: Manifest) -> bool:
    """Any text file is tried as a table, if it is nothing else."""
    return True


def read(manifest: Manifest) -> list[Clip]:
    csv.field_size_limit(MAX_LINE_LENGTH + 1)
    lines = list(read_raw_lines(manifest.path))
    top = lines[:_LINES_SEARCHED_FOR_HEADER]
    header, separator = _header_by_headings(top, manifest) or _header_by_content(top, manifest)
    if any(line.strip(f'{separator}"\n ') for line in lines[:header]):
        log.info("%s: the header is on line %d; what is above it is not read", manifest.path, header + 1)
    rows = _rows(lines, header, separator, manifest)
    return clips_of_rows(rows, manifest, header_place=f"{manifest.path}:{header + 1}")


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _header_by_headings(lines: Sequence[str], manifest: Manifest) -> tuple[int, str] | None:
    """The index and the separator of the line that names an audio column and the most other roles.

    It need not be the first line, since a spreadsheet may have a title.
    """
    best = None
    most_roles = 0
    for index, line in enumerate(lines):
        for separator in _SEPARATORS:
            cells = _split(line, separator)
            roles = roles_by_heading(cells, manifest)
            is_row = len(roles) == 1 and any(map(has_audio_suffix, cells))  # its text is a word such as "file"
            if "audio" in roles and len(roles) > most_roles and not is_row:
                best = (index, separator)
                most_roles = len(roles)
    return best


def _header_by_content(lines: Sequence[str], manifest: Manifest) -> tuple[int, str]:
    """The index and the separator of the line that is most like a header, among those above the first sound file."""

    def names_audio(cell: str) -> bool:
        return has_audio_suffix(cell) or manifest.find_audio(cell) is not None

    def likeness(candidate: tuple[int, str]) -> tuple[int, int, int]:
        index, separator = candidate
        headings = [heading for heading in _split(lines[index], separator) if heading]
        return len(roles_by_heading(headings, manifest)), len(headings), index

    for first_row, line in enumerate(lines):
        separators = [separator for separator in _SEPARATORS if any(map(names_audio, _split(line, separator)))]
        if separators:
            if above := [index for index in range(first_row) if lines[index].strip()]:
                return max(product(above, separators), key=likeness)
            break
    raise NoAudioColumn(
        f"{manifest.path}: no line names an audio column, such as path or audio_filepath; the file begins with "
        f"{manifest.head[0][:_CHARACTERS_IN_ERROR]!r}. Add a header, or name the column with "
        f"{manifest.config.spell('audio_column', 'NAME')}."
    )


def _rows(lines: Sequence[str], header: int, separator: str, manifest: Manifest) -> Iterator[TableRow]:
    """Yield the rows below the header, except for blank ones and repeats of it. A short row gets empty cells."""
    headings = tuple(_split(lines[header], separator))
    is_common_voice = separator == "\t" and "client_id" in map(normalise_heading, headings) and '"' not in lines[header]
    path = str(manifest.path)
    index = header + 1
    while index < len(lines):
        place = f"{path}:{index + 1}"
        if is_common_voice or '"' not in lines[index]:
            cells, num_lines = _split_unquoted(lines[index], separator), 1
        else:
            cells, num_lines = _split_quoted(lines, index, separator, len(headings), place)
        index += num_lines
        if any(cells[len(headings) :]):
            raise InputError(
                f"{place}: this row has more cells than the header. Put text that has {separator!r} in quotes."
            )
        if any(cells) and tuple(cells) != headings:
            yield TableRow(place, headings, cells + [""] * (len(headings) - len(cells)))


def _split_unquoted(line: str, separator: str) -> list[str]:
    """The cells of a line whose quotes are text. A cell that was clearly escaped as CSV is unescaped all the same."""
    cells = [cell.strip() for cell in line.split(separator)]
    if '""' not in line:
        return cells
    return [cell[1:-1].replace('""', '"') if _ESCAPED_CELL.fullmatch(cell) else cell for cell in cells]


def _split_quoted(lines: Sequence[str], first: int, separator: str, width: int, place: str) -> tuple[list[str], int]:
    """The cells of the row that begins at line `first`, and the number of lines that its quoted cells make it span."""
    following = (lines[index] for index in range(first, len(lines)))
    reader = csv.reader(following, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error as error:
        if separator in _RARE_IN_TEXT:
            return _split_unquoted(lines[first], separator), 1
        raise _stray_quote_error(place, str(error)) from None
    later_lines = [cell.partition("\n")[2] for cell in cells]
    if width > 1 and any(text.count(separator) >= width - 1 for text in later_lines):
        raise _stray_quote_error(place, "it runs on into what look like other rows")
    return [cell.strip() for cell in cells], reader.line_num


def _stray_quote_error(place: str, reason: str) -> InputError:
    return InputError(f'{place}: a quote is out of place ({reason}). Inside quotes, write it as "".')
