"""`asrpipe graph`: another graph for a trained system."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from asrpipe.config.decoders import GraphDecoderConfig
from asrpipe.config.section import CORPUS_FILE_PREFIX
from asrpipe.decoding.decoder import CLASS_LM, LM, RESCORE_LM
from asrpipe.decoding.graph_builder import build_graph
from asrpipe.errors import InputError, some_of
from asrpipe.files import merged_folder
from asrpipe.kaldi.graph_dir import ALIGN_LEXICON, TREE_STAMP
from asrpipe.lang.classes import Classes, spelling_of, with_spelling
from asrpipe.lang.letter_to_sound import GUESSES
from asrpipe.lang.lexicon import Lexicon, case_hint, phones_of, read_lexicon
from asrpipe.lang.lm_store import load_lm, open_lm, save_lm
from asrpipe.lang.ngram import NgramModel
from asrpipe.lang.overlap import usable_lm_words
from asrpipe.lang.units import Units
from asrpipe.layout import TRAINED_ARPA
from asrpipe.progress import log
from asrpipe.recognition.decoders import PRIOR_COUNTS, TUNING, SystemDecoder
from asrpipe.recognition.system import TrainedSystem
from asrpipe.workflow.record import RECORD

_EARLIER_OUTPUT = (
    *("TLG.fst", "HCLG.fst", "tokens.txt", ALIGN_LEXICON, TREE_STAMP, GUESSES),
    *(LM, RESCORE_LM, CLASS_LM, TUNING, PRIOR_COUNTS),
)


class GraphSources(NamedTuple):
    """What a new graph has in place of the model's own."""

    lm: Path | None
    rescore_lm: Path | None
    lexicon: Path | None
    guess: bool


def write_graph(system: TrainedSystem, sources: GraphSources, out: Path) -> None:
    """The folder gets the settings and weights of the model's best graph decoder too, if it has one."""
    system.require_frame_scores("a graph")
    own_folders = [decoder.folder.resolve() for decoder in system.decoders.values() if decoder.folder]
    if out.resolve() in own_folders or (out / RECORD).exists():
        raise InputError(f"{out}: this folder is a part of a model or an experiment. Name a new one.")
    if out.is_dir() and not (out / "words.txt").exists() and any((out / name).exists() for name in _EARLIER_OUTPUT):
        raise InputError(f"{out}: this is no graph folder, but has files of the same names. Name a new one.")
    own = system.best_graph_decoder()
    lm, lm_name = (load_lm(sources.lm), str(sources.lm)) if sources.lm else _own_lm(system, own)
    rescore_lm = _rescore_lm(sources, own, lm)
    classes = system.card.main_classes
    if sources.lexicon:
        classes = _with_lexicon(classes, sources.lexicon, lm)
    with merged_folder(out, replacing=_EARLIER_OUTPUT, last="words.txt") as folder:
        build_graph(classes, lm, lm_name, folder, sources.guess)
        if rescore_lm:
            save_lm(lm, folder / LM)
            save_lm(rescore_lm, folder / RESCORE_LM)
        if own and own.folder and (own.folder / CLASS_LM).is_dir() and not (sources.lm or sources.rescore_lm):
            shutil.copytree(own.folder / CLASS_LM, folder / CLASS_LM)
    if own and own.chosen_weights:
        replace(own, folder=out, config=own.config.model_copy(update={"rescore_lm": None})).save_tuning()
        message = "  it has the weights that were chosen for the decoder %s: LM weight %g, word penalty %g"
        log.info(message, own.name, *own.chosen_weights)


def _own_lm(system: TrainedSystem, decoder: SystemDecoder | None) -> tuple[NgramModel, str]:
    """The LM that the decoder's graph was built from, and its name."""
    if decoder and decoder.folder and (decoder.folder / LM).is_dir():
        return open_lm(decoder.folder / LM), str(decoder.folder / LM)
    path = (
        _own_arpa_file(system, decoder.config) if decoder and isinstance(decoder.config, GraphDecoderConfig) else None
    )
    if path is None or not path.is_file():
        raise InputError(f"the LM of {system.name} is not at hand. Name one with --lm.")
    return load_lm(path), str(path)


def _own_arpa_file(system: TrainedSystem, config: GraphDecoderConfig) -> Path | None:
    lang = system.config.lang
    if config.graph or (config.follows_lang and lang.graph):
        return None
    file = lang.lm if config.follows_lang else config.lm
    if file and not file.startswith(CORPUS_FILE_PREFIX):
        return Path(file)
    if system.experiment is None:
        return None
    folder = system.experiment.folder
    if file:
        name = file.removeprefix(CORPUS_FILE_PREFIX)
        return folder.corpus_file(name) / name
    return folder.trained_lm(config.lm_order or lang.lm_order, lang.lm_is_over_subwords) / TRAINED_ARPA


def _rescore_lm(sources: GraphSources, own: SystemDecoder | None, lm: NgramModel) -> NgramModel | None:
    if sources.rescore_lm:
        model = load_lm(sources.rescore_lm)
        usable_lm_words(model, lm.numbers.__contains__, lm.numbers, "are in the graph", str(sources.rescore_lm))
        return model
    if not sources.lm and own and own.folder and (own.folder / RESCORE_LM).is_dir():
        return open_lm(own.folder / RESCORE_LM)
    return None


def _with_lexicon(classes: Classes, path: Path, lm: NgramModel) -> Classes:
    units = spelling_of(classes)
    if units.kind != "phone":
        raise InputError("--lexicon: this model spells its words, and has no phones. Leave the lexicon out.")
    lexicon = read_lexicon(path)
    classes = with_spelling(classes, replace(units, lexicon=units.lexicon | lexicon))
    pronounce = classes.pronunciations if isinstance(classes, Units) else classes.hmms.pronunciations
    if unknown := sorted(phones_of(lexicon) - set(units.symbols)):
        words = [word for word in lexicon if not phones_of({word: lexicon[word]}).isdisjoint(unknown)]
        if isinstance(classes, Units) or not all(map(pronounce, words)):  # a Kaldi model may have more phones
            raise InputError(
                f"{path}: the model has no phone {some_of(unknown)}, as in {some_of(words)}. Use its own: "
                f"{' '.join(units.symbols[1:])}"
            )
    _warn_of_words_outside(lm, lexicon, units.lexicon, path)
    return classes


def _warn_of_words_outside(lm: NgramModel, lexicon: Lexicon, own_lexicon: Lexicon, path: Path) -> None:
    if outside := [word for word in lexicon if word not in own_lexicon and word not in lm.numbers]:
        advice = case_hint(outside, lm.words) or " Add them to its text, or transcribe with --words."
        message = "%d new word(s) of %s are not in the LM, so the graph cannot write them: %s.%s"
        log.warning(message, len(outside), path, some_of(outside), advice)
