"""NIST's global mapping files, with rules such as `[GONNA] => [GOING TO] / [ ] __ [ ]`, applied as csrfilt does."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from asrpipe.errors import InputError
from asrpipe.files import read_lines
from asrpipe.scoring.nist.network import tokens_of

_STRING = r"\s*(\[.*?\]|'.*?'|.*?)\s*"
_RULE = re.compile(rf"{_STRING}=>{_STRING}(?:/(?![^{{]*\}}){_STRING}__{_STRING})?")
_HEADER = re.compile(r"""\*\s*(\w+)\W*?["'](.*)["']""")
_SECTION = re.compile(r';;\s*INPUT_DEPENDENT_APPLICATION\s*=\s*"([^"]*)"', re.IGNORECASE)
_BRACKETED = re.compile(r"\(([^()]*)\)")
_WORDS_REMEMBERED = 100_000


class _Rule(NamedTuple):
    """What replaces a string between two contexts. Of several that fit, the one on the earliest line is used."""

    line: int
    length: int
    replacement: str
    left: str
    right: str


class Glm:
    """A function that rewrites a text by a file's rules. It has those for the `kinds` of input, such as stm and ref.

    Letter case counts only if the file says so and `ignores_case` is false.
    """

    def __init__(self, path: Path, kinds: Sequence[str], ignores_case: bool) -> None:
        headers, rules = _read(path, kinds)
        self._copies_the_rest = _is_true(headers.get("copy_no_hit", "true"))
        self._ignores_case = ignores_case or not _is_true(headers.get("case_sensitive", "true"))
        self._rules: dict[str, list[_Rule]] = defaultdict(list)
        for source, rule in rules:
            rule = rule._replace(left=self._folded(rule.left), right=self._folded(rule.right))
            self._rules[self._folded(source)].append(rule)
        self._lengths = sorted(set(map(len, self._rules)))
        self.rewrite = lru_cache(_WORDS_REMEMBERED)(self._rewrite)

    def _folded(self, text: str) -> str:
        """Each character keeps its place."""
        return "".join(character.lower()[0] for character in text) if self._ignores_case else text

    def _rewrite(self, text: str) -> str:
        text = f" {text} ".replace("(", "( ").replace(")", " )")  # so that a rule for a word finds an optional one
        folded = self._folded(text)
        parts, position = [], 0
        while position < len(text):
            rule = self._first_rule_at(position, folded)
            if rule:
                parts.append(rule.replacement)
            elif self._copies_the_rest:
                parts.append(text[position])
            position += rule.length if rule else 1
        return _BRACKETED.sub(lambda match: _each_optional(match[1]), "".join(parts))

    def _first_rule_at(self, position: int, text: str) -> _Rule | None:
        fitting = (
            rule
            for length in self._lengths
            for rule in self._rules.get(text[position : position + length], ())
            if text.endswith(rule.left, 0, position) and text.startswith(rule.right, position + rule.length)
        )
        return min(fitting, default=None)


def _each_optional(words: str) -> str:
    return re.sub(r"[^\s{}/@]+", r"(\g<0>)", words).strip()


def _read(path: Path, kinds: Sequence[str]) -> tuple[dict[str, str], list[tuple[str, _Rule]]]:
    headers, rules = {}, []
    applies, comment_mark = True, None
    for number, line in read_lines(path):
        place = f"{path}:{number}"
        if comment_mark is None:  # the file's first token, unless it begins with a rule or a header
            comment_mark = ";;" if line.startswith((";;", "*")) or "=>" in line else line.split()[0]
        if section := _SECTION.match(line):
            applies = _matches_any(section[1], kinds, place)
        line = line.partition(comment_mark)[0].strip()
        if line.startswith("*") and "=>" not in line:
            if header := _HEADER.match(line):
                headers[header[1].lower()] = header[2]
        elif line:
            source_and_rule = _parse_rule(line, number, place)
            rules += [source_and_rule] if applies else []
    return headers, rules


def _parse_rule(line: str, number: int, place: str) -> tuple[str, _Rule]:
    match = _RULE.fullmatch(line) if line.count("=>") == 1 else None
    strings = [_unquoted(string or "") for string in match.groups()] if match else [""]
    if not strings[0] or any(string.count("[") != string.count("]") for string in strings) or "__" in strings[1]:
        raise InputError(f"{place}: this is no rule. Write A => B, or [A] => [B] / [LEFT] __ [RIGHT].")
    source, replacement, left, right = strings
    list(tokens_of(replacement, place))  # refuses braces that do not pair up
    return source, _Rule(number, len(source), replacement, left, right)


def _unquoted(string: str) -> str:
    return string[1:-1] if len(string) > 1 and string[0] + string[-1] in ("[]", "''") else string


def _matches_any(pattern: str, kinds: Sequence[str], place: str) -> bool:
    try:
        return any(re.search(pattern, kind, re.IGNORECASE) for kind in kinds)
    except re.error as error:
        raise InputError(f'{place}: "{pattern}" is no regular expression ({error}). Write "ctm", say.') from None


def _is_true(value: str) -> bool:
    return value.lower() in ("t", "true", "yes")
