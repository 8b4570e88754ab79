"""What a head's output columns stand for: CTC's units, or classes of HMM frames."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np

from asrpipe.config.align import AlignConfig, PriorsConfig
from asrpipe.config.model import LabelKind
from asrpipe.errors import InputError
from asrpipe.files import read_json, write_json
from asrpipe.kaldi.tables import write_symbols
from asrpipe.kaldi.tokens import read_tokens
from asrpipe.lang.hmms import Hmms, without_position
from asrpipe.lang.units import BLANK, Units

_STRESS = re.compile(r"(?<=[^\d_])\d+(?=(_[BEIS])?$)")


@dataclass(frozen=True)
class FrameClasses:
    hmms: Hmms
    phone_names: dict[int, str] | None = None
    """The class of each phone. Without it, the classes are the pdfs."""

    @cached_property
    def symbols(self) -> list[str]:
        names = self.phone_names
        return sorted(set(names.values())) if names else list(map(str, range(self.hmms.model.num_pdfs)))

    @cached_property
    def columns(self) -> np.ndarray:
        """The class of each transition-id."""
        if not self.phone_names:
            return self.hmms.model.pdfs
        column = {phone: self.symbols.index(name) for phone, name in self.phone_names.items()}
        return np.array([column.get(phone, 0) for phone in self.hmms.model.phones.tolist()])

    def log_priors(self, config: PriorsConfig) -> np.ndarray:
        """Scaled. A class without frames gets the count of the rarest one that has some."""
        counts = np.bincount(self.columns, self.hmms.counts, len(self.symbols))
        if config.counts and not self.phone_names:
            counts = _read_counts(config.counts, len(counts))
        seen = counts > counts.sum() * 1e-7 if counts.max() < 1 else counts >= 1  # analyze-counts adds 0.5 to each
        counts = np.where(seen, counts, counts[seen].min())
        return (config.scale * np.log(counts / counts.sum())).astype(np.float32)

    def save(self, folder: Path) -> None:
        self.hmms.save(folder)
        write_symbols(folder / "units.txt", self.symbols)
        write_json(folder / "frame_classes.json", {"phones": list((self.phone_names or {}).items())})


Classes: TypeAlias = Units | FrameClasses


def load_classes(folder: Path) -> Classes:
    if not (folder / "frame_classes.json").exists():
        return Units.load(folder)
    return FrameClasses(Hmms.load(folder), dict(read_json(folder / "frame_classes.json")["phones"]) or None)


def aligned_classes(kind: LabelKind, hmms: Hmms, config: AlignConfig) -> Classes:
    if kind == "pdfs":
        return FrameClasses(hmms)
    names = folded_phones(hmms, config)
    if kind == "phones":
        return FrameClasses(hmms, names)
    words = hmms.spelling.lexicon
    lexicon = {
        word: {tuple(map(names.__getitem__, v)): p for v, p in hmms.pronunciations(word).items()} for word in words
    }
    symbols = sorted({name for phone, name in names.items() if phone != hmms.silence})
    return Units("phone", [BLANK, *symbols], {word: variants for word, variants in lexicon.items() if variants})


def folded_phones(hmms: Hmms, config: AlignConfig) -> dict[int, str]:
    def fold(name: str) -> str:
        name = without_position(name) if config.fold_positions else name
        return _STRESS.sub("", name) if config.fold_stress else name

    return {phone: fold(hmms.phones[phone]) for phone in sorted(hmms.model.topology)}


def _read_counts(path: Path, pdfs: int) -> np.ndarray:
    with read_tokens(path, "vector", "Give what analyze-counts writes, such as [ 10 3 7 ].") as tokens:
        counts = np.array(tokens.vector())
    if len(counts) != pdfs:
        raise InputError(
            f"{path}: there are {len(counts)} counts, but the model has {pdfs} pdfs. Count pdf-ids, not "
            f"transition-ids: ali-to-pdf, then analyze-counts --counts-dim={pdfs}."
        )
    if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.any()):
        raise InputError(f"{path}: counts must be finite, not negative, and not all 0. Count again.")
    return counts
