"""From a config's decoder and its folder to a Decoder. numba is slow to import, and greedy decoding needs none."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrpipe.config.decoders import DecoderConfig
from asrpipe.decoding.decoder import Decoder
from asrpipe.decoding.greedy import GreedyDecoder
from asrpipe.errors import InputError
from asrpipe.files import read_lines
from asrpipe.kaldi.tables import read_symbols
from asrpipe.lang.classes import Classes
from asrpipe.lang.lm_store import open_lm
from asrpipe.lang.units import Units

if TYPE_CHECKING:
    from asrpipe.decoding.graph import Graph

# What a decoder's folder may hold, besides a graph.
LM, RESCORE_LM, ALLOWED_WORDS = "lm", "rescore_lm", "allowed_words.txt"


def make_decoder(config: DecoderConfig, folder: Path | None, classes: Classes) -> Decoder[Any]:
    if folder and config.type == "graph":
        return _graph_decoder(config, folder, classes)
    assert isinstance(classes, Units)
    return _prefix_decoder(config, folder, classes) if folder else GreedyDecoder(classes)


def load_graph_for(folder: Path, classes: Classes) -> "Graph":
    from asrpipe.decoding.graph import load_graph, load_hmm_graph

    if not isinstance(classes, Units):
        return load_hmm_graph(folder, classes.hmms.model, classes.columns)
    graph = load_graph(folder)
    check_graph_units(folder, graph.width, classes)
    return graph


def _graph_decoder(config: DecoderConfig, folder: Path, classes: Classes) -> Decoder[Any]:
    from asrpipe.decoding.graph_decoder import Blanks, GraphDecoder
    from asrpipe.decoding.rescoring import Rescorer
    from asrpipe.decoding.search import SearchOptions

    graph, model = load_graph_for(folder, classes), None if isinstance(classes, Units) else classes.hmms.model
    pruning = SearchOptions(config.beam, config.max_active, config.min_active, config.lattice_beam)
    rescorer = Rescorer(graph.words, open_lm(folder / LM), open_lm(folder / RESCORE_LM)) if config.rescore_lm else None
    return GraphDecoder(graph, pruning, model, bool(model), Blanks(config.blank_penalty, config.skip_blanks), rescorer)


def _prefix_decoder(config: DecoderConfig, folder: Path, units: Units) -> Decoder[Any]:
    from asrpipe.decoding.prefix_decoder import PrefixDecoder
    from asrpipe.decoding.prefix_search import PrefixOptions
    from asrpipe.decoding.vocabulary import make_vocabulary

    model = open_lm(folder / LM) if (folder / LM).exists() else None
    allowed = [word for _, word in read_lines(folder / ALLOWED_WORDS)] if (folder / ALLOWED_WORDS).exists() else None
    vocabulary = make_vocabulary(units.spellings, model, allowed, config.unknown_penalty)
    pruning = PrefixOptions(config.width, config.beam, unit_floor=config.unit_floor)
    return PrefixDecoder(units, vocabulary, pruning, config.blank_penalty)


def check_graph_units(folder: Path, width: int, units: Units) -> None:
    fits = width <= len(units.symbols)
    if (folder / "tokens.txt").exists():
        tokens = read_symbols(folder / "tokens.txt")
        fits &= all(tokens.get(label) == symbol for label, symbol in enumerate(units.symbols[1:], 2))
    if not fits:
        raise InputError(
            f"{folder}: this graph reads {width} classes that are not the model's {len(units.symbols)} units. "
            "Use a graph that was built for this model."
        )
