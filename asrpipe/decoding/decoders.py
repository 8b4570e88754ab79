"""From a config's decoder and its folder to a Decoder. numba is slow to import, and greedy decoding needs none."""

from pathlib import Path
from typing import Any

from asrpipe.config.decoders import DecoderConfig
from asrpipe.decoding.decoder import Decoder
from asrpipe.decoding.greedy import GreedyDecoder
from asrpipe.errors import InputError
from asrpipe.files import read_lines
from asrpipe.kaldi.tables import read_symbols
from asrpipe.lang.lm_store import open_lm
from asrpipe.lang.units import Units

# What a decoder's folder may hold, besides a graph.
LM, RESCORE_LM, ALLOWED_WORDS = "lm", "rescore_lm", "allowed_words.txt"


def make_decoder(config: DecoderConfig, folder: Path | None, units: Units) -> Decoder[Any]:
    if folder is None:
        return GreedyDecoder(units)
    return _prefix_decoder(config, folder, units) if config.type == "prefix" else _graph_decoder(config, folder, units)


def _graph_decoder(config: DecoderConfig, folder: Path, units: Units) -> Decoder[Any]:
    from asrpipe.decoding.graph import load_graph
    from asrpipe.decoding.graph_decoder import Blanks, GraphDecoder
    from asrpipe.decoding.rescoring import Rescorer
    from asrpipe.decoding.search import SearchOptions

    graph = load_graph(folder)
    check_graph_units(folder, graph.width, units)
    pruning = SearchOptions(config.beam, config.max_active, config.min_active, config.lattice_beam)
    rescorer = Rescorer(graph.words, open_lm(folder / LM), open_lm(folder / RESCORE_LM)) if config.rescore_lm else None
    return GraphDecoder(graph, pruning, blanks=Blanks(config.blank_penalty, config.skip_blanks), rescorer=rescorer)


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
