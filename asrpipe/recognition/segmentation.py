"""From a long recording, with a loose transcript or with none, to its stretches of speech and their text."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from asrpipe.alignment.aligner import Unalignable
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import DataDir
from asrpipe.recognition.aligned_text import AlignedText, TextAligner, TimedToken
from asrpipe.recognition.cutting import Stretch, cut
from asrpipe.recognition.recogniser import Recogniser
from asrpipe.recognition.system import TrainedSystem
from asrpipe.recognition.utterances import ScorableUtterance


class Segmentation(NamedTuple):
    """What has become of one long utterance."""

    key: str
    text: AlignedText
    stretches: list[Stretch]
    is_machine_made: bool = False
    is_by_ctc: bool = False
    why_unalignable: str | None = None
    is_whole: bool = False  # whether it is kept as it is, in place of its stretches

    @property
    def failure(self) -> str | None:
        """Why nothing of it is kept."""
        if self.is_whole or any(stretch.problem is None for stretch in self.stretches):
            return None
        if self.is_machine_made:
            return "no stretch of it is sure and long enough"
        return self.why_unalignable or "no stretch of it fits its text"

    def cut_along(self, text: AlignedText) -> "Segmentation":
        return self._replace(text=text, stretches=cut(text, self.is_by_ctc))

    def without(self, problem: str, has_it: Callable[[Stretch], bool]) -> "Segmentation":
        """Leave out the stretches that have a further problem."""
        stretches = [
            replace(stretch, problem=problem) if stretch.problem is None and has_it(stretch) else stretch
            for stretch in self.stretches
        ]
        return self._replace(stretches=stretches)


class UtteranceCutter:
    """A function from a long utterance to its Segmentation. One that has no text in `data` is transcribed."""

    def __init__(self, system: TrainedSystem, data: DataDir, decoder: str | None, graph: Path | None) -> None:
        transcripts = data.text or {}
        must_transcribe = len(transcripts) < len(data.speakers)
        self._system = system
        self._transcripts = transcripts
        self._align = TextAligner(system, transcripts.values()) if transcripts else None
        self._recogniser: Recogniser | None = None
        if not (must_transcribe or decoder or graph):
            return
        try:
            self._recogniser = Recogniser(system, system.choose_decoder(decoder, graph), vad=False)
        except InputError as error:  # a model without its graph still serves for the recordings that have text
            if decoder or graph:
                raise
            self._why_no_recogniser = str(error).removesuffix(".")

    def __call__(self, utterance: ScorableUtterance) -> Segmentation:
        transcript = self._transcripts.get(utterance.key)
        try:
            if transcript == "":
                raise Unalignable("the transcript is empty")
            if transcript is None:
                text = self._transcribe(utterance)
            else:
                assert self._align
                text = self._align(utterance, transcript)
        except Unalignable as reason:
            no_text = AlignedText(utterance.seconds, [], [], [])
            return Segmentation(utterance.key, no_text, [], why_unalignable=str(reason))
        is_ctc = not self._system.config.model.main_head.is_framewise
        return Segmentation(utterance.key, text, cut(text, is_ctc), transcript is None, is_ctc)

    def _transcribe(self, utterance: ScorableUtterance) -> AlignedText:
        if self._recogniser is None:
            raise Unalignable(f"there is no transcript, and none can be made: {self._why_no_recogniser}")
        words = []
        for frames in utterance.speech or []:
            search = self._recogniser.start_search()
            search.accept(utterance.scores(frames, self._recogniser.head))
            for segment in self._recogniser.segment(search.finish(), frames.start * self._system.frame_shift):
                words += segment.words
        if not words:
            raise Unalignable("there is no speech in the audio")
        tokens = [TimedToken(word, number, phones=[]) for number, word in enumerate(words)]
        return AlignedText(utterance.seconds, [word.word for word in words], tokens, misfits=[])
