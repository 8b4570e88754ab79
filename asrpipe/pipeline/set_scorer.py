"""From the folders of a decoded set to its error rates."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from asrpipe.audio.conditions import CONDITIONS
from asrpipe.decoding.decode_folder import HYPOTHESES, WEIGHTS
from asrpipe.features.store import stored_options
from asrpipe.files import read_json, read_lines, split_fields
from asrpipe.kaldi.tables import read_table, read_text
from asrpipe.lang.classes import Classes, load_classes, with_lexicon_of
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.units import Units
from asrpipe.pipeline.plan import PlannedClasses
from asrpipe.pipeline.stages.robustness import TITLES, hypotheses_file
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.report import gather
from asrpipe.scoring.causes import KnownWords
from asrpipe.scoring.phones import as_phones
from asrpipe.scoring.scored_set import ScoredSet
from asrpipe.scoring.wer import Transcripts, score

ROBUSTNESS_VERSION = 1


class DecodedSet(NamedTuple):
    """One row of the results: a set as one decoder decoded it."""

    set_name: str
    decoder: SystemDecoder
    folder: Path
    data: Path
    features: Path
    scores: Path
    phone_units: Path | None  # if the hypotheses are phones, the folder with the lexicon for the references
    robustness: Path | None  # the folder with its words under each condition, if that is tested

    @property
    def has_references(self) -> bool:
        text = self.data / "text"
        return text.exists() and any(read_text(text).values())

    def seconds(self) -> dict[str, float]:
        """The length of each utterance."""
        frame_shift = stored_options(self.features).frame_shift / 1000
        frames = read_table(self.features / "utt2num_frames")
        return {utterance: round(int(count) * frame_shift, 2) for utterance, count in frames.items()}


@dataclass
class SetScorer:
    """The scorer of one model's decoded sets. It compares words after `normalise`, and knows which could be written."""

    decodes: list[DecodedSet]
    normalise: Normaliser
    planned_classes: PlannedClasses
    training_data: Path | None

    @cached_property
    def classes(self) -> Classes:
        return with_lexicon_of(self.planned_classes.load(), load_classes(self.decodes[0].scores))

    @property
    def decoders(self) -> dict[str, SystemDecoder]:
        return {decode.decoder.name: decode.decoder for decode in self.decodes}

    def score(self, decode: DecodedSet) -> ScoredSet:
        references: Transcripts = read_text(decode.data / "text")
        hypotheses: Transcripts = read_text(decode.folder / HYPOTHESES)
        known_words = None
        if decode.phone_units:
            units = Units.load(decode.phone_units)
            references = as_phones(references, units, self.normalise, may_be_phones=False)
            hypotheses = as_phones(hypotheses, units, self.normalise, may_be_phones=True)
        else:
            hypotheses = {key: self.normalise(words) for key, words in hypotheses.items()}
            known_words = KnownWords(self._vocabularies[decode.decoder.name], self._training_words)
        return ScoredSet(
            decode.set_name,
            decode.decoder.name,
            references,
            hypotheses,
            read_table(decode.data / "utt2spk"),
            known_words,
            read_json(decode.folder / WEIGHTS) if (decode.folder / WEIGHTS).exists() else {},
            gather.sweep_points(decode.folder),
            gather.swept_rate(decode.folder),
        )

    def robustness(self) -> dict[str, Any] | None:
        """The content of robustness.json, or None if no set with transcripts was tested."""
        rows = []
        for decode in self.decodes:
            if decode.robustness and decode.has_references:
                rates = {name: self._wer_of(hypotheses_file(decode.robustness, name), decode) for name in CONDITIONS}
                rows.append({"set": decode.set_name, "decoder": decode.decoder.name, "wer": rates})
                titles = read_json(decode.robustness / TITLES)
        return {"version": ROBUSTNESS_VERSION, "conditions": titles, "rows": rows} if rows else None

    def _wer_of(self, hypotheses: Path, decode: DecodedSet) -> float:
        words = {key: self.normalise(words) for key, words in read_text(hypotheses).items()}
        return round(score(read_text(decode.data / "text"), words, str(decode.data / "text")).percent, 2)

    @cached_property
    def _vocabularies(self) -> dict[str, set[str] | None]:
        """The words that each decoder can write, as they are scored."""
        vocabularies = {name: decoder.vocabulary(self.classes) for name, decoder in self.decoders.items()}
        return {name: None if words is None else self._normalised(words) for name, words in vocabularies.items()}

    @cached_property
    def _training_words(self) -> set[str] | None:
        if self.training_data is None:
            return None
        words = {word for _, line in read_lines(self.training_data / "text") for word in split_fields(line)[1:]}
        return words | self._normalised(words)  # an evaluation may have text settings of its own

    def _normalised(self, words: Iterable[str]) -> set[str]:
        return {part for word in words for part in self.normalise([word])}
