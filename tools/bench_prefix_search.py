"""Our prefix search against its peers on one core, on wav2vec 2.0's scores for dev-mini. Needs the `bench` extra.

usage: python tools/bench_decoders.py DATA WORK prefix_search

DATA holds LibriSpeech/ and kaldi-librispeech/. The scores are made once, in WORK. All decoders keep 100 prefixes
within a beam of 10, and those that are able to also skip units below a log-probability of -5.
"""

import gzip
import math
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from benchmarking import median_seconds, two_thread_speedup, use_cores

from asrpipe.config.data import CorpusConfig
from asrpipe.corpora.librispeech import LibriSpeech
from asrpipe.decoding.prefix_search import PrefixOptions, prefix_search
from asrpipe.decoding.vocabulary import make_vocabulary
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.ngram import SPECIAL_SYMBOLS
from asrpipe.markdown import table
from asrpipe.scoring.wer import score
from asrpipe.workers import map_in_threads

MODEL = "facebook/wav2vec2-base-960h"
WIDTH = 100
BEAM = 10.0
FLOOR = -5.0
LM_WEIGHT = 0.5
WORD_BONUS = 1.5
UNKNOWN_PENALTY = 10.0

Decode = Callable[[np.ndarray], str]  # from log-probabilities [frames, labels] to text


def make_scores(corpus: LibriSpeech) -> tuple[list[str], dict[str, np.ndarray]]:
    """Return the labels, with the blank first, and each utterance's log-probabilities [frames, labels]."""
    import soundfile
    import torch
    from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

    processor = Wav2Vec2Processor.from_pretrained(MODEL)
    model = Wav2Vec2ForCTC.from_pretrained(MODEL)
    vocabulary = processor.tokenizer.get_vocab()
    characters = [token for token in sorted(vocabulary) if len(token) == 1]
    columns = [vocabulary[token] for token in ["<pad>", *characters]]
    scores = {}
    with torch.no_grad():
        for utterance in corpus.utterances("dev-mini"):
            samples, _ = soundfile.read(utterance.audio)
            inputs = processor(samples, sampling_rate=16000, return_tensors="pt")
            logits = model(inputs.input_values).logits[0, :, columns]
            scores[utterance.id] = logits.log_softmax(dim=1).contiguous().numpy()
    labels = [character.replace("|", " ") for character in characters]
    return ["", *labels], scores


def ours(labels: list[str], arpa: Path | None, beam: float = BEAM, floor: float = FLOOR) -> Decode:
    lm = read_arpa(arpa) if arpa else None
    vocabulary = make_vocabulary(labels, lm, lexicon=None, unknown_penalty=UNKNOWN_PENALTY)
    options = PrefixOptions(WIDTH, beam, unit_floor=floor)
    if arpa:
        options = options._replace(lm_weight=LM_WEIGHT, word_bonus=WORD_BONUS)

    def decode(scores: np.ndarray) -> str:
        best_units = prefix_search(scores, vocabulary, options, 1).units[0]
        return "".join([labels[unit] for unit in best_units.tolist()])

    return decode


def ctc_beam_decoder(labels: list[str], arpa: Path, words: list[str]) -> Decode:
    from ctc_beam_decoder import build_ctcdecoder

    decoder = build_ctcdecoder(labels, arpa, words, LM_WEIGHT, WORD_BONUS)
    return partial(decoder.decode, beam_width=WIDTH, beam_prune_logp=-BEAM, token_min_logp=FLOOR)


def flashlight(labels: list[str], arpa: Path, words: list[str]) -> Decode:
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    unknown_id = len(words)
    words = [*words, "<unk>"]
    blank = 0
    space = labels.index(" ")
    lm = KenLM(str(arpa), Dictionary(words))
    trie = fl.Trie(len(labels), space)
    for word_id, word in enumerate(words[:unknown_id]):
        spelling = [labels.index(character) for character in word]
        _, unigram_score = lm.score(lm.start(False), word_id)
        trie.insert([*spelling, space], word_id, unigram_score)
    trie.smear(fl.SmearingMode.MAX)
    options = fl.LexiconDecoderOptions(
        WIDTH,
        len(labels),  # the labels that are tried on each frame
        BEAM,
        LM_WEIGHT * math.log(10),  # its LM scores are in base 10
        WORD_BONUS,
        -math.inf,  # the score of an unknown word
        0,  # the score of silence
        True,  # add the probabilities of merged hypotheses
        fl.CriterionType.CTC,
    )
    decoder = fl.LexiconDecoder(options, trie, lm, space, blank, unknown_id, [], False)

    def decode(scores: np.ndarray) -> str:
        results = decoder.decode(scores.ctypes.data, *scores.shape)
        return " ".join(words[word] for word in results[0].words if word >= 0) if results else ""

    return decode


def fast_ctc_decode(labels: list[str], floor: float) -> Decode:
    from fast_ctc_decode import beam_search

    def decode(scores: np.ndarray) -> str:
        text, _ = beam_search(np.exp(scores), ["_", *labels[1:]], WIDTH, math.exp(floor))
        return text

    return decode


def decode_all(decode: Decode, scores: dict[str, np.ndarray]) -> list[str]:
    return [decode(matrix) for matrix in scores.values()]


def main(data: Path, work: Path) -> None:
    corpus = LibriSpeech(CorpusConfig(root=data / "LibriSpeech"), work)
    stored_scores = work / "wav2vec2.pickle"
    if not stored_scores.exists():
        stored_scores.write_bytes(pickle.dumps(make_scores(corpus)))
    labels, scores = pickle.loads(stored_scores.read_bytes())

    # KenLM wants the model unpacked, and <unk> in lower case.
    arpa = work / "lm.arpa"
    arpa_bytes = gzip.decompress((data / "kaldi-librispeech/lm.arpa.gz").read_bytes())
    arpa.write_bytes(arpa_bytes.replace(b"<UNK>", b"<unk>"))
    words = [word for word in read_arpa(arpa).words if word not in SPECIAL_SYMBOLS]
    decoders = {
        "trigram: asrpipe": ours(labels, arpa),
        "trigram: ctc-beam-decoder": ctc_beam_decoder(labels, arpa, words),
        "trigram: flashlight-text": flashlight(labels, arpa, words),
        "trigram: asrpipe, no floor": ours(labels, arpa, floor=-math.inf),
        "no LM: asrpipe, no beam": ours(labels, None, beam=math.inf),
        "no LM: fast-ctc-decode": fast_ctc_decode(labels, FLOOR),
    }
    unpruned = ours(labels, arpa, beam=math.inf, floor=-math.inf)
    speedup = two_thread_speedup(lambda threads: list(map_in_threads(unpruned, scores.values(), threads)))

    use_cores(1)
    references = {utterance.id: utterance.text.split() for utterance in corpus.utterances("dev-mini")}
    wers = {}
    for name, decode in decoders.items():
        hypotheses = {key: decode(matrix).split() for key, matrix in scores.items()}
        wers[name] = score(references, hypotheses, "").percent
    runs = {name: partial(decode_all, decode, scores) for name, decode in decoders.items()}
    seconds = median_seconds(runs, rounds=3)
    frames = sum(len(matrix) for matrix in scores.values())
    rows = [[name, f"{frames / seconds[name] / 1000:.0f}", f"{wers[name]:.2f}"] for name in decoders]
    print(table(["decoder", "1000 frames/s", "%WER"], rows))
    print(f"two threads against one, without beam or floor: {speedup:.2f}")
