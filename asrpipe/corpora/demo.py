"""A small synthetic corpus of connected words, which needs no download."""

import importlib.util
import json
import random
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asrpipe.corpora.corpus import Corpus, Utterance
from asrpipe.errors import InputError, RunError
from asrpipe.files import atomic_folder
from asrpipe.kaldi.tables import read_table, write_table
from asrpipe.progress import log

WORDS = "ZERO ONE TWO THREE FOUR FIVE SIX SEVEN EIGHT NINE YES NO GO STOP LEFT RIGHT"
VOICES = {  # variants of eSpeak NG's American English; no voice is in two sets
    "train": "m1 m2 m3 m4 m7 f1 f2 f4 Andy Annie Denis Gene Lee Mario adam belinda david edward iven john klatt "
    "klatt3 max michel paul quincy rob steph travis zac",
    "dev": "m5 f5 Hugo linda",
    "test": "m6 f3 Michael anika benjamin robert",
}
UTTERANCES_PER_VOICE = 20

# The lowest and the highest value that an utterance can draw.
_LENGTH_RANGE = (2, 6)  # in words
_RATE_RANGE = (140, 190)  # in words per minute
_PITCH_RANGE = (35, 65)  # eSpeak NG's default is 50

_STDERR_CHARACTERS_SHOWN = 500


class Demo(Corpus):
    """A corpus of digits and commands that eSpeak NG speaks. To fetch a subset is to synthesise it."""

    note = "The speech is synthetic (eSpeak NG): these figures show that the pipeline works, not how well it hears."

    def subsets(self) -> list[str]:
        if not self.config.root:
            return list(VOICES)
        return [subset for subset in VOICES if (self.folder(subset) / "text").exists()]

    def folder(self, subset: str) -> Path:
        return (self.config.root or self.cache_folder) / subset

    def fetch(self, subset: str) -> None:
        if not importlib.util.find_spec("espeakng_loader"):
            raise InputError("the demo's voices are not installed. In asrpipe's checkout, run: pip install '.[demo]'")
        log.info("  making synthetic speech with eSpeak NG")
        requests = _draw_requests(subset)
        with atomic_folder(self.folder(subset)) as folder:
            _synthesise(requests, folder)
            write_table(folder / "text", {utterance: request["text"] for utterance, request in requests.items()})

    def utterances(self, subset: str) -> Iterator[Utterance]:
        folder = self.folder(subset)
        for utterance, text in read_table(folder / "text").items():
            voice = utterance.partition("-")[0]
            yield Utterance(utterance, speaker=voice, audio=f"{folder}/{utterance}.wav", text=text)


def _draw_requests(subset: str) -> dict[str, dict[str, Any]]:
    """What to say in each utterance, and how, as espeak.py reads it. The subset's name is the random seed."""
    rng = random.Random(subset)
    requests = {}
    for voice in VOICES[subset].split():
        for number in range(UTTERANCES_PER_VOICE):
            length = rng.randint(*_LENGTH_RANGE)
            requests[f"{voice}-{number:03d}"] = {
                "voice": f"en-us+{voice}",
                "text": " ".join(rng.choices(WORDS.split(), k=length)),
                "rate": rng.randint(*_RATE_RANGE),
                "pitch": rng.randint(*_PITCH_RANGE),
            }
    return requests


def _synthesise(requests: dict[str, dict[str, Any]], folder: Path) -> None:
    """Write a sound file for each request. eSpeak NG is under the GPL, so it runs as a program of its own."""
    script = Path(__file__).with_name("espeak.py")
    command = [sys.executable, "-P", str(script), str(folder)]
    process = subprocess.run(command, input=json.dumps(requests), text=True, capture_output=True)
    if process.returncode:
        stderr_tail = process.stderr[-_STDERR_CHARACTERS_SHOWN:]
        raise RunError(f"speech synthesis failed with exit code {process.returncode}: {stderr_tail}")
