"""OpenFst's binary files with standard arcs, as two flat arrays. A const FST is memory-mapped."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import atomic_file, open_input
from asrpipe.files.kinds import FST, refuse_other_kinds

# The layouts of OpenFst's ConstFst. A state's "final" is its final cost, and its "arcs" is the number of its arcs.
STATE = np.dtype(
    [("final", "<f4"), ("first_arc", "<u4"), ("arcs", "<u4"), ("input_epsilons", "<u4"), ("output_epsilons", "<u4")]
)
ARC = np.dtype([("input", "<i4"), ("output", "<i4"), ("weight", "<f4"), ("target", "<i4")])

# A file begins with the magic number, the names of its FST type and its arc type, and then these fields.
MAGIC = struct.pack("<i", 2125659606)
HEADER_FIELDS = "<iiQqqq"  # version, flags, properties, start state, number of states, number of arcs
_VERSION = 2
_ALWAYS_ALIGNED_VERSION = 1
_ALIGNMENT_BYTES = 16

# The header's flags.
_NO_FLAGS = 0
_HAS_INPUT_SYMBOLS = 1
_HAS_OUTPUT_SYMBOLS = 2
_IS_ALIGNED = 4

_EXPANDED = 1  # the one property that our files claim; OpenFst works the others out
_VECTOR_STATE = struct.Struct("<fQ")  # a state of a vector FST: its final cost, and the number of its arcs
_WORD = np.dtype("<i4")
_MAX_STRING_BYTES = 100  # a damaged string may be huge, and is quoted in an error message
_MIN_COST = -1e30  # anything lower counts as -inf


class Fst(NamedTuple):
    """A weighted finite-state transducer in OpenFst's const layout. Weights are costs, and label 0 is epsilon."""

    start: int
    states: np.ndarray  # [states] of STATE
    arcs: np.ndarray  # [arcs] of ARC, grouped by source state


def make_arcs(inputs: object, outputs: object, weights: object, targets: object) -> np.ndarray:
    """Build a flat array of ARC from four arrays or scalars, which are broadcast against each other."""
    columns = np.broadcast_arrays(np.asarray(inputs), np.asarray(outputs), np.asarray(weights), np.asarray(targets))
    arcs = np.empty(columns[0].size, ARC)
    for name, column in zip(("input", "output", "weight", "target"), columns, strict=True):
        arcs[name] = column.ravel()
    return arcs


def make_fst(start: int, finals: np.ndarray, sources: np.ndarray, arcs: np.ndarray) -> Fst:
    """Build an FST from arcs in any order.

    `finals` has the final cost of each state, infinite where it is not final. `sources` has the state each arc leaves.
    """
    num_states = len(finals)
    states = np.zeros(num_states, STATE)
    states["final"] = finals
    states["arcs"] = np.bincount(sources, minlength=num_states)
    states["first_arc"] = np.cumsum(states["arcs"]) - states["arcs"]
    states["input_epsilons"] = np.bincount(sources[arcs["input"] == 0], minlength=num_states)
    states["output_epsilons"] = np.bincount(sources[arcs["output"] == 0], minlength=num_states)
    return Fst(start, states, arcs[np.argsort(sources, kind="stable")])


def file_header(fst_type: bytes, arc_type: bytes, start: int, states: int, arcs: int) -> bytes:
    """The bytes that begin an OpenFst file with this many states and arcs, and no symbol tables."""
    fields = struct.pack(HEADER_FIELDS, _VERSION, _NO_FLAGS, _EXPANDED, start, states, arcs)
    return MAGIC + _pack_string(fst_type) + _pack_string(arc_type) + fields


def _pack_string(text: bytes) -> bytes:
    return struct.pack("<i", len(text)) + text


def write_fst(path: Path, fst: Fst) -> None:
    """Write the FST in the const format."""
    with atomic_file(path) as file:
        file.write(file_header(b"const", b"standard", fst.start, len(fst.states), len(fst.arcs)))
        file.write(fst.states.data)
        file.write(fst.arcs.data)


def read_fst(path: Path) -> Fst:
    """Read a const or vector FST, and check that following its arcs never leaves the arrays."""
    with open_input(path) as file:
        refuse_other_kinds(file.peek(), FST.name, path)
        if file.read(len(MAGIC)) != MAGIC:
            raise InputError(f"{path}: this is not a binary OpenFst file. If it is text, compile it with fstcompile.")
        cursor = _Cursor(np.asarray(np.memmap(file, np.uint8, "r")), path)
    cursor.take(len(MAGIC))
    fst_type = cursor.string()
    arc_type = cursor.string()
    if fst_type not in ("const", "vector") or arc_type != "standard":
        raise InputError(
            f"{path}: this is a {fst_type!r} FST with {arc_type!r} arcs. "
            "Give a const or vector FST with standard arcs (see fstconvert)."
        )
    version, flags, _properties, start, num_states, num_arcs = cursor.unpack(HEADER_FIELDS)
    if flags & _HAS_INPUT_SYMBOLS:
        _skip_symbol_table(cursor)
    if flags & _HAS_OUTPUT_SYMBOLS:
        _skip_symbol_table(cursor)
    if fst_type == "vector":
        fst = _read_vector_fst(cursor, start, num_states)
    else:
        is_aligned = flags & _IS_ALIGNED or version == _ALWAYS_ALIGNED_VERSION
        alignment = _ALIGNMENT_BYTES if is_aligned else 1
        states = cursor.array(STATE, num_states, alignment)
        arcs = cursor.array(ARC, num_arcs, alignment)
        fst = Fst(start, states, arcs)
    _check_fst(fst, path)
    return fst


class _Cursor:
    """A read position in the bytes of an FST file. Each read moves it on, and raises InputError past the end."""

    def __init__(self, data: np.ndarray, path: Path) -> None:
        self.data = data
        self.path = path
        self.position = 0

    def truncation_error(self) -> InputError:
        return InputError(f"{self.path}: the FST is truncated, at byte {len(self.data)}. Copy or build it again.")

    def take(self, size: int) -> np.ndarray:
        """A view of the next `size` bytes."""
        if not 0 <= size <= len(self.data) - self.position:
            raise self.truncation_error()
        start = self.position
        self.position += size
        return self.data[start : self.position]

    def unpack(self, layout: str) -> tuple:
        return struct.unpack(layout, self.take(struct.calcsize(layout)).data)

    def string(self) -> str:
        (length,) = self.unpack("<i")
        text = self.take(length)[:_MAX_STRING_BYTES]
        return text.tobytes().decode(errors="replace")

    def array(self, dtype: np.dtype, count: int, alignment: int = 1) -> np.ndarray:
        """A view of `count` items, which begin at the next multiple of `alignment` bytes."""
        padding = -self.position % alignment
        self.take(padding)
        return self.take(count * dtype.itemsize).view(dtype)


def _skip_symbol_table(cursor: _Cursor) -> None:
    cursor.unpack("<i")  # its magic number
    cursor.string()  # its name
    _next_free_id, num_symbols = cursor.unpack("<qq")
    for _ in range(num_symbols):
        cursor.string()  # the symbol
        cursor.unpack("<q")  # its id


def _read_vector_fst(cursor: _Cursor, start: int, num_states: int) -> Fst:
    """Read the body of a vector FST, in which each state is followed by its arcs.

    A streamed file has -1 for `num_states`, and is read to its end.
    """
    body = cursor.data[cursor.position :].data
    finals: list[float] = []
    arc_counts = []
    state_offsets = []
    offset = 0
    while len(finals) != num_states and offset + _VECTOR_STATE.size <= len(body):
        final, arc_count = _VECTOR_STATE.unpack_from(body, offset)
        finals.append(final)
        arc_counts.append(arc_count)
        state_offsets.append(offset)
        offset += _VECTOR_STATE.size + arc_count * ARC.itemsize
    if len(finals) < num_states:
        raise cursor.truncation_error()

    # Deleting the states' 4-byte words from the body leaves all the arcs, end to end.
    words = cursor.array(_WORD, offset // _WORD.itemsize)
    first_words = np.array(state_offsets, np.int64) // _WORD.itemsize
    state_words = np.add.outer(first_words, np.arange(_VECTOR_STATE.size // _WORD.itemsize))
    arcs = np.delete(words, state_words).view(ARC)
    sources = np.repeat(np.arange(len(finals)), np.array(arc_counts, np.int64))
    return make_fst(start, np.array(finals), sources, arcs)


def _check_fst(fst: Fst, path: Path) -> None:
    """Raise InputError if the FST is empty, or if a search could not safely follow its arcs."""

    def require(condition: object, problem: str) -> None:
        if not condition:
            raise InputError(f"{path}: the FST is damaged: {problem}. Copy or build it again.")

    states, arcs = fst.states, fst.arcs
    if not len(states) or not len(arcs) or not np.isfinite(states["final"]).any():
        raise InputError(f"{path}: the graph is empty, so nothing can be decoded with it. Build it again.")
    require(0 <= fst.start < len(states), "it has no start state")
    arc_ends = np.cumsum(states["arcs"], dtype=np.int64)
    arcs_are_consecutive = np.array_equal(states["first_arc"], arc_ends - states["arcs"])
    require(arcs_are_consecutive and arc_ends[-1] == len(arcs), "arcs are misplaced")
    highest_target = arcs["target"].view("<u4").max()  # as unsigned, a negative target is too high as well
    require(highest_target < len(states), "an arc leads to no state")
    require(min(arcs["input"].min(), arcs["output"].min()) >= 0, "a label is negative")
    require(arcs["weight"].min() > _MIN_COST and states["final"].min() > _MIN_COST, "a weight is NaN or -inf")
