"""Transcribing from Python."""

import os
from pathlib import Path

from asrpipe.inference.loading import load_system
from asrpipe.recognition.transcription import Recogniser, Transcript


class Transcriber:
    """A trained model that turns sound files into words.

        print(Transcriber("exp/demo").transcribe("talk.mp3").text)

    Args:
        checkpoint: The model: a checkpoint, an experiment's folder, or `hf:NAME`.
        decoder: The name of one of its decoders. By default, the one with the lowest WER on dev.
        graph: A graph folder to search instead. Without any graph, a CTC model is decoded greedily.
        device: `cpu`, `cuda`, `cuda:N`, `xla` or `auto`.
        trust_model: Run the plug-in code that a model from elsewhere carries.

    Raises:
        InputError: If the model cannot be read, or its parts do not belong together.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str],
        *,
        decoder: str | None = None,
        graph: str | os.PathLike[str] | None = None,
        device: str = "auto",
        trust_model: bool = False,
    ) -> None:
        system = load_system(checkpoint, device, trust_model)
        system.require_code()
        self._recogniser = Recogniser(system, system.choose_decoder(decoder, Path(graph) if graph else None))

    def transcribe(self, audio: str | os.PathLike[str], *, channel: int | None = None) -> Transcript:
        """The words of a sound file of any sample rate and length."""
        return self._recogniser.transcribe(Path(audio), channel)
