"""The report's list of the worst training utterances: each transcript beside what the model hears."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrpipe.decoding.decode_folder import HYPOTHESES
from asrpipe.files import split_fields
from asrpipe.kaldi.tables import read_table, write_text_table
from asrpipe.lang.classes import Classes
from asrpipe.lang.units import Units
from asrpipe.lattices.weights import Weights
from asrpipe.pipeline.stages.fit import Fit, listed_scores
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.report.gather import compact_alignment
from asrpipe.scoring.edits import align_words
from asrpipe.scoring.scored_set import ScoredSet
from asrpipe.scoring.wer import Transcripts


def choose_listener(
    classes: Classes, decoders: Mapping[str, SystemDecoder], rows: Sequence[ScoredSet]
) -> SystemDecoder:
    """The decoder that tells what the model hears. Dev's rows come first in `rows`.

    It is greedy decoding if that spells words, since an LM may know the wrong transcript. Else it is the best on dev.
    """
    on_dev = [row for row in rows if row.set_name == rows[0].set_name and not row.is_in_phones]
    spells_words = isinstance(classes, Units) and classes.kind != "phone"
    if spells_words or not on_dev:
        return SystemDecoder.greedy()
    best = min(on_dev, key=lambda row: row.total.errors)
    return replace(decoders[best.decoder], chosen_weights=Weights(**best.weights))


def decode_listed(listener: SystemDecoder, classes: Classes, training_fit: Path, folder: Path, threads: int) -> None:
    """A job that writes the words of the utterances that `TrainingFit` has listed."""
    decoder = listener.open(classes)
    weights = listener.weights
    heard = {}
    for utterance, scores in listed_scores(training_fit):
        heard[utterance] = decoder.best(decoder.search(scores, weights, alternatives=False), weights)
    write_text_table(folder / HYPOTHESES, heard)


def training_section(fit: Fit, data: Path, heard: Transcripts, decoder: str) -> dict[str, Any]:
    """What the report shows of the training set, which is in the folder `data`."""
    text = read_table(data / "text")
    speakers = read_table(data / "utt2spk")
    listed = []
    for utterance, loss in fit.listed.items():
        edits = align_words(split_fields(text[utterance]), heard.get(utterance, []))
        alignment = compact_alignment(edits)
        listed.append({"id": utterance, "speaker": speakers[utterance], "loss": loss, "alignment": alignment})
    return fit._asdict() | {"listed": listed, "set": data.name, "decoder": decoder}
