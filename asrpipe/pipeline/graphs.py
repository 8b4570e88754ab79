"""Stage 2, or 3 where it needs the HMMs: what each decoder searches with, made and checked before training."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from asrpipe.decoding.decoders import ALLOWED_WORDS, LM, RESCORE_LM, load_graph_for
from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields, write_lines
from asrpipe.kaldi.graph_dir import graph_file
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.lexicon import case_hint, headword
from asrpipe.lang.lm_store import save_lm
from asrpipe.lang.overlap import words_for_units
from asrpipe.lang.units import Units
from asrpipe.pipeline.lang import require_file
from asrpipe.pipeline.record import Inputs, content, summarised
from asrpipe.pipeline.task import Context, Task


class Named(NamedTuple):
    path: Path
    key: str  # in the config


class Inventory(NamedTuple):
    """The folder with what the decoded head predicts: units.json, or for a frame-level head hmms.json."""

    folder: Path
    has_hmms: bool = False

    def fingerprint(self) -> str:
        return content(self.folder / ("hmms.json" if self.has_hmms else "units.json"))

    def load(self) -> Classes:
        return FrameClasses(Hmms.load(self.folder)) if self.has_hmms else Units.load(self.folder)


@dataclass
class _FromFiles(Task):
    stage = "lang"
    shared = True

    inventory: Inventory
    files: dict[str, Named]  # by role

    def needs(self) -> list[Path]:
        return [self.inventory.folder, *(path for path, _ in self.files.values())]

    def check(self) -> None:
        for path, key in self.files.values():
            require_file(path, key, self.path.parent / "lang")

    def inputs(self) -> Inputs:
        files = {role: content(path) for role, (path, _) in self.files.items()}
        return {"units and lexicon": self.inventory.fingerprint(), **files}

    def _store_lm(self, role: str, units: Units, folder: Path) -> None:
        model = read_arpa(self.files[role].path)
        words_for_units(model, units, str(self.files[role].path))
        save_lm(model, folder / role)


class BuiltGraph(_FromFiles):
    def build(self, folder: Path, context: Context) -> None:
        from asrpipe.lang.graph import build_graph
        from asrpipe.lang.hclg import build_hclg

        classes, lm, name = self.inventory.load(), read_arpa(self.files[LM].path), str(self.files[LM].path)
        if isinstance(classes, Units):
            build_graph(units := classes, lm, name, folder)
        else:
            build_hclg(classes.hmms, lm, name, folder)
            units = classes.hmms.spelling
        if RESCORE_LM in self.files:
            save_lm(lm, folder / LM)
            self._store_lm(RESCORE_LM, units, folder)


class PrefixWords(_FromFiles):
    def build(self, folder: Path, context: Context) -> None:
        units = Units.load(self.inventory.folder)
        if LM in self.files:
            self._store_lm(LM, units, folder)
        if ALLOWED_WORDS in self.files:
            path = self.files[ALLOWED_WORDS].path
            words = sorted({headword(split_fields(line)[0]) for _, line in read_lines(path)})
            if 20 * sum(bool(units.pronunciations(word)) for word in words) <= len(words):
                hint = case_hint("".join(words), set("".join(units.spellings)))
                raise InputError(f"{path}: next to none of its words can be spelled with the model's units.{hint}")
            write_lines(folder / ALLOWED_WORDS, words)


@dataclass
class GivenGraph(Task):
    """A user's own graph, checked before training and linked into the experiment."""

    stage = "lang"

    inventory: Inventory
    source: Path

    def needs(self) -> list[Path]:
        return [self.inventory.folder]

    def check(self) -> None:
        graph_file(self.source)

    def inputs(self) -> Inputs:
        status = graph_file(self.source).stat()
        graph = summarised([str(self.source), status.st_size, status.st_mtime_ns])
        return {
            "units": self.inventory.fingerprint(),
            "graph": graph,
            "words": content(self.source / "words.txt"),
        }

    def build(self, folder: Path, context: Context) -> None:
        load_graph_for(self.source, self.inventory.load())
        for path in (graph_file(self.source), *(self.source / name for name in ("words.txt", "tokens.txt", "phones"))):
            if path.exists():
                (folder / path.name).symlink_to(path.resolve())
