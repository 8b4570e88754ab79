"""From a checkpoint and sound files to words."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from asrpipe.audio import resampled_blocks
from asrpipe.config.decoders import DecoderConfig
from asrpipe.config.features import AUDIO
from asrpipe.config.section import absolute
from asrpipe.data.batching import HostBatch
from asrpipe.decoding.decoder import Decoder
from asrpipe.decoding.decoders import make_decoder
from asrpipe.decoding.grid import Grid, Weights
from asrpipe.decoding.sweep import Spool
from asrpipe.errors import InputError, nearest
from asrpipe.features.pieces import cut_at_pauses
from asrpipe.features.spectral import Extractor
from asrpipe.features.transforms import as_model_input, cmvn_stats, mean_and_scale
from asrpipe.files import read_json
from asrpipe.lang.units import Units
from asrpipe.pipeline.decode import WEIGHTS
from asrpipe.pipeline.standalone import experiment_of, latest_config, tuned_decode
from asrpipe.progress import log
from asrpipe.training.inference import TrainedModel

PRIOR_SECONDS = 2.0  # of the training set's statistics, which a file's own are steadied with


@dataclass(frozen=True)
class Word:
    word: str
    start: float  # in seconds
    end: float
    confidence: float | None


@dataclass(frozen=True)
class Transcript:
    words: list[Word]
    seconds: float

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)


class Transcriber:
    """Beside its experiment, a checkpoint uses one of that experiment's decoders, with the weights chosen on dev.

    Args:
        decoder: Its name. By default the one with the lowest dev WER.
        graph: A graph folder to use instead, for a checkpoint alone. Without either, CTC is decoded greedily.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str],
        *,
        decoder: str | None = None,
        graph: str | os.PathLike[str] | None = None,
        device: str = "auto",
    ) -> None:
        experiment = experiment_of(absolute(Path(checkpoint)))
        latest = latest_config(experiment) if experiment else None
        self._trained = TrainedModel(Path(checkpoint), device, latest.priors if latest else None)
        config, classes = self._trained.card.config, self._trained.card.main_classes
        if config.features.streams != [AUDIO]:
            raise InputError(f"{checkpoint} was trained on scp files, not on audio. Use 'asrpipe evaluate --data'.")
        self._options, self._extractor = config.features, Extractor(config.features)
        decoders = (latest or config).decoders
        if decoder and decoder not in decoders:
            raise InputError(f"there is no decoder '{decoder}'. {nearest(decoder, decoders)}")
        name = decoder or _best_decoder(experiment, list(decoders))
        settings, folder, tuned = decoders[name], Path(graph) if graph else None, None
        if graph:
            settings = settings.model_copy(update={"type": "graph", "rescore_lm": None})
        elif experiment and latest and (experiment / f"graph_{name}").is_dir():
            folder, tuned = experiment / f"graph_{name}", tuned_decode(experiment, latest, name)
        elif not isinstance(classes, Units):
            raise InputError(f"{checkpoint} is a hybrid model, which needs its graph. Name the folder with --graph.")
        elif settings.type != "greedy":
            what = "phones" if classes.kind == "phone" else "words without an LM"
            log.warning("the graph of %s is not at hand, so these are %s. Name one with --graph", name, what)
            settings = DecoderConfig(type="greedy")
        self._decoder: Decoder[Any] = make_decoder(settings, folder, classes)
        middle = Grid.of(settings.lm_weights, settings.word_penalties).middle
        self._weights = Weights(**read_json(tuned / WEIGHTS)) if tuned else middle

    def transcribe(self, audio: str | os.PathLike[str], *, channel: int | None = None) -> Transcript:
        """A sound file of any rate and length. Its features wait on the disk while its statistics are gathered."""
        rate, stats, starts = self._options.sample_frequency, np.zeros((2, self._options.dim + 1)), [0.0]

        def features(pieces: Iterable[np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
            for piece in pieces:
                starts.append(starts[-1] + len(piece) / rate)
                stats[:] += cmvn_stats(matrix := self._extractor(piece))
                yield "", matrix

        pieces = cut_at_pauses(resampled_blocks(Path(audio), rate, channel), rate)
        with Spool(features(pieces), Path(tempfile.gettempdir())) as spool:
            stats = self._steadied(stats)
            timed = zip(starts, spool, strict=False)
            return Transcript([word for start, (_, x) in timed for word in self._words(x, stats, start)], starts[-1])

    def _steadied(self, stats: np.ndarray) -> np.ndarray:
        """A short file says little about its speaker's spectrum, but the training set says nothing about its gain."""
        noise = np.random.default_rng(0).normal(0, 1000, self._options.sample_frequency).astype(np.float32)
        louder = (self._extractor(2 * noise) - self._extractor(noise)).mean(axis=0)  # what gain does to the features
        (own, _), (mean, scale) = (
            mean_and_scale(s, True).astype(float) for s in (stats, self._trained.card.feature_stats)
        )
        mean += louder * ((own - mean) @ louder) / (louder @ louder)
        frames = PRIOR_SECONDS * 1000 / self._options.frame_shift
        return stats + frames * np.array([[*mean, 1], [*(mean**2 + scale**-2), 0]])

    def _words(self, features: np.ndarray, speaker_stats: np.ndarray, start: float) -> list[Word]:
        if not len(features):
            return []
        options, trained = self._options, self._trained
        stats = {"speaker": speaker_stats, "utterance": cmvn_stats(features), "global": trained.card.feature_stats}
        normaliser = mean_and_scale(stats[options.cmvn], options.norm_vars) if options.cmvn in stats else None
        batch = HostBatch(
            as_model_input(features, normaliser, options)[None], np.array([len(features)]), {}, np.zeros(1, int)
        )
        [(_, scores)] = trained.batch_scores(iter([batch]))
        found = self._decoder.search(scores[trained.model.main_head], self._weights)
        return [
            Word(word, round(start + first * trained.frame_shift, 3), round(start + end * trained.frame_shift, 3), sure)
            for word, first, end, sure in self._decoder.timed(found, self._weights)
        ]


def _best_decoder(experiment: Path | None, names: list[str]) -> str:
    rows = read_json(experiment / "results.json") if experiment and (experiment / "results.json").exists() else []
    on_dev = {row["decoder"]: row["wer"] for row in rows if row["set"] == rows[0]["set"] and row["unit"] == "word"}
    return min(names, key=lambda name: on_dev.get(name, np.inf))
