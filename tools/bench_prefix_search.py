"""Our prefix search against its peers on one core, on wav2vec 2.0's scores for dev-mini. Needs the `bench` extra.

DATA holds LibriSpeech/ and kaldi-librispeech/. The scores are made once, in WORK. All decoders keep 100 prefixes
within a beam of 10, and those that can skip units below a log-probability of -5.
"""

import gzip
import math
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from benchmarking import race, use_cores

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
WIDTH, BEAM, FLOOR, LM_WEIGHT, WORD_BONUS = 100, 10.0, -5.0, 0.5, 1.5

Decode = Callable[[np.ndarray], str]


def make_scores(corpus: LibriSpeech) -> tuple[list[str], dict[str, np.ndarray]]:
    """The labels, blank first, and each utterance's log-probabilities."""
    import soundfile
    import torch
    from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

    processor, model = Wav2Vec2Processor.from_pretrained(MODEL), Wav2Vec2ForCTC.from_pretrained(MODEL)
    vocabulary = processor.tokenizer.get_vocab()
    labels = ["<pad>", *(label for label in sorted(vocabulary) if len(label) == 1)]
    scores = {}
    with torch.no_grad():
        for utterance in corpus.utterances("dev-mini"):
            inputs = processor(soundfile.read(utterance.audio)[0], sampling_rate=16000, return_tensors="pt")
            logits = model(inputs.input_values).logits[0, :, [vocabulary[label] for label in labels]]
            scores[utterance.id] = logits.log_softmax(dim=1).contiguous().numpy()
    return ["", *(label.replace("|", " ") for label in labels[1:])], scores


def ours(labels: list[str], arpa: Path | None, beam: float = BEAM, floor: float = FLOOR) -> Decode:
    vocabulary = make_vocabulary(labels, read_arpa(arpa) if arpa else None, None, 10.0)
    weights = {"lm_weight": LM_WEIGHT, "word_bonus": WORD_BONUS} if arpa else {}
    options = PrefixOptions(WIDTH, beam, unit_floor=floor)._replace(**weights)  # type: ignore[arg-type]
    return lambda scores: "".join(
        [labels[unit] for unit in prefix_search(scores, vocabulary, options, 1).units[0].tolist()]
    )


def ctc_beam_decoder(labels: list[str], arpa: Path, words: list[str]) -> Decode:
    from ctc_beam_decoder import build_ctcdecoder

    decoder = build_ctcdecoder(labels, arpa, words, LM_WEIGHT, WORD_BONUS)
    return partial(decoder.decode, beam_width=WIDTH, beam_prune_logp=-BEAM, token_min_logp=FLOOR)


def flashlight(labels: list[str], arpa: Path, words: list[str]) -> Decode:
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    words, space = [*words, "<unk>"], labels.index(" ")
    lm, trie = KenLM(str(arpa), Dictionary(words)), fl.Trie(len(labels), space)
    for number, word in enumerate(words[:-1]):
        trie.insert([*map(labels.index, word), space], number, lm.score(lm.start(False), number)[1])
    trie.smear(fl.SmearingMode.MAX)
    weight = LM_WEIGHT * math.log(10)  # its LM scores are in base 10
    options = fl.LexiconDecoderOptions(
        WIDTH, len(labels), BEAM, weight, WORD_BONUS, -math.inf, 0, True, fl.CriterionType.CTC
    )
    decoder = fl.LexiconDecoder(options, trie, lm, space, 0, len(words) - 1, [], False)

    def decode(scores: np.ndarray) -> str:
        results = decoder.decode(scores.ctypes.data, *scores.shape)
        return " ".join(words[word] for word in results[0].words if word >= 0) if results else ""

    return decode


def fast_ctc_decode(labels: list[str], floor: float) -> Decode:
    from fast_ctc_decode import beam_search

    return lambda scores: beam_search(np.exp(scores), ["_", *labels[1:]], WIDTH, math.exp(floor))[0]


def main(data: Path, work: Path) -> None:
    corpus = LibriSpeech(CorpusConfig(root=data / "LibriSpeech"), work)
    if not (work / "wav2vec2.pickle").exists():
        (work / "wav2vec2.pickle").write_bytes(pickle.dumps(make_scores(corpus)))
    labels, scores = pickle.loads((work / "wav2vec2.pickle").read_bytes())
    arpa = work / "lm.arpa"  # KenLM wants it unpacked, and <unk> in lower case
    arpa.write_bytes(gzip.decompress((data / "kaldi-librispeech/lm.arpa.gz").read_bytes()).replace(b"<UNK>", b"<unk>"))
    words = [word for word in read_arpa(arpa).words if word not in SPECIAL_SYMBOLS]
    decoders = {
        "trigram: asrpipe": ours(labels, arpa),
        "trigram: ctc-beam-decoder": ctc_beam_decoder(labels, arpa, words),
        "trigram: flashlight-text": flashlight(labels, arpa, words),
        "trigram: asrpipe, no floor": ours(labels, arpa, floor=-math.inf),
        "no LM: asrpipe, no beam": ours(labels, None, beam=math.inf),
        "no LM: fast-ctc-decode": fast_ctc_decode(labels, FLOOR),
    }
    wide = ours(labels, arpa, math.inf, -math.inf)
    threads = race({str(n): partial(lambda n: list(map_in_threads(wide, scores.values(), n)), n) for n in (1, 2)}, 5)
    use_cores(1)
    references = {utterance.id: utterance.text.split() for utterance in corpus.utterances("dev-mini")}
    errors = {
        name: score(references, {k: decode(v).split() for k, v in scores.items()}, "")
        for name, decode in decoders.items()
    }
    seconds = race({name: partial(lambda d: list(map(d, scores.values())), d) for name, d in decoders.items()}, 3)
    frames = sum(map(len, scores.values()))
    rows = [[name, f"{frames / seconds[name] / 1000:.0f}", f"{errors[name].percent:.2f}"] for name in decoders]
    print(table(["decoder", "1000 frames/s", "%WER"], rows))
    print(f"two threads against one, without beam or floor: {threads['1'] / threads['2']:.2f}")
