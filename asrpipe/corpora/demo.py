"""A small synthetic corpus of connected words, which needs no download."""

import importlib.util
import json
import random
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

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


class Demo(Corpus):
    note = "The speech is synthetic (eSpeak NG): these figures show that the pipeline works, not how well it hears."

    def subsets(self) -> list[str]:
        return [subset for subset in VOICES if not self.config.root or (self.folder(subset) / "text").exists()]

    def folder(self, subset: str) -> Path:
        return (self.config.root or self.home) / subset

    def fetch(self, subset: str) -> None:
        if not importlib.util.find_spec("espeakng_loader"):
            raise InputError("the demo's voices are not installed. In asrpipe's checkout, run: pip install '.[demo]'")
        log.info("  making synthetic speech with eSpeak NG")
        chance = random.Random(subset)
        with atomic_folder(self.folder(subset)) as folder:
            orders = {
                f"{voice}-{number:03d}": {
                    "voice": f"en-us+{voice}",
                    "text": " ".join(chance.choices(WORDS.split(), k=chance.randint(2, 6))),
                    "rate": chance.randint(140, 190),
                    "pitch": chance.randint(35, 65),
                }
                for voice in VOICES[subset].split()
                for number in range(UTTERANCES_PER_VOICE)
            }
            # eSpeak NG is under the GPL, so it runs as a program of its own.
            command = [sys.executable, "-P", str(Path(__file__).with_name("espeak.py")), str(folder)]
            done = subprocess.run(command, input=json.dumps(orders), text=True, capture_output=True)
            if done.returncode:
                raise RunError(f"speech synthesis failed with exit code {done.returncode}: {done.stderr[-500:]}")
            write_table(folder / "text", {utterance: order["text"] for utterance, order in orders.items()})

    def utterances(self, subset: str) -> Iterator[Utterance]:
        folder = self.folder(subset)
        for utterance, text in read_table(folder / "text").items():
            yield Utterance(utterance, utterance.partition("-")[0], f"{folder}/{utterance}.wav", text)
