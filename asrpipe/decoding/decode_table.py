"""`asrpipe decode`: a graph folder and a Kaldi table, outside any experiment."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from asrpipe.decoding.decode_folder import DecodeSummary, write_decode_folder
from asrpipe.decoding.graph import Graph, load_graph, load_hmm_graph
from asrpipe.decoding.graph_decoder import BlankOptions, GraphDecoder
from asrpipe.decoding.graph_fit import check_graph_units
from asrpipe.decoding.graph_search import SearchOptions
from asrpipe.decoding.grid import Grid, Weights
from asrpipe.decoding.rescoring import Rescorer
from asrpipe.decoding.set_decoder import Searches, SetDecoder
from asrpipe.decoding.sweep import sweep
from asrpipe.errors import InputError
from asrpipe.files import merged_folder, read_json
from asrpipe.kaldi.graph_dir import graph_file
from asrpipe.kaldi.rspecifier import read_matrices
from asrpipe.kaldi.tables import read_text
from asrpipe.kaldi.transition_model import TransitionModel, read_transition_model
from asrpipe.lang.lm_store import load_lm
from asrpipe.lang.overlap import usable_lm_words
from asrpipe.lang.units import Units
from asrpipe.spool import Spool

USUAL_LATTICE_BEAM = 8.0
USUAL_FRAME_SHIFT = 0.01
KALDI_GRID = Grid.of(range(7, 18), [0.0, 0.5, 1.0])
_EARLIER_OUTPUT = ("hyp.txt", "hyp.ctm", "lat.1.gz", "nbest.*txt", "wer_[0-9]*", "oracle_wer", "scoring_kaldi/best_wer")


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
    nj: int


def decode_table(request: DecodeRequest) -> DecodeSummary:
    """Decode every matrix of the table into `request.out`. With references, sweep the weights first."""
    model = read_transition_model(request.model) if request.model else None
    if model and (graph_file(request.graph).name == "TLG.fst" or request.skip_blanks):
        raise InputError("--model is for HCLG.fst; TLG.fst and --skip-blanks are for CTC. Leave one out.")
    graph = load_hmm_graph(request.graph, model, model.pdfs) if model else load_graph(request.graph)
    stored_frame_shift = _check_our_logits(graph, request)
    references = read_text(request.ref) if request.ref else {}
    if request.ref and not any(references.values()):
        raise InputError(f"--ref: {request.ref} has no words. Give a Kaldi text file.")
    set_decoder = SetDecoder(
        _decoder(request, graph, model),
        request.nj,
        request.frame_shift or stored_frame_shift,
        references,
        request.nbest,
        write_lattices=bool(request.lattice_beam),
    )
    acoustic_scale = request.acoustic_scale or (0.1 if model else 1.0)
    weights = Weights(1 / acoustic_scale, request.word_penalty)
    with merged_folder(request.out, replacing=_EARLIER_OUTPUT, last="hyp.txt") as folder:
        matrices = read_matrices(request.scores)
        if not references:
            return write_decode_folder(folder, set_decoder.decode(matrices, weights), weights, references)
        grid = KALDI_GRID if model else _grid_around(weights.lm_weight)
        keys: list[str] = []
        with Spool(_noting_keys(set_decoder.search(matrices, weights), keys), folder) as searches:
            swept = sweep(grid, partial(set_decoder.count_errors, searches), references, keys)
            utterances = set_decoder.describe(searches, swept.best)
            return write_decode_folder(folder, utterances, swept.best, references, swept=swept)


def _decoder(request: DecodeRequest, graph: Graph, model: TransitionModel | None) -> GraphDecoder:
    lattice_beam = request.lattice_beam
    if lattice_beam is None:
        needs_lattices = request.nbest or request.ref or request.rescore
        lattice_beam = USUAL_LATTICE_BEAM if needs_lattices else 0.0
    pruning = SearchOptions(request.beam, request.max_active, int(min(request.min_active, 2**31)), lattice_beam)
    blanks = BlankOptions(skip_above=request.skip_blanks)
    rescorer = _rescorer(graph, *request.rescore) if request.rescore else None
    return GraphDecoder(graph, pruning, model, kaldi_scales=True, blanks=blanks, rescorer=rescorer)


def _grid_around(lm_weight: float) -> Grid:
    lm_weights = [float(f"{lm_weight * 1.5**step:.2g}") for step in range(-3, 3)]
    return Grid.of(lm_weights, word_penalties=range(-2, 3))


def _noting_keys(searches: Searches, keys: list[str]) -> Searches:
    for key, result in searches:
        keys.append(key)
        yield key, result


def _check_our_logits(graph: Graph, request: DecodeRequest) -> float:
    """If the scores are ours, check the graph against the units that lie beside them. Return their frame shift."""
    folder = Path(request.scores.partition(":")[2]).parent
    if request.scores.rstrip().endswith(("|", ":-")) or not (folder / "scores.json").is_file():
        return USUAL_FRAME_SHIFT
    about = read_json(folder / "scores.json")
    if about["kind"] == "log_probabilities" and not request.model:
        check_graph_units(request.graph, graph.width, Units.load(folder))
    return about["frame_shift"]


def _rescorer(graph: Graph, old: Path, new: Path) -> Rescorer:
    words = set(graph.words.values())
    models = [load_lm(old), load_lm(new)]
    for path, model in zip((old, new), models, strict=True):
        usable_lm_words(model, words.__contains__, words, "are in the graph", str(path))
    return Rescorer(graph.words, *models)
