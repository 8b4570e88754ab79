"""The JSpeech Grammar Format. Tags and weights are skipped, but a weight of 0 removes its alternative."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from asrpipe.errors import InputError, nearest
from asrpipe.phrases.acceptor import END, START, Acceptor, AcceptorBuilder

_TOKEN = re.compile(
    r"""(?P<skipped> \s+ | //[^\n]* | /\*.*?\*/ | \{(?:\\.|[^\\}])*\} | \#JSGF[^;\n]*;? )
    | (?P<weight> /\s*[\d.]+(?:[eE][-+]?\d+)?f?\s*/ ) | (?P<rule> <[^<>\s]+> ) | (?P<quoted> "(?:\\.|[^\\"\n])*" )
    | (?P<mark> [;=|*+()\[\]] ) | (?P<word> [^\s;=|*+()\[\]<>{}/"]+ )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_CLOSING = {"(": ")", "[": "]"}
_LOOKS_LIKE_JSGF = re.compile(r"^\s*(#JSGF|grammar\s+\S+\s*;|(public\s+)?<[^<>\s]+>\s*=)", re.MULTILINE | re.IGNORECASE)


class _Token(NamedTuple):
    """A word, a rule's name, a weight or a mark, with the number of its line."""

    kind: str
    text: str
    line: int


class _Expansion(NamedTuple):
    """A part of a rule: a token, or an operator with the parts that it joins."""

    operator: str  # "token", "sequence", "|", "*" or "+"
    parts: list["_Expansion"]
    token: _Token | None = None


_NOTHING = _Expansion("sequence", [])


def is_jsgf(text: str) -> bool:
    return _LOOKS_LIKE_JSGF.search(text) is not None


def read_jsgf(text: str, name: str) -> Acceptor:
    """The sentences of all the public rules."""
    try:
        return _Compiler(_Parser(text, name), name).compile()
    except RecursionError:
        raise InputError(f"{name}: its rules and brackets are nested too deeply. Flatten them.") from None


class _Parser:
    """Reads a grammar into `rules`, by recursive descent."""

    def __init__(self, text: str, name: str) -> None:
        self._name = name
        self._tokens = self._tokenise(text)
        self._next = next(self._tokens)
        self.rules: dict[str, _Expansion] = {"<NULL>": _NOTHING, "<VOID>": _Expansion("|", [])}
        self.public: list[_Token] = []
        while self._next.kind != "end":
            self._statement()

    def _tokenise(self, text: str) -> Iterator[_Token]:
        position, line, last_line = 0, 1, 1
        while position < len(text):
            match = _TOKEN.match(text, position)
            if not match:
                rest = text[position:].splitlines()[0][:30]
                raise InputError(f"{self._name}:{line}: '{rest}' is not closed, or is out of place.")
            if match.lastgroup != "skipped":
                yield _Token(str(match.lastgroup), match[0], last_line := line)
            position, line = match.end(), line + match[0].count("\n")
        while True:
            yield _Token("end", "", last_line)

    def _take(self) -> _Token:
        token, self._next = self._next, next(self._tokens)
        return token

    def _expect(self, kind_or_mark: str, wanted: str) -> _Token:
        if kind_or_mark != (self._next.text if self._next.kind == "mark" else self._next.kind):
            raise self._error(f"expected {wanted}, but got '{self._next.text or 'the end'}'")
        return self._take()

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self._name}:{self._next.line}: {problem}.")

    def _statement(self) -> None:
        if self._next.text == "import":
            raise self._error("imports are not supported. Copy those rules into this file")
        if self._next.text == "grammar":
            self._take()
            self._expect("word", "the grammar's name")
        else:
            is_public = self._next.text == "public" and self._take()
            if self._next.text in self.rules:
                raise self._error(f"the rule {self._next.text} is defined already. Join the two with |")
            rule = self._expect("rule", "a rule such as 'public <command> = stop | go;'")
            self._expect("=", "'='")
            self.rules[rule.text] = self._alternatives()
            if is_public:
                self.public.append(rule)
        self._expect(";", "';' at the end of this rule or the one before")

    def _alternatives(self) -> _Expansion:
        alternatives = []
        while True:
            is_possible = self._next.kind != "weight" or re.search(r"^[^eE]*[1-9]", self._take().text)
            parts = [self._item()]
            while self._next.kind in ("word", "quoted", "rule") or self._next.text in _CLOSING:
                parts.append(self._item())
            if is_possible:
                alternatives.append(_Expansion("sequence", parts))
            if self._next.text != "|":
                return _Expansion("|", alternatives)
            self._take()

    def _item(self) -> _Expansion:
        if closing := _CLOSING.get(self._next.text):
            self._take()
            item = self._alternatives()
            self._expect(closing, f"'{closing}'")
            if closing == "]":
                item.parts.append(_NOTHING)
        elif self._next.kind in ("quoted", "rule"):
            item = _Expansion("token", [], self._take())
        else:
            item = _Expansion("token", [], self._expect("word", "a word, a rule or a bracket"))
        while self._next.text in ("*", "+"):
            item = _Expansion(self._take().text, [item])
        return item


class _Compiler:
    """Unfolds parsed rules into an automaton."""

    def __init__(self, parsed: _Parser, name: str) -> None:
        self._parsed = parsed
        self._name = name
        self._builder = AcceptorBuilder(name)
        self._open_rules: dict[str, tuple[int, int]] = {}  # with the first and last state of each

    def compile(self) -> Acceptor:
        if not self._parsed.public:
            raise InputError(f"{self._name}:1: no rule is public. Write 'public' before those that can be said.")
        for rule in self._parsed.public:
            self._add_rule(rule, START, END)
        return self._builder.finish()

    def _add(self, expansion: _Expansion, source: int, target: int) -> None:
        builder = self._builder
        operator, parts, token = expansion
        if token and token.kind == "rule":
            self._add_rule(token, source, target)
        elif token:
            builder.add(source, re.sub(r'\\(.)|"', r"\1", token.text).split(), target)
        elif operator == "|":
            for part in parts:
                self._add(part, source, target)
        elif operator == "sequence":
            states = [source, *(builder.new_state() for _ in parts[1:]), target]
            for part, first, last in zip(parts, states, states[1:], strict=False):
                self._add(part, first, last)
            if not parts:
                builder.add(source, [], target)
        else:
            first, last = builder.new_state(), builder.new_state()
            self._add(parts[0], first, last)
            for before, after in ((source, first), (last, first), (first if operator == "*" else last, target)):
                builder.add(before, [], after)

    def _add_rule(self, token: _Token, source: int, target: int) -> None:
        place, rules = f"{self._name}:{token.line}", self._parsed.rules
        rule = token.text if token.text in rules else "<" + token.text[1:].rpartition(".")[2]  # without its grammar
        if rule not in rules:
            raise InputError(f"{place}: there is no rule {token.text}. {nearest(token.text, rules)}")
        if rule in self._open_rules:
            first, last = self._open_rules[rule]
            if last != target:
                raise InputError(f"{place}: {rule} may come inside itself only at its very end. Use * or + instead.")
            self._builder.add(source, [], first)
            return
        first = self._builder.new_state()
        self._builder.add(source, [], first)
        self._open_rules[rule] = (first, target)
        self._add(rules[rule], first, target)
        del self._open_rules[rule]
