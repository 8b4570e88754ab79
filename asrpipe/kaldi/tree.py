"""Kaldi's phonetic decision tree, the file `tree`: which pdf an HMM state has in each context of phones."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

from asrpipe.kaldi.tokens import TokenReader, open_tokens

# A node's key says what it asks about: the phone at that position in the window, or the HMM state's pdf class.
PDF_CLASS = -1


class QuestionNode(NamedTuple):
    """A node that asks whether the value of `key` is among `values`. It is Kaldi's SplitEventMap, written `SE`."""

    key: int
    values: frozenset[int]
    yes: "Node"
    no: "Node"


class TableNode(NamedTuple):
    """A node with a child for each value of `key`. It is Kaldi's TableEventMap, written `TE`."""

    key: int
    children: list["Node"]


# A leaf is a pdf (Kaldi's ConstantEventMap, written `CE`), or None (written `NULL`) where there is no answer.
Node: TypeAlias = QuestionNode | TableNode | int | None


class Tree(NamedTuple):
    """A decision tree over windows of phones. It is Kaldi's ContextDependency."""

    width: int  # the number of phones in a window: 3 for triphones
    centre: int  # the position in the window of the phone that is modelled
    root: Node

    def pdf(self, window: tuple[int, ...], pdf_class: int) -> int | None:
        """Look up a pdf, or None if the tree has no answer. Phone 0 stands for the edge of the utterance."""
        value_of_key = (*window, pdf_class)  # PDF_CLASS, being -1, indexes the last
        node = self.root
        while isinstance(node, tuple):  # a Question or a TableNode
            value = value_of_key[node.key]
            if isinstance(node, QuestionNode):
                node = node.yes if value in node.values else node.no
            else:
                node = node.children[value] if value < len(node.children) else None
        return node

    def as_text(self) -> str:
        """The tree in Kaldi's text format."""
        nodes = " ".join(_node_text(self.root))
        return f"ContextDependency {self.width} {self.centre} ToPdf {nodes}\nEndContextDependency\n"


def possible_pdfs(node: Node, value_of_key: tuple[int | None, ...]) -> set[int]:
    """The pdfs that a window and a pdf class can lead to, where None stands for any phone."""
    while isinstance(node, tuple):
        value = value_of_key[node.key]
        if value is None:
            children = (node.yes, node.no) if isinstance(node, QuestionNode) else node.children
            return {pdf for child in children for pdf in possible_pdfs(child, value_of_key)}
        if isinstance(node, QuestionNode):
            node = node.yes if value in node.values else node.no
        else:
            node = node.children[value] if value < len(node.children) else None
    return set() if node is None else {node}


def leaves(node: Node) -> set[int]:
    """The pdfs at or below a node."""
    if node is None:
        return set()
    if isinstance(node, QuestionNode):
        return set().union(leaves(node.yes), leaves(node.no))
    if isinstance(node, TableNode):
        return set().union(*map(leaves, node.children))
    return {node}


def _node_text(node: Node) -> Iterator[str]:
    """Yield the text of a node and its descendants, in parts that are to be joined with spaces."""
    if isinstance(node, QuestionNode):
        values = " ".join(map(str, sorted(node.values)))
        yield f"SE {node.key} [ {values} ]\n{{"
        yield from _node_text(node.yes)
        yield from _node_text(node.no)
        yield "}"
    elif isinstance(node, TableNode):
        yield f"TE {node.key} {len(node.children)} ("
        for child in node.children:
            yield from _node_text(child)
        yield ")"
    elif node is None:
        yield "NULL"
    else:
        yield f"CE {node}"


def read_tree(path: Path) -> Tree:
    """Read a tree, binary or text."""
    with open_tokens(path, "tree", "Copy it again, or take it out of the folder.") as tokens:
        return parse_tree(tokens)


def parse_tree(tokens: TokenReader) -> Tree:
    tokens.expect("ContextDependency")
    width = tokens.integer()
    centre = tokens.integer()
    if not 0 <= centre < width:
        raise ValueError("its central phone is outside its window")
    tokens.expect("ToPdf")
    root = _parse_node(tokens, width)
    tokens.expect("EndContextDependency")
    return Tree(width, centre, root)


def _parse_node(tokens: TokenReader, width: int) -> Node:
    kind = tokens.token()
    if kind == "NULL":
        return None
    if kind == "CE":
        return tokens.integer()
    key = tokens.integer() if kind in ("SE", "TE") else None
    if key is None or not PDF_CLASS <= key < width:
        raise ValueError(f"expected a node near byte {tokens.position}")
    if kind == "TE":
        num_children = tokens.integer()
        return TableNode(key, _parse_children(tokens, width, num_children, "(", ")"))
    values = frozenset(tokens.integers())
    yes, no = _parse_children(tokens, width, 2, "{", "}")
    return QuestionNode(key, values, yes, no)


def _parse_children(tokens: TokenReader, width: int, count: int, opening: str, closing: str) -> list[Node]:
    tokens.expect(opening)
    children = [_parse_node(tokens, width) for _ in range(count)]
    tokens.expect(closing)
    return children
