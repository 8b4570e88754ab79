"""Naming a file by its first bytes, so that the error about a file in the wrong place can say what it is."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from asrpipe.errors import InputError

_HEAD_BYTES = 1024  # how much of a file is needed to name it


class FileKind(NamedTuple):
    """A kind of file, with a pattern for its first bytes, and advice for a user who gave it in the wrong place."""

    name: str
    start: bytes
    advice: str = "Check the path."

    def matches(self, head: bytes) -> bool:
        return bool(re.match(self.start, head[:_HEAD_BYTES], re.DOTALL))


# An archive begins with a key, which is left behind when an scp file points into it. \xff and \xfe begin UTF-16 text.
_KEY = rb"(?:[^\s\0\xfe\xff]+ )?"
_OPENFST = rb"\xd6\xfd\xb2\x7e"
_GIVE_ARPA = "Give the ARPA file that it was built from."
_GIVE_UNQUANTISED = "compile-lm cannot turn it back, so give the ARPA file that quantize-lm read."
_UNPACK = "Unpack it, and give the file that is inside."

GZIP = FileKind("gzip data", rb"\x1f\x8b", "Decompress it.")
BZIP2 = FileKind("bzip2 data", rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", "Decompress it.")
XZ = FileKind("xz data", rb"\xfd7zXZ\0", "Decompress it.")
FST = FileKind("a binary OpenFst graph", _OPENFST)
MATRICES = FileKind("a Kaldi table of matrices", _KEY + rb"\0B(?:FM|DM|CM[23]?) ")
ALIGNMENTS = FileKind("a Kaldi table of alignments or other integers", _KEY + rb"\0B\x04")
CHECKPOINT = FileKind("a PyTorch checkpoint", rb"PK\x03\x04.{26}[^\0]*/data\.pkl")
ARPA = FileKind("an ARPA language model", rb"(?:.*\n|\xef\xbb\xbf)?\\data\\\s+ngram ")

# The first kind that matches names a file, so the particular ones come before the general ones.
BINARY_KINDS = (
    FileKind("a KenLM binary", rb"mmap lm http", _GIVE_ARPA),
    FileKind("an SRILM binary", rb"SRILM_BINARY_NGRAM_", "Convert it with: ngram -order N -lm FILE -write-lm lm.arpa"),
    FileKind("an IRSTLM binary", rb"blmtI? +\d+ +\d", "Convert it with: compile-lm --text=yes FILE lm.arpa"),
    FileKind("a quantised IRSTLM binary", rb"QblmtI? +\d+ +\d", _GIVE_UNQUANTISED),
    FileKind(
        "a Sphinx binary LM",
        rb"Trie Language Model[\x01-\x08]|(?:.\0\0\0|\0\0\0.)Darpa ",
        "Convert it with: sphinx_lm_convert -i FILE -o lm.arpa -ofmt arpa",
    ),
    FileKind("a Kaldi const ARPA model (G.carpa)", rb"\0B<ConstArpaLm>", _GIVE_ARPA),
    FileKind("a Kaldi table of lattices", _KEY + _OPENFST + rb".{14}(?:compact)?lattice"),
    FileKind("a Kaldi vector", rb"\0B[FD]V ", "Check the path, which may lead to i-vectors."),
    FileKind("a Kaldi table of vectors, such as i-vectors", _KEY + rb"\0B[FD]V "),
    FileKind("a Kaldi neural network with no transition model", rb"\0B<Nnet3?>"),
    FileKind("a Kaldi i-vector extractor", rb"\0B<IvectorExtractor>"),
    FST,
    FileKind("a Kaldi model", rb"\0B<TransitionModel>"),
    FileKind("a Kaldi tree", rb"\0BContextDependency"),
    MATRICES,
    ALIGNMENTS,
    FileKind("a binary Kaldi object", _KEY + rb"\0B<\w+>"),
    FileKind("a Kaldi table of FSTs", _KEY + _OPENFST),
    CHECKPOINT,
    FileKind("a safetensors file of weights", rb'.{4}\0{4}\{"'),
    FileKind("a NumPy array", rb"\x93NUMPY"),
    FileKind("a Python pickle or an old PyTorch file", rb"\x80[\x02-\x05]"),
    FileKind("audio", _KEY + rb"(?:RIFF|RF64).{4}WAVE|fLaC[\0\x80]|OggS\0|NIST_1A\n|FORM.{4}AIF[FC]|#!AMR(?:-WB)?\n"),
    FileKind("audio", rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf1-\xf3\xf9-\xfb]"),  # MP3 and AAC
    FileKind("audio or video", rb"\0\0..ftyp|\x1aE\xdf\xa3|0&\xb2u"),  # MP4, Matroska and Windows Media
    FileKind("a binary Praat file", rb"ooBinaryFile", "In Praat, choose 'Save as text file'."),
    FileKind("a Parquet table", rb"PAR1\x15", "Export its sound files, and save the other columns as CSV."),
    FileKind("a PDF document", rb"%PDF-\d"),
    FileKind(
        "a spreadsheet or another office document",
        rb"PK\x03\x04.{26}(?:\[Content_Types\]|_rels/|docProps/|xl/|mimetype)|\xd0\xcf\x11\xe0",
        "Save it as CSV or as plain text.",
    ),
    FileKind("a zip archive", rb"PK\x03\x04", _UNPACK),
    FileKind("a 7-Zip or RAR archive", rb"7z\xbc\xaf|Rar!\x1a", _UNPACK),
    FileKind("a tar archive", rb".{257}ustar(?:  )?\0", _UNPACK),
    FileKind("zstd data", rb"\x28\xb5\x2f\xfd", "Decompress it with unzstd."),
    FileKind("LZ4 data", rb"\x04\x22\x4d\x18", "Decompress it with unlz4."),
    FileKind("LZMA data", rb"\x5d\0\0", "Decompress it with unlzma."),
    FileKind("the output of Unix compress", rb"\x1f\x9d", "Decompress it with gunzip."),
    GZIP,
    BZIP2,
    XZ,
)
TEXT_FORMATS = (  # text, but never a corpus or a table
    FileKind("a quantised IRSTLM model (qARPA)", rb"qARPA\s", _GIVE_UNQUANTISED),
    ARPA,
    FileKind("a Kaldi model", rb"<TransitionModel>"),
    FileKind("a Kaldi tree", rb"ContextDependency \d"),
    FileKind("a Kaldi table of lattices", _KEY + rb"\n(?:\d+\t){3,4}[^\s,]+,"),
    FileKind("a Git LFS pointer", rb"version https://git-lfs", "Fetch the file itself with: git lfs pull"),
    FileKind("a web page", rb"(?i)\s*<(?:!doctype html|html)", "Download the file itself."),
)
_TABLE_KINDS = (
    FileKind("an OpenFst graph as text", rb"(?:\d+\t\d+\t\S+\t\S+(?:\t\S+)?\n){2}", "Check the path, or compile it."),
    FileKind("an scp file", rb"\S+ \S+\.ark:\d+\s", "Write scp: in place of ark:, or check the path."),
)
_ALL_KINDS = BINARY_KINDS + TEXT_FORMATS + _TABLE_KINDS


def kind_of(head: bytes, among: Iterable[FileKind] = _ALL_KINDS) -> FileKind | None:
    """The kind of a file that begins with these bytes, or None if it is unknown."""
    return next((kind for kind in among if kind.matches(head)), None)


def wrong_kind_message(head: bytes, expected: str) -> str | None:
    """Two sentences on what a file is and what to do. None if its kind is unknown, or has the expected name."""
    kind = kind_of(head)
    if kind is None or kind.name == expected:
        return None
    return f"this is {kind.name}, not {expected}. {kind.advice}"


def refuse_other_kinds(head: bytes, expected: str, place: object) -> None:
    """Raise InputError if a file is known to be of another kind than the one named `expected`."""
    if message := wrong_kind_message(head, expected):
        raise InputError(f"{place}: {message}")
