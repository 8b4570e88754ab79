"""The released models with their graphs, and the recordings that the recognition benchmarks try them on."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import soundfile
from benchmarking import ASRPIPE, run

from asrpipe import Transcriber
from asrpipe.kaldi.tables import read_table, read_text
from asrpipe.scoring.wer import score

RATE = 16000


@cache
def read_set(folder: Path) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
    """A data directory's samples and transcripts."""
    audio = {key: soundfile.read(path, dtype="float32")[0] for key, path in read_table(folder / "wav.scp").items()}
    return audio, read_text(folder / "text")


def word_error_rate(references: Mapping[str, list[str]], text_of: Callable[[str], str]) -> float:
    return score(references, {key: text_of(key).split() for key in references}, "the references").percent


def joined(utterances: Iterable[np.ndarray], pause_seconds: float) -> np.ndarray:
    """One recording, with digital silence between the utterances."""
    pause = np.zeros(int(pause_seconds * RATE), np.float32)
    return np.concatenate([part for samples in utterances for part in (samples, pause)])


@dataclass(frozen=True)
class System:
    """A released checkpoint with a graph of one LM, whose weights are chosen on dev. Its files are made on demand."""

    name: str
    checkpoint: Path
    lm: Path
    dev: Path
    test: Path
    work: Path

    @cached_property
    def graph(self) -> Path:
        folder = self.work / self.name
        if not (folder / "results.json").exists():
            settings = [f"data.dev={self.dev}", f"lang.lm={self.lm}"]
            one_decoder = ["decoders.trigram=null", "decoders.flat=null", "decoders.graph={type: graph}"]
            run([*ASRPIPE, "evaluate", self.checkpoint, "--data", self.dev, "--out", folder, *settings, *one_decoder])
        return folder / "graph_graph"

    def exported(self, int8: bool = False) -> Path:
        folder = self.work / f"{self.name}_{'int8' if int8 else 'float'}"
        if not (folder / "model.json").exists():
            run([*ASRPIPE, "export", self.checkpoint, folder, "--graph", self.graph, *(["--int8"] if int8 else [])])
        return folder

    def with_torch(self, vad: bool = True) -> Transcriber:
        return Transcriber(self.checkpoint, graph=self.graph, vad=vad, threads=1)


def released_systems(data: Path, work: Path) -> dict[str, System]:
    an4, librispeech = work / "an4/data", work / "librispeech/data"
    trigram = work / "an4_trigram.arpa"
    if not trigram.exists():
        stage_0 = ["--stop-stage=0", f"cache_dir={work}/cache"]
        run([*ASRPIPE, "run", "an4/ctc", "--corpus", data / "an4", f"exp_dir={an4.parent}", *stage_0])
        sets = ["data.train=dev-mini", "data.dev=dev-mini", "data.test=[test-mini]", f"exp_dir={librispeech.parent}"]
        run([*ASRPIPE, "run", "librispeech/ctc", "--corpus", data / "LibriSpeech", *sets, *stage_0])
        run([*ASRPIPE, "lm", "train", an4 / "train/text", trigram, "--keyed", "--order=3"])
    an4_model, librispeech_lm = data / "models/an4.pt", data / "kaldi-librispeech/lm.arpa.gz"
    librispeech_sets = (librispeech / "dev-mini", librispeech / "test-mini")
    systems = [
        System("flat", an4_model, data / "an4/etc/an4.lm", an4 / "dev", an4 / "test", work),
        System("trigram", an4_model, trigram, an4 / "dev", an4 / "test", work),
        System("20k", data / "models/librispeech.pt", librispeech_lm, *librispeech_sets, work),
    ]
    return {system.name: system for system in systems}
