"""`asrpipe decode`: a graph folder and a Kaldi table, outside any experiment."""

from dataclasses import dataclass
from pathlib import Path

from asrpipe.decoding.decode_folder import Decoded, DecodeJob
from asrpipe.decoding.decoders import check_graph_units
from asrpipe.decoding.graph import Graph, load_graph, load_hmm_graph
from asrpipe.decoding.graph_decoder import Blanks, GraphDecoder
from asrpipe.decoding.grid import Grid, Weights
from asrpipe.decoding.rescoring import Rescorer
from asrpipe.decoding.search import SearchOptions
from asrpipe.errors import InputError
from asrpipe.files import merged_folder, read_json
from asrpipe.kaldi.graph_dir import graph_file
from asrpipe.kaldi.rspecifier import read_matrices
from asrpipe.kaldi.tables import read_text
from asrpipe.kaldi.transition_model import read_transition_model
from asrpipe.lang.lm_store import load_lm
from asrpipe.lang.overlap import sayable_words
from asrpipe.lang.units import Units

USUAL_LATTICE_BEAM = 8.0
KALDI_GRID = Grid.of(range(7, 18), [0.0, 0.5, 1.0])
_EARLIER_OUTPUT = ("hyp.txt", "hyp.ctm", "lat.1.gz", "nbest.*txt", "wer_[0-9]*", "oracle_wer", "scoring_kaldi/best_wer")


@dataclass(frozen=True)
class Request:
    """The command's options."""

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


def decode_table(request: Request) -> Decoded:
    model = read_transition_model(request.model) if request.model else None
    if model and (graph_file(request.graph).name == "TLG.fst" or request.skip_blanks):
        raise InputError("--model is for HCLG.fst; TLG.fst and --skip-blanks are for CTC. Leave one out.")
    graph = load_hmm_graph(request.graph, model, model.pdfs) if model else load_graph(request.graph)
    frame_shift = _check_our_logits(graph, request)
    references = read_text(request.ref) if request.ref else None
    if references is not None and not any(references.values()):
        raise InputError(f"--ref: {request.ref} has no words. Give a Kaldi text file.")
    lattice_beam = request.lattice_beam
    if lattice_beam is None:
        lattice_beam = USUAL_LATTICE_BEAM if request.nbest or request.ref or request.rescore else 0.0
    pruning = SearchOptions(request.beam, request.max_active, int(min(request.min_active, 2**31)), lattice_beam)
    rescorer = _rescorer(graph, *request.rescore) if request.rescore else None
    decoder = GraphDecoder(graph, pruning, model, True, Blanks(skip_above=request.skip_blanks), rescorer)
    weights = Weights(1 / (request.acoustic_scale or (0.1 if model else 1.0)), request.word_penalty)
    with merged_folder(request.out, replacing=_EARLIER_OUTPUT, last="hyp.txt") as folder:
        shift = request.frame_shift or frame_shift
        job = DecodeJob(decoder, folder, request.nj, shift, references, request.nbest, bool(request.lattice_beam))
        if not references:
            return job.at(read_matrices(request.scores), weights)
        around = Grid.of([float(f"{weights.lm_weight * 1.5**step:.2g}") for step in range(-3, 3)], range(-2, 3))
        return job.tuned(job.searches(read_matrices(request.scores), weights), KALDI_GRID if model else around)


def _check_our_logits(graph: Graph, request: Request) -> float:
    """Where the scores are ours, their units lie beside them. Returns their frame shift."""
    folder = Path(request.scores.partition(":")[2]).parent
    if request.scores.rstrip().endswith(("|", ":-")) or not (folder / "scores.json").is_file():
        return 0.01
    about = read_json(folder / "scores.json")
    if about["kind"] == "log_probabilities" and not request.model:
        check_graph_units(request.graph, graph.width, Units.load(folder))
    return about["frame_shift"]


def _rescorer(graph: Graph, old: Path, new: Path) -> Rescorer:
    words, models = set(graph.words.values()), [load_lm(old), load_lm(new)]
    for path, model in zip((old, new), models, strict=True):
        sayable_words(model, words.__contains__, words, "are in the graph", str(path))
    return Rescorer(graph.words, *models)
