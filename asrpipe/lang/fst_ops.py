"""The OpenFst operations that the decoding graphs share, by way of kaldifst."""

from pathlib import Path

import kaldifst

from asrpipe.kaldi.fst import Fst, read_fst, write_fst


def to_kaldifst(fst: Fst, sort_by: str, scratch: Path) -> kaldifst.StdVectorFst:
    """Return the FST ready for composition: trimmed, and with its arcs sorted by "ilabel" or "olabel".

    It goes through the file `scratch`, which is far faster than handing it over arc by arc.
    """
    write_fst(scratch, fst)
    result = kaldifst.StdVectorFst(kaldifst.StdConstFst.read(str(scratch)))
    kaldifst.connect(result)
    kaldifst.arcsort(result, sort_by)
    return result


def from_kaldifst(fst: kaldifst.StdVectorFst, scratch: Path) -> Fst:
    """Return the FST as arrays, which are mapped from the file `scratch`."""
    if not kaldifst.StdConstFst(fst).write(str(scratch)):
        raise OSError(f"{scratch}: writing failed. Is the disk full?")
    return read_fst(scratch)


def determinise_and_minimise(fst: kaldifst.StdVectorFst) -> None:
    """Change the FST in place, as `fstdeterminizestar --use-log | fstminimizeencoded | fstarcsort` would."""
    kaldifst.determinize_star(fst, use_log=True)
    kaldifst.minimize_encoded(fst)
    kaldifst.arcsort(fst, "ilabel")
