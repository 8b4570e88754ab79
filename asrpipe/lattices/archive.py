"""Kaldi's archives of lattices. CompactLattices are written; those and state-level ones are read, binary or text."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from asrpipe.errors import InputError
from asrpipe.jit import ensure_capacity, kernel
from asrpipe.kaldi.fst import HEADER_FIELDS, MAGIC, file_header
from asrpipe.kaldi.streams import MAX_KEY_BYTES, decode_key, open_stream
from asrpipe.lattices.lattice import ARC, Lattice
from asrpipe.lattices.sorting import FINAL, sorted_lattice

_COMPACT, _STATE_LEVEL = b"compactlattice44", b"lattice4"
_KEY = re.compile(rb"\s*(\S{1,%d})[ \t]?" % MAX_KEY_BYTES)
_BLANK_LINE = re.compile(rb"\n[ \t\r]*\n")
_LEAST_READ = 1 << 20
_INFINITY = np.float32(np.inf).view(np.int32)


def lattice_entry(key: str, lattice: Lattice) -> bytes:
    """The key, and then an OpenFst vector FST whose weights are two costs and a string of labels."""
    arcs = lattice.arcs
    costs = np.column_stack([arcs["graph"], arcs["acoustic"]]).view(np.int32)
    fields = _compact_fields(arcs, costs, lattice.labels, lattice.first_arcs())
    end = lattice.num_nodes - 1
    header = file_header(b"vector", _COMPACT, 0, end, int(np.count_nonzero(arcs["target"] != end)))
    return b"".join([key.encode(), b" ", header, fields.data])


@kernel
def _compact_fields(arcs: np.ndarray, costs: np.ndarray, labels: np.ndarray, first_arcs: np.ndarray) -> np.ndarray:
    """For each state: its final weight, its number of arcs in two fields, and each arc's words, weight and target."""
    end = len(first_arcs) - 2
    fields = [np.int32(0)][:0]

    def add_weight(index: int) -> None:
        fields.extend((costs[index, 0], costs[index, 1], arcs[index].frames))
        fields.extend(labels[arcs[index].first_label : arcs[index].first_label + arcs[index].frames])

    for node in range(end):
        inner = [index for index in range(first_arcs[node], first_arcs[node + 1]) if arcs[index].target != end]
        finals = [index for index in range(first_arcs[node], first_arcs[node + 1]) if arcs[index].target == end]
        if finals:
            add_weight(finals[0])
        else:
            fields.extend((_INFINITY, _INFINITY, np.int32(0)))
        fields.extend((np.int32(len(inner)), np.int32(0)))
        for index in inner:
            fields.extend((arcs[index].word, arcs[index].word))
            add_weight(index)
            fields.append(arcs[index].target)
    return np.array(fields)


def read_lattices(name: str | Path) -> Iterator[tuple[str, Lattice]]:
    """Yield the entries of a file, which may be compressed, or of `COMMAND |`."""
    with open_stream(name) as stream:
        data, position = b"", 0
        while True:
            try:
                key, lattice, position = _parse_entry(data, position, str(name))
            except EOFError:
                if more := stream.read(max(_LEAST_READ, len(data) - position)):
                    data, position = data[position:] + more, 0
                    continue
                if rest := data[position:].split(maxsplit=1):
                    raise InputError(
                        f"{name}: this is no archive of lattices, or it is cut short in '{rest[0][:50]!r}'. Give a "
                        "whole one, such as lat.1.gz."
                    ) from None
                return
            yield key, lattice


def _parse_entry(data: bytes, position: int, name: str) -> tuple[str, Lattice, int]:
    """Return the key, the lattice and the position after them. Raises EOFError if the data ends too soon."""
    match = _KEY.match(data, position)
    if not match or match.end() + 2 > len(data):
        raise EOFError
    key = decode_key(match[1], name)
    try:
        parse = _parse_text if data[match.end()] in b"\r\n" else _parse_binary
        arcs, labels, start, position = parse(data, match.end())
        return key, sorted_lattice(arcs, labels, start), position
    except (ValueError, OverflowError) as error:
        raise InputError(f"{name}: the entry {key} is no lattice: {error}. Give an archive such as lat.1.gz.") from None


def _parse_binary(data: bytes, position: int) -> tuple[np.ndarray, np.ndarray, int, int]:
    def take(layout: str) -> tuple:
        nonlocal position
        if position + struct.calcsize(layout) > len(data):
            raise EOFError
        position += struct.calcsize(layout)
        return struct.unpack_from(layout, data, position - struct.calcsize(layout))

    if take("<4si6s") != (MAGIC, 6, b"vector"):
        raise ValueError("it is not a vector FST")
    [length] = take("<i")
    [arc_type] = take(f"{min(abs(length), 50)}s")
    if arc_type not in (_COMPACT, _STATE_LEVEL):
        raise ValueError(f"its arcs are of the type {arc_type!r}")
    _, _, _, start, num_states, _ = take(HEADER_FIELDS)
    fields = np.frombuffer(data, np.int32, (len(data) - position) // 4, position)
    arcs, labels, used = _parse_states(fields, fields.view(np.float32), num_states, arc_type == _COMPACT)
    if used < 0:
        raise EOFError
    return arcs, labels, start, position + 4 * used


@kernel
def _parse_states(
    fields: np.ndarray, floats: np.ndarray, num_states: int, is_compact: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the arcs, with final weights as arcs to FINAL; their labels; and the fields read, or -1 at their end."""
    arcs, labels = np.empty(0, ARC), np.empty(0, np.int32)
    num_arcs = num_labels = position = 0
    for state in range(num_states):
        arcs_left = -1  # the final weight comes first
        while arcs_left:
            weight = position if arcs_left < 0 else position + 2
            first_label = weight + 2 + is_compact
            frames = fields[weight + 2] if is_compact and weight + 2 < len(fields) else 0
            after = first_label + frames
            if frames < 0 or after + (2 if arcs_left < 0 else 1) > len(fields):
                return arcs, labels, -1
            if not is_compact and arcs_left > 0 and fields[position]:
                first_label, frames = position, 1
            arcs, labels = ensure_capacity(arcs, num_arcs + 1), ensure_capacity(labels, num_labels + frames)
            arc = arcs[num_arcs]
            arc.source, arc.graph, arc.acoustic = state, floats[weight], floats[weight + 1]
            arc.first_label, arc.frames = num_labels, frames
            for offset in range(frames):
                labels[num_labels + offset] = fields[first_label + offset]
            num_labels += frames
            num_arcs += arc.graph != np.inf
            if arcs_left < 0:
                arc.word, arc.target = 0, FINAL
                arcs_left, position = max(fields[after], 0), after + 2
            else:
                arc.word, arc.target = fields[position + 1], fields[after]
                arcs_left, position = arcs_left - 1, after + 1
    return arcs[:num_arcs], labels[:num_labels], position


def _parse_text(data: bytes, position: int) -> tuple[np.ndarray, np.ndarray, int, int]:
    """A line is `source target word weight`, or has an input label before the word. A final state's has no target."""
    end = _BLANK_LINE.search(data, position)
    if not end:
        raise EOFError
    rows = []
    labels: list[int] = []
    for line in data[position : end.start()].decode().strip().splitlines():
        fields = line.split()
        graph, acoustic, string, *_ = [*(fields.pop() if "," in fields[-1] else "0,0").split(","), ""]
        source, *others = map(int, fields)
        target, *inputs, word = others or [FINAL, 0]
        own_labels = [label for label in inputs if label] + [int(label) for label in string.split("_") if label]
        rows.append((source, target, word, float(graph), float(acoustic), len(labels), len(own_labels)))
        labels += own_labels
    return np.array(rows, ARC), np.array(labels, np.int32), rows[0][0] if rows else -1, end.end()
