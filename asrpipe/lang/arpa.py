"""Reading ARPA files. Logarithms are base 10 in the file and natural everywhere else."""

import math
import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files.compression import open_decompressed, read_to_end
from asrpipe.files.kinds import ARPA, refuse_other_kinds
from asrpipe.files.text import filled_lines, split_fields, text_lines
from asrpipe.lang.ngram import END, START, NgramModel, Ngrams, build_model
from asrpipe.progress import log

LN_10 = math.log(10)

_COUNT_LINE = re.compile(r"ngram\s+(\d{1,3})\s*=\s*(\d{1,18})", re.ASCII)
_SECTION_LINE = re.compile(r"\\(\d{1,3})-grams:", re.ASCII)

# These three are base-10 logarithms.
_LOG_PROB_LIMIT = 1  # a line with this value or more is refused
_BACKOFF_LIMIT = 1e4  # likewise
_READ_AS_LOG_ZERO = -1e30  # this value or less becomes -inf

NumberedLine = tuple[int, str]


class _Header(NamedTuple):
    """What an ARPA file says before its n-grams."""

    counts: list[int]  # the number of n-grams of each order
    is_iarpa: bool  # IRSTLM's intermediate format, whose probabilities are still to be interpolated


def read_arpa(path: Path) -> NgramModel:
    """Parse an ARPA or iARPA file, which may be compressed."""
    with open_decompressed(path) as stream:
        refuse_other_kinds(stream.peek(), ARPA.name, path)
        lines = filled_lines(text_lines(stream, path))
        header, next_line = _read_header(lines, path)
        words, tables = _read_sections(lines, next_line, header.counts, path)
        read_to_end(stream)
    for mark in (START, END):
        if mark not in words:
            raise InputError(f"{path}: there is no unigram for {mark}. Train the LM with sentence marks.")
    _warn_of_wrong_counts(header.counts, tables, path)
    tables[-1].backoffs[:] = 0  # nothing backs off from the highest order
    return build_model(words, tables, str(path), interpolate=header.is_iarpa)


def _read_header(lines: Iterator[NumberedLine], path: Path) -> tuple[_Header, NumberedLine]:
    """Return the header, and the line after it."""
    is_iarpa = False
    for _, line in lines:
        if line == "\\data\\":
            break
        is_iarpa = is_iarpa or line == "iARPA"
    else:
        raise InputError(f"{path}: there is no '\\data\\' line, so this is not an ARPA file.")
    counts: list[int] = []
    for number, line in lines:
        next_order = len(counts) + 1
        match = _COUNT_LINE.fullmatch(line)
        if match and int(match[1]) == next_order:
            counts.append(int(match[2]))
        elif counts and line.startswith("\\"):
            return _Header(counts, is_iarpa), (number, line)
        else:
            raise InputError(f"{path}:{number}: expected 'ngram {next_order}=COUNT', but got '{line[:50]}'.")
    raise _truncation_error(path)


def _read_sections(
    lines: Iterator[NumberedLine], first_line: NumberedLine, counts: Sequence[int], path: Path
) -> tuple[list[str], list[Ngrams]]:
    """Read up to the end mark. Return the vocabulary, and the n-grams of each order that the header counts."""
    number, line = first_line
    word_ids: dict[str, int] = {}
    tables = []
    for order, count in enumerate(counts, 1):
        section = _SECTION_LINE.fullmatch(line)
        if section and int(section[1]) == order:
            table, (number, line) = _read_section(lines, order, word_ids, path)
        elif count:
            raise InputError(f"{path}:{number}: expected '\\{order}-grams:', but got '{line[:50]}'.")
        else:  # an order without n-grams needs no section
            table = Ngrams(np.empty((0, order), np.int32), np.empty(0), np.empty(0))
        tables.append(table)
    if line != "\\end\\":
        raise InputError(f"{path}:{number}: expected '\\end\\', but got '{line[:50]}'. Check the header's counts.")
    return list(word_ids), tables


def _read_section(
    lines: Iterator[NumberedLine], order: int, word_ids: dict[str, int], path: Path
) -> tuple[Ngrams, NumberedLine]:
    """Return the n-grams of one order, and the line that ends their section. Unigrams are added to `word_ids`."""
    words = array("i")
    log_probs = array("f")
    backoffs = array("f")
    word_id = word_ids.__getitem__  # looked up once, as the loop may see millions of lines
    for number, line in lines:
        if line[0] == "\\":
            table = Ngrams(np.array(words).reshape(-1, order), _natural_logs(log_probs), _natural_logs(backoffs))
            return table, (number, line)
        fields = split_fields(line)  # a probability, `order` words, and perhaps a back-off weight
        try:
            if not order + 1 <= len(fields) <= order + 2:
                raise ValueError
            log_prob = float(fields[0])
            backoff = float(fields[-1]) if len(fields) == order + 2 else 0.0
            if not (log_prob < _LOG_PROB_LIMIT and backoff < _BACKOFF_LIMIT):  # NaN fails too
                raise ValueError
            if order == 1:
                word_ids.setdefault(fields[1], len(word_ids))
            words.extend(map(word_id, fields[1 : order + 1]))
        except ValueError:
            raise InputError(
                f"{path}:{number}: expected a log10 probability, {order} word(s) and perhaps a back-off weight, "
                f"but got '{line[:80]}'."
            ) from None
        except KeyError as error:
            raise InputError(
                f"{path}:{number}: the word {error} has no unigram. Add one, or remove this line."
            ) from None
        log_probs.append(log_prob if log_prob > _READ_AS_LOG_ZERO else -math.inf)
        backoffs.append(backoff if backoff > _READ_AS_LOG_ZERO else -math.inf)
    raise _truncation_error(path)


def _warn_of_wrong_counts(counts: Sequence[int], tables: Sequence[Ngrams], path: Path) -> None:
    """Recipes remove lines with grep and leave the header as it was. The end mark shows that the file is whole."""
    mismatches = [
        f"{count} {order}-grams, but there are {len(table.words)}"
        for order, (count, table) in enumerate(zip(counts, tables, strict=True), 1)
        if count != len(table.words)
    ]
    if mismatches:
        log.warning("%s: the header promises %s. The n-grams are used as they are listed", path, "; ".join(mismatches))


def _natural_logs(log10_values: Sequence[float]) -> np.ndarray:
    return np.array(log10_values) * np.float32(LN_10)


def _truncation_error(path: Path) -> InputError:
    return InputError(f"{path}: the file ends before '\\end\\', so it is truncated. Get a whole copy.")
