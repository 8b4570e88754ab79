"""Stage 6: a Kaldi-style folder for each decoder and set. Weights are chosen on dev, and only applied elsewhere."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrpipe.config.decoders import DecoderConfig
from asrpipe.config.text import TextConfig
from asrpipe.decoding.decode_folder import DecodeJob
from asrpipe.decoding.decoder import Decoder
from asrpipe.decoding.decoders import make_decoder
from asrpipe.decoding.grid import Grid, Weights
from asrpipe.decoding.sweep import Searches
from asrpipe.errors import InputError, some_of
from asrpipe.files import read_json, write_json
from asrpipe.kaldi.tables import read_text
from asrpipe.lang.classes import load_classes
from asrpipe.lang.normalise import Normaliser
from asrpipe.pipeline.evaluate import main_scores
from asrpipe.pipeline.executor import Part
from asrpipe.pipeline.record import Inputs, content, inputs_of, summarised, text_settings
from asrpipe.pipeline.task import Context, Task
from asrpipe.progress import log

WEIGHTS, SEARCHES = "weights.json", "searches"
_IN_THE_GRAPH = {"lm", "lm_order", "graph", "rescore_lm", "lexicon"}  # known by content there, not by path


@dataclass
class Decode(Task):
    stage = "decode"

    scores: Path
    config: DecoderConfig
    text: Path  # which need not exist
    normalisation: TextConfig
    graph: Path | None = None  # without one, greedy
    tune: bool = False
    tuned: Path | None = None  # dev's decode folder; with neither, the middle of the grid is used

    def inputs(self) -> Inputs:
        inputs: Inputs = {"scores": summarised(inputs_of(self.scores))}
        if self.graph:
            inputs["graph"] = summarised(inputs_of(self.graph))
            inputs["decoder"] = self.config.model_dump(mode="json", exclude=_IN_THE_GRAPH)
            inputs["text"] = self.text.exists() and content(self.text)
            inputs |= text_settings(self.normalisation)
            inputs |= {"tune": True} if self.tune else self._given_weights()._asdict()
        return inputs

    @property
    def _grid(self) -> Grid:
        return Grid.of(self.config.lm_weights, self.config.word_penalties, self.config.caution)

    def _given_weights(self) -> Weights:
        return Weights(**read_json(self.tuned / WEIGHTS)) if self.tuned and self.graph else self._grid.middle

    def build(self, folder: Path, context: Context) -> None:
        config, scores = self.config, main_scores(self.scores)
        text = read_text(self.text) if self.graph and self.text.exists() else {}
        if self.tune and text and (unknown := [key for key in scores if key not in text]):
            raise InputError(f"the scores are stale: {some_of(unknown)} no longer have text. Run from --stage 1.")
        job = DecodeJob(
            self._decoder(),
            folder,
            context.executor.threads,
            read_json(self.scores / "scores.json")["frame_shift"],
            text if any(text.values()) else None,
            config.nbest,
            config.write_lattices,
            len(scores),
            Normaliser(self.normalisation),
        )
        if not self.graph:
            job.at(scores.items(), self._given_weights())
            return
        count = context.executor.count_shards(self.stage, len(scores))
        shards = self.in_shards(context, self.inputs(), count, self._search)
        searches = (search for shard in shards for search in _read_searches(shard / SEARCHES))
        if self.tune and job.references:
            weights = job.tuned(searches, self._grid).weights
            log.info("  LM weight %g and word penalty %g are best here", *weights)
        else:
            weights = job.written(searches, self._given_weights()).weights
        write_json(folder / WEIGHTS, weights._asdict())

    def _decoder(self) -> Decoder[Any]:
        return make_decoder(self.config, self.graph, load_classes(self.scores))

    def _search(self, part: Part, folder: Path, threads: int) -> None:
        scores = main_scores(self.scores)
        keys = part.share(list(scores))
        job = DecodeJob(self._decoder(), folder, threads, frame_shift=0, size=len(keys))
        with open(folder / SEARCHES, "wb") as file:
            for search in job.searches(((key, scores[key]) for key in keys), self._given_weights()):
                pickle.dump(search, file, pickle.HIGHEST_PROTOCOL)


def _read_searches(path: Path) -> Searches:
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)
