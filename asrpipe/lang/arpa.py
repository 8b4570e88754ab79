"""ARPA files. Logarithms are base 10 in the file and natural everywhere else."""

import gzip
import math
import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import atomic_file, open_input, read_lines, split_fields
from asrpipe.lang.ngram import END, START, NgramModel, Ngrams, build_model

LN_10 = math.log(10)

_COUNT = re.compile(r"ngram\s+(\d{1,3})\s*=\s*(\d{1,18})", re.ASCII)
_SECTION = re.compile(r"\\(\d{1,3})-grams:", re.ASCII)
_KENLM_MAGIC = b"mmap lm http"

Lines = Iterator[tuple[int, str]]


def read_arpa(path: Path) -> NgramModel:
    with open_input(path) as file:
        if file.read(len(_KENLM_MAGIC)) == _KENLM_MAGIC:
            raise InputError(f"{path}: this is a KenLM binary. Give the ARPA file that it was built from.")
    lines = read_lines(path)
    counts, (number, line) = _read_header(lines, path)
    vocabulary: dict[str, int] = {}
    tables = []
    for order, count in enumerate(counts, 1):
        section = _SECTION.fullmatch(line)
        if section and int(section[1]) == order:
            table, (number, line) = _read_ngrams(lines, order, vocabulary, path)
        elif count:
            raise InputError(f"{path}:{number}: expected '\\{order}-grams:', but got '{line[:50]}'.")
        else:
            table = Ngrams(np.empty((0, order), np.int32), np.empty(0), np.empty(0))
        if len(table.words) != count:
            raise InputError(
                f"{path}:{number}: the header promises {count} {order}-grams, but there are {len(table.words)}. "
                "Correct the header, or get a whole copy."
            )
        tables.append(table)
    if line != "\\end\\":
        raise InputError(f"{path}:{number}: expected '\\end\\', but got '{line[:50]}'. Check the header's counts.")
    for mark in (START, END):
        if mark not in vocabulary:
            raise InputError(f"{path}: there is no unigram for {mark}. Train the LM with sentence marks.")
    tables[-1].backoffs[:] = 0  # nothing backs off from the highest order
    return build_model(list(vocabulary), tables, str(path))


def _read_header(lines: Lines, path: Path) -> tuple[list[int], tuple[int, str]]:
    """The promised counts, and the line after them."""
    if not any(line == "\\data\\" for _, line in lines):
        raise InputError(f"{path}: there is no '\\data\\' line, so this is not an ARPA file.")
    counts: list[int] = []
    for number, line in lines:
        if (match := _COUNT.fullmatch(line)) and int(match[1]) == len(counts) + 1:
            counts.append(int(match[2]))
        elif counts and line.startswith("\\"):
            return counts, (number, line)
        else:
            raise InputError(f"{path}:{number}: expected 'ngram {len(counts) + 1}=COUNT', but got '{line[:50]}'.")
    raise _truncated(path)


def _read_ngrams(lines: Lines, order: int, vocabulary: dict[str, int], path: Path) -> tuple[Ngrams, tuple[int, str]]:
    """One section, and the line that ends it."""
    words, log_probs, backoffs = array("i"), array("f"), array("f")
    number_of = vocabulary.__getitem__
    for number, line in lines:
        if line[0] == "\\":
            logs = (np.array(values) * np.float32(LN_10) for values in (log_probs, backoffs))
            return Ngrams(np.array(words).reshape(-1, order), *logs), (number, line)
        fields = split_fields(line)
        try:
            log_prob, backoff = float(fields[0]), float(fields[order + 1]) if len(fields) > order + 1 else 0.0
            if not (order < len(fields) <= order + 2 and log_prob < 1 and backoff < 1e4):  # NaN fails too
                raise ValueError
            if order == 1:
                vocabulary.setdefault(fields[1], len(vocabulary))
            words.extend(map(number_of, fields[1 : order + 1]))
        except ValueError:
            raise InputError(
                f"{path}:{number}: expected a log10 probability, {order} word(s) and perhaps a back-off weight, "
                f"but got '{line[:80]}'."
            ) from None
        except KeyError as error:
            raise InputError(
                f"{path}:{number}: the word {error} has no unigram. Add one, or remove this line."
            ) from None
        log_probs.append(log_prob if log_prob > -1e30 else -math.inf)
        backoffs.append(backoff if backoff > -1e30 else -math.inf)
    raise _truncated(path)


def _truncated(path: Path) -> InputError:
    return InputError(f"{path}: the file ends before '\\end\\', so it is truncated. Get a whole copy.")


def write_arpa(path: Path, words: Sequence[str], tables: Sequence[Ngrams]) -> None:
    """Gzipped if the name ends in .gz."""
    with atomic_file(path) as file:
        lines = (f"{line}\n".encode() for line in _arpa_lines(words, tables))
        if path.suffix == ".gz":
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                packed.writelines(lines)
        else:
            file.writelines(lines)


def _arpa_lines(words: Sequence[str], tables: Sequence[Ngrams]) -> Iterator[str]:
    yield "\\data\\"
    yield from (f"ngram {order}={len(table.words)}" for order, table in enumerate(tables, 1))
    for order, table in enumerate(tables, 1):
        yield f"\n\\{order}-grams:"
        log_probs, backoffs = np.maximum(table.log_probs / LN_10, -99), table.backoffs / LN_10
        for ngram, log_prob, backoff in zip(table.words, log_probs, backoffs, strict=True):
            line = f"{log_prob:.7g}\t{' '.join([words[word] for word in ngram.tolist()])}"
            yield f"{line}\t{backoff:.7g}" if backoff else line
    yield "\n\\end\\"
