"""The WERs of the released models on whole recordings, on streams, and after export.

usage: python tools/bench_recordings.py DATA WORK [dev]      with `dev`, AN4's dev set takes the place of its test set
"""

import sys
from collections.abc import Callable
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
from benchmarking import use_cores
from recognition_data import RATE, System, joined, read_set, released_systems, word_error_rate

from asrpipe import Transcriber
from asrpipe.markdown import table

ADDED_SECONDS = 5
NOISE_DECIBELS = -25  # beside the file's own level
CHUNK = RATE // 10


def zeros(samples: np.ndarray) -> np.ndarray:
    return np.zeros(ADDED_SECONDS * RATE, np.float32)


def noise(samples: np.ndarray) -> np.ndarray:
    level = samples.std() * 10 ** (NOISE_DECIBELS / 20)
    return np.random.default_rng(len(samples)).normal(0, level, ADDED_SECONDS * RATE).astype(np.float32)


PADDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "zeros before": lambda samples: np.concatenate([zeros(samples), samples]),
    "zeros after": lambda samples: np.concatenate([samples, zeros(samples)]),
    "noise before": lambda samples: np.concatenate([noise(samples), samples]),
    "noise after": lambda samples: np.concatenate([samples, noise(samples)]),
}


def as_file(model: Transcriber, samples: np.ndarray) -> str:
    return model.transcribe(samples, RATE).text


def as_stream(model: Transcriber, samples: np.ndarray) -> str:
    stream = model.stream(RATE)
    for start in range(0, len(samples), CHUNK):
        stream.accept(samples[start : start + CHUNK])
    return stream.finish().text


def wer_of(folder: Path, recognise: Callable[[np.ndarray], str]) -> str:
    audio, references = read_set(folder)
    return f"{word_error_rate(references, lambda key: recognise(audio[key])):.2f}"


def wer_of_chapters(folder: Path, recognise: Callable[[np.ndarray], str]) -> str:
    audio, references = read_set(folder)
    chapters = {name: list(keys) for name, keys in groupby(sorted(audio), lambda key: key.rpartition("-")[0])}
    texts = {name: [word for key in keys for word in references[key]] for name, keys in chapters.items()}
    return f"{word_error_rate(texts, lambda name: recognise(joined(map(audio.__getitem__, chapters[name]), 0.5))):.2f}"


def measure(system: System, folder: Path, is_an4: bool) -> dict[str, str]:
    exported = Transcriber(system.exported(), threads=1)
    column = {
        "torch, no detector": wer_of(folder, partial(as_file, system.with_torch(vad=False))),
        "torch": wer_of(folder, partial(as_file, system.with_torch())),
        "exported": wer_of(folder, partial(as_file, exported)),
        "exported, int8": wer_of(folder, partial(as_file, Transcriber(system.exported(int8=True), threads=1))),
        "exported, streamed": wer_of(folder, partial(as_stream, exported)),
    }
    if not is_an4:
        return column | {"chapters": wer_of_chapters(folder, partial(as_file, exported))}
    for name, pad in PADDINGS.items():
        column[name] = wer_of(folder, lambda samples, pad=pad: as_file(exported, pad(samples)))  # type: ignore[misc]
    return column


def main(data: Path, work: Path, on_dev: bool) -> None:
    use_cores(1)
    columns = {}
    for name, system in released_systems(data, work).items():
        is_an4 = name != "20k"
        columns[name] = measure(system, system.test if is_an4 and not on_dev else system.dev, is_an4)
        model = Transcriber(system.exported())
        clips = (data / "noise").iterdir()
        columns[name]["words in the noise clips"] = str(sum(len(model.transcribe(path).words) for path in clips))
    rows = dict.fromkeys(row for column in columns.values() for row in column)
    print(table(["", *columns], [[row, *(column.get(row, "") for column in columns.values())] for row in rows]))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute(), on_dev=sys.argv[3:] == ["dev"])
