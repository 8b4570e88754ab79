"""What a decode folder holds beside its lattices, so that they can be read without the graph."""

import shutil
from pathlib import Path
from typing import NamedTuple

from asrpipe.errors import check_version
from asrpipe.files import read_json, write_json, write_lines, write_text
from asrpipe.kaldi.graph_dir import ALIGN_LEXICON
from asrpipe.kaldi.tables import read_symbols
from asrpipe.kaldi.transition_model import read_transition_model
from asrpipe.lattices.reading import LatticeLang
from asrpipe.lattices.weights import Weights
from asrpipe.layout import LATTICE_LANG

LANG_VERSION = 1
_SETTINGS = "lattices.json"
_TRANSITIONS = "transitions.mdl"


class LatticeSettings(NamedTuple):
    """The meaning of a set of lattices, and the weights to read them at."""

    lang: LatticeLang
    weights: Weights
    frame_shift: float  # in seconds
    is_rescored: bool = False  # whether another LM has taken the place of the graph's


def write_settings(decode_folder: Path, settings: LatticeSettings) -> None:
    lang, weights, frame_shift, is_rescored = settings
    folder = decode_folder / LATTICE_LANG
    (folder / ALIGN_LEXICON).parent.mkdir(parents=True)
    write_lines(folder / "words.txt", (f"{word} {number}" for number, word in lang.words.items()))
    for name in ("tokens.txt", ALIGN_LEXICON):
        if (lang.folder / name).exists():
            shutil.copyfile(lang.folder / name, folder / name)
    if lang.model:
        write_text(folder / _TRANSITIONS, lang.model.as_text())
    stored = {"weights": weights._asdict(), "frame_shift": frame_shift, "kaldi_scales": lang.kaldi_scales}
    write_json(folder / _SETTINGS, {"version": LANG_VERSION, **stored, "rescored": is_rescored})


def read_settings(decode_folder: Path) -> LatticeSettings | None:
    folder = decode_folder / LATTICE_LANG
    if not (folder / _SETTINGS).exists():
        return None
    stored = read_json(folder / _SETTINGS)
    check_version(stored["version"], LANG_VERSION, folder / _SETTINGS)
    model = read_transition_model(folder / _TRANSITIONS) if (folder / _TRANSITIONS).exists() else None
    lang = LatticeLang(read_symbols(folder / "words.txt"), folder, model, stored["kaldi_scales"])
    return LatticeSettings(lang, Weights(**stored["weights"]), stored["frame_shift"], stored.get("rescored", False))
