"""OpenFst's binary files with standard arcs, as two flat arrays. A const file is memory-mapped."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import atomic_file, open_input

# The layouts of OpenFst's ConstFst.
STATE = np.dtype(
    [("final", "<f4"), ("first_arc", "<u4"), ("arcs", "<u4"), ("input_epsilons", "<u4"), ("output_epsilons", "<u4")]
)
ARC = np.dtype([("input", "<i4"), ("output", "<i4"), ("weight", "<f4"), ("target", "<i4")])

_MAGIC = 2125659606
_HAS_INPUT_SYMBOLS, _HAS_OUTPUT_SYMBOLS, _IS_ALIGNED = 1, 2, 4
_EXPANDED = 1  # the one property that we claim; OpenFst works the others out
_ALIGNMENT = 16


class Fst(NamedTuple):
    start: int
    states: np.ndarray  # STATE
    arcs: np.ndarray  # ARC, grouped by source state


def make_arcs(inputs: object, outputs: object, weights: object, targets: object) -> np.ndarray:
    columns = np.broadcast_arrays(*map(np.asarray, (inputs, outputs, weights, targets)))
    arcs = np.empty(columns[0].size, ARC)
    for name, column in zip(("input", "output", "weight", "target"), columns, strict=True):
        arcs[name] = column.ravel()
    return arcs


def make_fst(start: int, finals: np.ndarray, sources: np.ndarray, arcs: np.ndarray) -> Fst:
    """`finals` has a cost for each state, infinite where it is not final. `sources` has a state for each arc."""
    states = np.zeros(len(finals), STATE)
    states["final"] = finals
    states["arcs"] = np.bincount(sources, minlength=len(finals))
    states["first_arc"] = np.cumsum(states["arcs"]) - states["arcs"]
    for side in ("input", "output"):
        states[f"{side}_epsilons"] = np.bincount(sources[arcs[side] == 0], minlength=len(finals))
    return Fst(start, states, arcs[np.argsort(sources, kind="stable")])


def file_header(fst_type: bytes, arc_type: bytes, start: int, states: int, arcs: int) -> bytes:
    names = b"".join(struct.pack("<i", len(name)) + name for name in (fst_type, arc_type))
    return struct.pack("<i", _MAGIC) + names + struct.pack("<iiQqqq", 2, 0, _EXPANDED, start, states, arcs)


def write_fst(path: Path, fst: Fst) -> None:
    """As a const FST."""
    with atomic_file(path) as file:
        file.write(file_header(b"const", b"standard", fst.start, len(fst.states), len(fst.arcs)))
        file.write(fst.states.data)
        file.write(fst.arcs.data)


def read_fst(path: Path) -> Fst:
    """A const or vector FST, checked so that following its arcs never leaves the arrays."""
    with open_input(path) as file:
        if file.read(4) != struct.pack("<i", _MAGIC):
            raise InputError(f"{path}: this is not a binary OpenFst file. If it is compressed or text, convert it.")
        cursor = _Cursor(np.asarray(np.memmap(file, np.uint8, "r")), path)
    cursor.unpack("<i")
    fst_type, arc_type = cursor.string(), cursor.string()
    if fst_type not in ("const", "vector") or arc_type != "standard":
        raise InputError(
            f"{path}: this is a {fst_type!r} FST with {arc_type!r} arcs. "
            "Give a const or vector FST with standard arcs (see fstconvert)."
        )
    version, flags, _, start, num_states, num_arcs = cursor.unpack("<iiQqqq")
    for has_symbols in (_HAS_INPUT_SYMBOLS, _HAS_OUTPUT_SYMBOLS):
        if flags & has_symbols:
            _skip_symbols(cursor)
    if fst_type == "vector":
        fst = _read_vector(cursor, start, num_states)
    else:
        alignment = _ALIGNMENT if flags & _IS_ALIGNED or version == 1 else 1
        fst = Fst(start, cursor.array(STATE, num_states, alignment), cursor.array(ARC, num_arcs, alignment))
    _check(fst, path)
    return fst


class _Cursor:
    def __init__(self, data: np.ndarray, path: Path) -> None:
        self.data, self.path, self.position = data, path, 0

    def take(self, size: int) -> np.ndarray:
        if not 0 <= size <= len(self.data) - self.position:
            raise InputError(f"{self.path}: the FST is truncated, at byte {len(self.data)}. Copy or build it again.")
        self.position += size
        return self.data[self.position - size : self.position]

    def unpack(self, layout: str) -> tuple:
        return struct.unpack(layout, self.take(struct.calcsize(layout)).data)

    def string(self) -> str:
        return self.take(*self.unpack("<i"))[:100].tobytes().decode(errors="replace")

    def array(self, dtype: np.dtype, count: int, alignment: int = 1) -> np.ndarray:
        self.take(-self.position % alignment)
        return self.take(count * dtype.itemsize).view(dtype)


def _skip_symbols(cursor: _Cursor) -> None:
    cursor.unpack("<i")
    cursor.string()
    for _ in range(cursor.unpack("<qq")[1]):
        cursor.string()
        cursor.unpack("<q")


def _read_vector(cursor: _Cursor, start: int, num_states: int) -> Fst:
    """Each state is a final weight and an arc count, and then its arcs; a streamed file gives no state count."""
    body, position = cursor.data[cursor.position :].data, 0
    finals: list[float] = []
    counts, starts = [], []
    while len(finals) != num_states and position + 12 <= len(body):
        final, count = struct.unpack_from("<fQ", body, position)
        finals.append(final)
        counts.append(count)
        starts.append(position // 4)
        position += 12 + count * ARC.itemsize
    fields = cursor.array(np.dtype("<i4"), position // 4 if len(finals) >= num_states else -1)
    arcs = np.delete(fields, np.add.outer(np.array(starts, np.int64), np.arange(3))).view(ARC)
    return make_fst(start, np.array(finals), np.repeat(np.arange(len(finals)), np.array(counts, np.int64)), arcs)


def _check(fst: Fst, path: Path) -> None:
    def require(condition: object, problem: str) -> None:
        if not condition:
            raise InputError(f"{path}: the FST is damaged: {problem}. Copy or build it again.")

    states, arcs = fst.states, fst.arcs
    if not len(states) or not len(arcs) or not np.isfinite(states["final"]).any():
        raise InputError(f"{path}: the graph is empty, so nothing can be decoded with it. Build it again.")
    require(0 <= fst.start < len(states), "it has no start state")
    ends = np.cumsum(states["arcs"], dtype=np.int64)
    require(ends[-1] == len(arcs) and np.array_equal(states["first_arc"], ends - states["arcs"]), "arcs are misplaced")
    require(arcs["target"].view("<u4").max() < len(states), "an arc leads to no state")
    require(min(arcs["input"].min(), arcs["output"].min()) >= 0, "a label is negative")
    require(arcs["weight"].min() > -1e30 and states["final"].min() > -1e30, "a weight is NaN or -inf")
