"""What a head's output columns stand for: CTC's units, or classes of HMM frames."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np

from asrpipe.config.align import AlignConfig, PriorsConfig
from asrpipe.config.decoders import ScoreKind
from asrpipe.config.heads import LabelKind
from asrpipe.errors import InputError
from asrpipe.files import digest, read_json, write_json
from asrpipe.kaldi.tables import write_symbols
from asrpipe.kaldi.tokens import open_tokens
from asrpipe.lang.hmms import Hmms, without_position
from asrpipe.lang.units import BLANK, Units

_STRESS = re.compile(r"(?<=[^\d_])\d+(?=(_[BEIS])?$)")


@dataclass(frozen=True)
class FrameClasses:
    """The classes of a frame-level head: the pdfs of some HMMs, or their phones."""

    hmms: Hmms
    phone_names: dict[int, str] | None = None
    """The class of each phone. Without it, the classes are the pdfs."""

    @cached_property
    def symbols(self) -> list[str]:
        if self.phone_names:
            return sorted(set(self.phone_names.values()))
        return [str(pdf) for pdf in range(self.hmms.model.num_pdfs)]

    @cached_property
    def columns(self) -> np.ndarray:
        """The class of each transition-id."""
        if not self.phone_names:
            return self.hmms.model.pdfs
        numbers = {name: number for number, name in enumerate(self.symbols)}
        column = {phone: numbers[name] for phone, name in self.phone_names.items()}
        return np.array([column.get(phone, 0) for phone in self.hmms.model.phones.tolist()])

    def log_priors(self, config: PriorsConfig) -> np.ndarray:
        """The scaled log prior of each class. A class without frames counts as the rarest one that has some."""
        counts = np.bincount(self.columns, self.hmms.counts, len(self.symbols))
        if config.counts and not self.phone_names:
            counts = _read_counts(config.counts, len(counts))
        are_probabilities = counts.max() < 1
        # Kaldi's analyze-counts adds 0.5 to each count, so a class without frames need not have the count 0.
        seen = counts > counts.sum() * 1e-7 if are_probabilities else counts >= 1
        counts = np.where(seen, counts, counts[seen].min())
        return (config.scale * np.log(counts / counts.sum())).astype(np.float32)

    def save(self, folder: Path) -> None:
        self.hmms.save(folder)
        write_symbols(folder / "units.txt", self.symbols)
        write_json(folder / "frame_classes.json", {"phones": list((self.phone_names or {}).items())})


Classes: TypeAlias = Units | FrameClasses


def score_kind(classes: Classes) -> ScoreKind:
    if isinstance(classes, FrameClasses):
        return ScoreKind.HMM_STATES
    return ScoreKind.PHONES if classes.kind == "phone" else ScoreKind.SPELLINGS


def tree_fingerprint(hmms: Hmms) -> str:
    """A hash of what gives transition-ids and pdfs their meaning. The lexicon and the counts are no part of that."""
    return digest([hmms.model.as_text(), hmms.tree and hmms.tree.as_text(), sorted(hmms.phones.items())])


def spelling_of(classes: Classes) -> Units:
    """The units that words are spelled in, with their lexicon if they have one."""
    return classes if isinstance(classes, Units) else classes.hmms.spelling


def with_spelling(classes: Classes, units: Units) -> Classes:
    return units if isinstance(classes, Units) else replace(classes, hmms=replace(classes.hmms, spelling=units))


def with_lexicon_of(later: Classes, classes: Classes) -> Classes:
    """The classes with the lexicon of later ones, if those stand for the same things, and else unchanged."""
    if isinstance(classes, Units):
        return later if isinstance(later, Units) and later.symbols == classes.symbols else classes
    if isinstance(later, FrameClasses) and tree_fingerprint(later.hmms) == tree_fingerprint(classes.hmms):
        return with_spelling(classes, later.hmms.spelling)
    return classes


def load_classes(folder: Path) -> Classes:
    """The classes that were saved beside a set's scores."""
    if not (folder / "frame_classes.json").exists():
        return Units.load(folder)
    return FrameClasses(Hmms.load(folder), dict(read_json(folder / "frame_classes.json")["phones"]) or None)


def aligned_classes(kind: LabelKind, hmms: Hmms, config: AlignConfig) -> Classes:
    """The classes of a kind of labels that comes from alignments."""
    if kind == "pdfs":
        return FrameClasses(hmms)
    names = folded_phones(hmms, config)
    if kind == "phones":
        return FrameClasses(hmms, names)
    lexicon = {}
    for word in hmms.spelling.lexicon:
        if variants := hmms.pronunciations(word):
            lexicon[word] = {
                tuple(names[phone] for phone in phones): probability for phones, probability in variants.items()
            }
    symbols = sorted({name for phone, name in names.items() if phone != hmms.silence})
    return Units("phone", [BLANK, *symbols], lexicon)


def folded_phones(hmms: Hmms, config: AlignConfig) -> dict[int, str]:
    """The name of each phone, without the marks that the config folds away."""

    def fold(name: str) -> str:
        name = without_position(name) if config.fold_positions else name
        return _STRESS.sub("", name) if config.fold_stress else name

    return {phone: fold(hmms.phones[phone]) for phone in sorted(hmms.model.topology)}


def _read_counts(path: Path, pdfs: int) -> np.ndarray:
    with open_tokens(path, "vector", "Give what analyze-counts writes, such as [ 10 3 7 ].") as tokens:
        counts = np.array(tokens.vector())
    if len(counts) != pdfs:
        raise InputError(
            f"{path}: there are {len(counts)} counts, but the model has {pdfs} pdfs. Count pdf-ids, not "
            f"transition-ids: ali-to-pdf, then analyze-counts --counts-dim={pdfs}."
        )
    if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.any()):
        raise InputError(f"{path}: counts must be finite, not negative, and not all 0. Count again.")
    return counts
