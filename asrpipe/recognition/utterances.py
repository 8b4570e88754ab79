"""The utterances of a data directory as a model scores them, a stretch at a time, so that they may last for hours."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from asrpipe.audio import segment_blocks
from asrpipe.data.sampler import ceil_div
from asrpipe.features.online import OnlineFeatures
from asrpipe.features.recording_cmvn import RecordingCmvn
from asrpipe.features.spectral import FeatureExtractor
from asrpipe.features.store import FeatureStore
from asrpipe.features.transforms import as_model_input, cmvn_stats
from asrpipe.kaldi.datadir import Recording
from asrpipe.progress import Progress
from asrpipe.recognition.detector import SpeechDetector, installed_detector
from asrpipe.recognition.online_scores import context_of
from asrpipe.recognition.segmenters import DEFAULT_PAUSE, SpeechSegmenter
from asrpipe.recognition.system import TrainedSystem
from asrpipe.workers import map_in_threads

BLOCK_ROWS = 100_000
UNLIMITED_CONTEXT_SECONDS = 2  # what a network gets on each side of a stretch, if it would see the whole utterance


@dataclass(frozen=True)
class ScorableUtterance:
    """An utterance's [frames, classes]. Slicing it runs the network on that stretch."""

    key: str
    system: TrainedSystem
    features: np.ndarray  # before CMVN; perhaps mapped from a file
    normaliser: np.ndarray | None
    speech: list[slice] | None = None  # the frames in which the detector has found it, if it was asked

    def __len__(self) -> int:
        return ceil_div(len(self.features), self.system.scorer.shape.subsampling)

    def __getitem__(self, frames: slice) -> np.ndarray:
        return self.scores(frames)

    def scores(self, frames: slice, head: str | None = None) -> np.ndarray:
        """A head's scores, by default the main one's."""
        options, (_, subsampling, stride, context) = self.system.config.features, self.system.scorer.shape
        start, end, _ = frames.indices(len(self))
        unlimited = round(UNLIMITED_CONTEXT_SECONDS * 1000 / options.frame_shift)
        left, right = context_of(self.system) if context else (unlimited, unlimited)
        first_input = max(0, (start * subsampling - left) // stride * stride)
        window = np.array(self.features[first_input : ceil_div(end * subsampling, stride) * stride + right])
        scores = self.system.scores_of(as_model_input(window, self.normaliser, options), head)
        if not len(scores):  # wav2vec 2.0 needs a few hundred samples, and gives a frame less than the others
            return np.zeros((end - start, scores.shape[1]), np.float32)
        return scores.take(np.arange(start, end) - first_input // subsampling, axis=0, mode="clip")

    @property
    def seconds(self) -> float:
        return len(self) * self.system.frame_shift


def stored_utterances(system: TrainedSystem, store: FeatureStore) -> Iterator[ScorableUtterance]:
    """Those of a store, normalised as in training."""
    for index, key in enumerate(store.keys):
        features = store.read(index)
        yield ScorableUtterance(key, system, features, store.normaliser(index, features))


def recorded_utterances(
    system: TrainedSystem,
    recordings: Sequence[Recording],
    speakers: Mapping[str, str],
    channel: int | None,
    scratch: Path,
    threads: int,
) -> Iterator[ScorableUtterance]:
    """Those of some recordings, in the order of their ids. CMVN counts only each speaker's speech.

    Their features wait in `scratch`.
    """
    options = system.config.features
    extractor = FeatureExtractor(options)
    cmvn = RecordingCmvn(options, extractor, system.card.feature_stats, speech_only=True)
    detector = SpeechDetector(system.detector_file or installed_detector())
    file_numbers = count()

    def new_extraction() -> _Extraction:
        segmenter = SpeechSegmenter(detector, options.sample_frequency, DEFAULT_PAUSE)
        return _Extraction(scratch / f"{next(file_numbers)}.features", extractor, segmenter)

    def extract(progress: Progress, recording: Recording) -> dict[str, _ExtractedFeatures]:
        open_ones: dict[str, _Extraction] = defaultdict(new_extraction)
        finished = {}
        for segment, samples, is_last in segment_blocks(recording, options.sample_frequency, channel):
            open_ones[segment.utterance].accept(samples, is_last)
            progress.advance(round(len(samples) / options.sample_frequency))
            if is_last:
                finished[segment.utterance] = open_ones.pop(segment.utterance).finish()
        return finished

    extracted: dict[str, _ExtractedFeatures] = {}
    with Progress("find speech", None, "s") as progress:
        for finished in map_in_threads(partial(extract, progress), recordings, threads):
            extracted |= finished
    speaker_stats: dict[str, np.ndarray] = defaultdict(cmvn.no_stats)
    for key, utterance in extracted.items():
        speaker_stats[speakers[key]] += utterance.stats
    for key, utterance in sorted(extracted.items()):
        normaliser = cmvn.normaliser(speaker_stats[speakers[key]], utterance.stats)
        subsampling = system.scorer.shape.subsampling
        speech = [slice(frames.start // subsampling, frames.stop // subsampling) for frames in utterance.speech]
        yield ScorableUtterance(key, system, _mapped(utterance.path, options.dim), normaliser, speech)


@dataclass(frozen=True)
class _ExtractedFeatures:
    """An utterance's features in a file, with the statistics of its speech; or of all of it, if it has none."""

    path: Path
    stats: np.ndarray
    speech: list[slice]


@dataclass
class _Extraction:
    """One utterance while its samples arrive. All its features are kept, and the detector says which are speech."""

    path: Path
    extractor: FeatureExtractor
    segmenter: SpeechSegmenter
    _speech: dict[int, int] = field(default_factory=lambda: defaultdict(int))  # numbers of samples, by the first

    def __post_init__(self) -> None:
        self._features = OnlineFeatures(self.extractor)

    def accept(self, samples: np.ndarray, is_last: bool) -> None:
        with open(self.path, "ab") as file:
            file.write(self._features.accept(samples, is_last).tobytes())
        for part in self.segmenter.accept(samples, is_last):
            self._speech[part.segment_start] += len(part.samples)

    def finish(self) -> _ExtractedFeatures:
        options = self.extractor.options
        features, shift = _mapped(self.path, options.dim), options.window_shift
        speech = [slice(start // shift, (start + length) // shift) for start, length in self._speech.items()]
        stretches = [features[frames] for frames in speech] or np.array_split(features, 1 + len(features) // BLOCK_ROWS)
        return _ExtractedFeatures(self.path, np.sum(list(map(cmvn_stats, stretches)), axis=0), speech)


def _mapped(path: Path, dim: int) -> np.ndarray:
    if not path.stat().st_size:
        return np.zeros((0, dim), np.float32)
    return np.memmap(path, np.float32, "r").reshape(-1, dim)
