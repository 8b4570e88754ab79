"""The lattices of a whole set: in a decode folder of ours or of Kaldi's, in one archive, or from a command."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from asrpipe.errors import InputError
from asrpipe.files import read_json
from asrpipe.kaldi.chain import kaldi_frame_shift
from asrpipe.kaldi.tables import read_symbols
from asrpipe.kaldi.transition_model import read_transition_model
from asrpipe.lang.classes import load_classes
from asrpipe.lattices.archive import read_lattices
from asrpipe.lattices.determinize import determinize
from asrpipe.lattices.folder import LatticeSettings, read_settings
from asrpipe.lattices.lattice import Lattice
from asrpipe.lattices.reading import LatticeLang
from asrpipe.lattices.weights import Weights
from asrpipe.layout import ExperimentFolder
from asrpipe.progress import Progress, log

KALDI_LM_WEIGHT = 10.0  # also for chain models, whose recipes scale the acoustic costs up by as much
STATE_LEVEL_BEAM = 10.0  # in nats, at which lattices that are not determinized yet become so
_ARCHIVE_NAME = re.compile(r"lat\.(\d+)(\.gz)?")
_RSPECIFIER = re.compile(r"^(?:\w+,)*ark(?:,\w+)*:\s*")


class LatticeOptions(NamedTuple):
    """What the user says about some lattices, in place of what their folder does."""

    graph: Path | None = None
    model: Path | None = None
    lm_weight: float | None = None
    word_penalty: float | None = None
    frame_shift: float | None = None


@dataclass(frozen=True)
class LatticeSet:
    """Archives of lattices, with their meaning and the weights to read them at. Iterating reads them."""

    name: str
    archives: Sequence[str | Path]
    folder: Path | None  # that they lie in
    lang: LatticeLang
    weights: Weights
    frame_shift: float
    is_rescored: bool = False

    def __iter__(self) -> Iterator[tuple[str, Lattice]]:
        keys = set()
        with Progress("lattices", None, "utt") as progress:
            for archive in self.archives:
                for key, lattice in read_lattices(archive):
                    if key in keys:
                        raise InputError(f"{archive}: the id '{key}' appears twice. Remove or rename one.")
                    keys.add(key)
                    self._check_fit(key, lattice)
                    yield key, lattice
                    progress.advance()
        if not keys:
            raise InputError(f"{self.name}: there is no lattice in it. Check the program that wrote it.")

    def determinized(self) -> Iterator[tuple[str, Lattice]]:
        """Posteriors need each word sequence once, which a state-level lattice does not give."""
        beam = STATE_LEVEL_BEAM / self.lang.acoustic_scale(self.weights)
        for key, lattice in self:
            is_state_level = lattice.arcs["frames"].max() == 1
            yield key, determinize(lattice, self.weights, beam) if is_state_level else lattice

    def _check_fit(self, key: str, lattice: Lattice) -> None:
        if unknown := set(lattice.arcs["word"].tolist()) - self.lang.words.keys() - {0}:
            raise InputError(
                f"{self.name}: {key} has the word {min(unknown)}, which {self.lang.folder / 'words.txt'} lacks. Name "
                "the lattices' own graph with --graph."
            )
        if self.lang.model and lattice.labels.max(initial=0) >= len(self.lang.model.pdfs):
            raise InputError(f"{self.name}: {key} has transition-ids that the model lacks. Name its own with --model.")


def open_lattices(name: str, options: LatticeOptions) -> LatticeSet:
    """`name` is a folder with lat.N.gz, an archive, or an rspecifier such as `ark:COMMAND |`."""
    source = _RSPECIFIER.sub("", name).strip()
    archives: Sequence[str | Path] = [source]
    folder = None
    if source != "-" and not source.endswith("|"):
        folder, archives = _folder_and_archives(Path(source))
    stored = folder and (read_settings(folder) or _settings_in_experiment(folder))
    settings = _with_options(stored, options) if stored else _kaldi_settings(name, folder, options)
    lang, weights, frame_shift, is_rescored = settings
    lm_weight = options.lm_weight or weights.lm_weight
    word_penalty = weights.word_penalty if options.word_penalty is None else options.word_penalty
    weights = Weights(lm_weight, word_penalty)
    return LatticeSet(name, archives, folder, lang, weights, options.frame_shift or frame_shift, is_rescored)


def _folder_and_archives(path: Path) -> tuple[Path, list[Path]]:
    if path.is_file():
        return path.absolute().parent, [path]
    if not path.is_dir():
        raise InputError(f"{path}: there is no such folder or file. Name a decode folder, or an archive of lattices.")
    jobs = sorted((int(match[1]), file) for file in path.iterdir() if (match := _ARCHIVE_NAME.fullmatch(file.name)))
    if not jobs:
        raise InputError(f"{path}: there is no lat.1.gz in it. Decode with a graph and a --lattice-beam.")
    if missing := set(range(1, jobs[-1][0])) - {number for number, _ in jobs}:
        raise InputError(f"{path}: lat.{min(missing)}.gz is missing. Decode again, or name one archive.")
    return path.absolute(), [file for _, file in jobs]


def _settings_in_experiment(folder: Path) -> LatticeSettings | None:
    """Earlier releases kept no lat.lang, but their experiments have the graph and the scores."""
    experiment = ExperimentFolder(folder.parent)
    for graph, scores in experiment.sources_of_decode(folder):
        if (graph / "words.txt").exists() and (scores / "scores.json").exists() and (folder / "weights.json").exists():
            lang = LatticeLang.of_graph(graph, load_classes(scores))
            weights = Weights(**read_json(folder / "weights.json"))
            return LatticeSettings(lang, weights, read_json(scores / "scores.json")["frame_shift"])
    return None


def _with_options(stored: LatticeSettings, options: LatticeOptions) -> LatticeSettings:
    lang = stored.lang
    words, folder = _words_and_folder(options.graph) if options.graph else (lang.words, lang.folder)
    model = read_transition_model(options.model) if options.model else lang.model
    return stored._replace(lang=LatticeLang(words, folder, model, lang.kaldi_scales))


def _kaldi_settings(name: str, folder: Path | None, options: LatticeOptions) -> LatticeSettings:
    """Kaldi's recipes put a decode folder beside final.mdl and the graph."""
    graphs = [path.parent for path in folder.parent.glob("graph*/words.txt")] if folder else []
    if not options.graph and len(graphs) != 1:
        raise InputError(f"{name}: these lattices do not say what their words are. Add --graph, with their words.txt.")
    model_file = options.model
    if not model_file and folder and (folder.parent / "final.mdl").exists():
        model_file = folder.parent / "final.mdl"
    model = read_transition_model(model_file) if model_file else None
    words, graph = _words_and_folder(options.graph or graphs[0])
    if not options.graph:
        log.info("the words are those of %s", graph)
    if not options.lm_weight:
        log.info("the LM weight is %g, as in Kaldi's recipes. --lm-weight sets another", KALDI_LM_WEIGHT)
    lang = LatticeLang(words, graph, model, kaldi_scales=True)
    return LatticeSettings(lang, Weights(KALDI_LM_WEIGHT), kaldi_frame_shift(model_file, model))


def _words_and_folder(graph: Path) -> tuple[dict[int, str], Path]:
    """`graph` is a graph or lang folder, or a table of words itself."""
    return (read_symbols(graph), graph.parent) if graph.is_file() else (read_symbols(graph / "words.txt"), graph)
