"""Kaldi's `tree`: which pdf an HMM state has in each context of phones."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

from asrpipe.kaldi.tokens import Tokens, read_tokens

PDF_CLASS = -1  # the key that asks for the HMM state; the others are places in the window of phones


class Question(NamedTuple):
    key: int
    values: frozenset[int]
    yes: "Node"
    no: "Node"


class Table(NamedTuple):
    key: int
    children: list["Node"]


Node: TypeAlias = Question | Table | int | None


class Tree(NamedTuple):
    width: int
    centre: int
    root: Node

    def pdf(self, window: tuple[int, ...], pdf_class: int) -> int | None:
        """Phone 0 stands for the edge of the utterance. None if the tree has no answer."""
        node, answers = self.root, (*window, pdf_class)
        while isinstance(node, tuple):
            answer = answers[node.key]
            if isinstance(node, Question):
                node = node.yes if answer in node.values else node.no
            else:
                node = node.children[answer] if answer < len(node.children) else None
        return node

    def as_text(self) -> str:
        root = " ".join(_words(self.root))
        return f"ContextDependency {self.width} {self.centre} ToPdf {root}\nEndContextDependency\n"


def leaves(node: Node) -> set[int]:
    if isinstance(node, tuple):
        return set().union(*map(leaves, (node.yes, node.no) if isinstance(node, Question) else node.children))
    return set() if node is None else {node}


def _words(node: Node) -> Iterator[str]:
    if isinstance(node, Question):
        yield f"SE {node.key} [ {' '.join(map(str, sorted(node.values)))} ]\n{{"
        yield from (*_words(node.yes), *_words(node.no), "}")
    elif isinstance(node, Table):
        yield f"TE {node.key} {len(node.children)} ("
        yield from (*(word for child in node.children for word in _words(child)), ")")
    else:
        yield "NULL" if node is None else f"CE {node}"


def read_tree(path: Path) -> Tree:
    with read_tokens(path, "tree", "Copy it again, or take it out of the folder.") as tokens:
        return parse_tree(tokens)


def parse_tree(tokens: Tokens) -> Tree:
    def node() -> Node:
        kind = tokens.token()
        if kind in ("NULL", "CE"):
            return tokens.integer() if kind == "CE" else None
        if kind not in ("SE", "TE") or not PDF_CLASS <= (key := tokens.integer()) < width:
            raise ValueError(f"expected a node near byte {tokens.position}")
        if kind == "TE":
            return Table(key, children(tokens.integer(), "(", ")"))
        return Question(key, frozenset(tokens.integers()), *children(2, "{", "}"))

    def children(count: int, opening: str, closing: str) -> list[Node]:
        tokens.expect(opening)
        nodes = [node() for _ in range(count)]
        tokens.expect(closing)
        return nodes

    tokens.expect("ContextDependency")
    width, centre = tokens.integer(), tokens.integer()
    if not 0 <= centre < width:
        raise ValueError("its central phone is outside its window")
    tokens.expect("ToPdf")
    tree = Tree(width, centre, node())
    tokens.expect("EndContextDependency")
    return tree
