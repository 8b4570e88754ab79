"""`asrpipe decode`: a graph folder and a Kaldi table, outside any experiment."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from asrpipe.decoding.ctm import CHANNEL_TABLE, CTM, RECORDINGS_CTM, lines_by_recording
from asrpipe.decoding.decode_folder import (
    CALIBRATION,
    LATTICES,
    OUTPUT_FILES,
    DecodeSummary,
    read_calibration,
    write_decode_folder,
)
from asrpipe.decoding.graph import Graph, load_graph, load_hmm_graph
from asrpipe.decoding.graph_decoder import BlankOptions, GraphDecoder
from asrpipe.decoding.graph_fit import check_graph_units
from asrpipe.decoding.graph_search import SearchOptions
from asrpipe.decoding.grid import Grid
from asrpipe.decoding.set_decoder import Matrices, Searches, SetDecoder
from asrpipe.decoding.tuning import sweep
from asrpipe.errors import InputError
from asrpipe.files import merged_folder, read_json, write_lines
from asrpipe.kaldi.chain import kaldi_frame_shift, usual_acoustic_scale
from asrpipe.kaldi.graph_dir import graph_file
from asrpipe.kaldi.rspecifier import read_matrices
from asrpipe.kaldi.tables import read_text
from asrpipe.kaldi.transition_model import TransitionModel, read_transition_model
from asrpipe.lang.units import Units
from asrpipe.lattices.calibration import Calibration
from asrpipe.lattices.folder import LatticeSettings, write_settings
from asrpipe.lattices.rescoring import open_rescorer
from asrpipe.lattices.weights import Weights
from asrpipe.spool import Spool

USUAL_LATTICE_BEAM = 8.0
KALDI_GRID = Grid.of(range(7, 18), [0.0, 0.5, 1.0])
CHAIN_GRID = Grid.of([weight / 10 for weight in range(7, 18)], [0.0, 0.5, 1.0])


@dataclass(frozen=True)
class DecodeRequest:
    """The options of `asrpipe decode`."""

    graph: Path
    scores: str
    out: Path
    model: Path | None
    beam: float
    max_active: int
    min_active: float
    acoustic_scale: float | None
    word_penalty: float
    skip_blanks: float | None
    frame_shift: float | None
    lattice_beam: float | None
    nbest: int
    ref: Path | None
    rescore: list[Path] | None
    mbr: bool
    calibration: Path | None
    data: Path | None
    nj: int


def decode_table(request: DecodeRequest) -> DecodeSummary:
    """Decode every matrix of the table into `request.out`. With references, sweep the weights first."""
    model = read_transition_model(request.model) if request.model else None
    if model and (graph_file(request.graph).name == "TLG.fst" or request.skip_blanks):
        raise InputError("--model is for HCLG.fst; TLG.fst and --skip-blanks are for CTC. Leave one out.")
    graph = load_hmm_graph(request.graph, model, model.pdfs) if model else load_graph(request.graph)
    our_frame_shift = _check_our_logits(graph, request)
    frame_shift = request.frame_shift or our_frame_shift or kaldi_frame_shift(request.model, model)
    references = read_text(request.ref) if request.ref else {}
    if request.ref and not any(references.values()):
        raise InputError(f"--ref: {request.ref} has no words. Give a Kaldi text file.")
    if request.data and not request.data.is_dir():
        raise InputError(f"--data: {request.data} is not a folder. Name the data directory that the scores are of.")
    decoder = _decoder(request, graph, model)
    set_decoder = SetDecoder(decoder, request.nj, references, request.nbest, write_lattices=bool(request.lattice_beam))
    weights = Weights(1 / (request.acoustic_scale or usual_acoustic_scale(model)), request.word_penalty)
    with merged_folder(request.out, replacing=OUTPUT_FILES, last="hyp.txt") as folder:
        matrices = read_matrices(request.scores)
        if references:
            grid = _grid_for(model, weights.lm_weight)
            summary = _tune(set_decoder, matrices, weights, grid, frame_shift, folder)
        else:
            calibration = _given_calibration(request.calibration) if request.calibration else None
            utterances = set_decoder.decode(matrices, weights)
            summary = write_decode_folder(folder, utterances, weights, frame_shift, {}, calibration=calibration)
        if (folder / LATTICES).exists():
            is_rescored = bool(decoder.rescorings)
            write_settings(folder, LatticeSettings(decoder.lang, summary.weights, frame_shift, is_rescored))
        if request.data:
            lines = lines_by_recording(folder / CTM, request.data / "segments", request.data / CHANNEL_TABLE)
            write_lines(folder / RECORDINGS_CTM, lines)
        return summary


def _grid_for(model: TransitionModel | None, lm_weight: float) -> Grid:
    if model is None:
        return _grid_around(lm_weight)
    return CHAIN_GRID if model.is_chain else KALDI_GRID


def _tune(
    set_decoder: SetDecoder, matrices: Matrices, weights: Weights, grid: Grid, frame_shift: float, folder: Path
) -> DecodeSummary:
    keys: list[str] = []
    references = set_decoder.references
    with Spool(_noting_keys(set_decoder.search(matrices, weights), keys), folder) as searches:
        swept = sweep(grid, partial(set_decoder.count_errors, searches), references, keys)
        utterances = set_decoder.describe(searches, swept.best)
        return write_decode_folder(folder, utterances, swept.best, frame_shift, references, list, swept, "fit")


def _given_calibration(dev_folder: Path) -> Calibration:
    if calibration := read_calibration(dev_folder):
        return calibration
    raise InputError(f"--calibration: {dev_folder} has no {CALIBRATION}. Name the output of a decode with --ref.")


def _decoder(request: DecodeRequest, graph: Graph, model: TransitionModel | None) -> GraphDecoder:
    lattice_beam = request.lattice_beam
    if lattice_beam is None:
        needs_lattices = request.nbest or request.ref or request.rescore or request.mbr or request.calibration
        lattice_beam = USUAL_LATTICE_BEAM if needs_lattices else 0.0
    pruning = SearchOptions(request.beam, request.max_active, int(min(request.min_active, 2**31)), lattice_beam)
    blanks = BlankOptions(skip_above=request.skip_blanks)
    rescorings = [open_rescorer(graph.words, *request.rescore)] if request.rescore else []
    return GraphDecoder(graph, pruning, model, True, blanks, rescorings, request.mbr)


def _grid_around(lm_weight: float) -> Grid:
    lm_weights = [float(f"{lm_weight * 1.5**step:.2g}") for step in range(-3, 3)]
    return Grid.of(lm_weights, word_penalties=range(-2, 3))


def _noting_keys(searches: Searches, keys: list[str]) -> Searches:
    for key, result in searches:
        keys.append(key)
        yield key, result


def _check_our_logits(graph: Graph, request: DecodeRequest) -> float | None:
    """If the scores are ours, check the graph against the units that lie beside them. Return their frame shift."""
    folder = Path(request.scores.partition(":")[2]).parent
    if request.scores.rstrip().endswith(("|", ":-")) or not (folder / "scores.json").is_file():
        return None
    about = read_json(folder / "scores.json")
    if about["kind"] == "log_probabilities" and not request.model:
        check_graph_units(request.graph, graph.width, Units.load(folder))
    return about["frame_shift"]
