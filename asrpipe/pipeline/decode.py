"""Stage 6: a Kaldi-style folder for each decoder and set. Weights are chosen on dev, and only applied elsewhere."""

from dataclasses import dataclass
from pathlib import Path

from asrpipe.config.decoders import DecoderConfig
from asrpipe.decoding.decoders import make_decoder
from asrpipe.decoding.grid import Grid, Weights
from asrpipe.decoding.sweep import Sweep, decode_set, sweep
from asrpipe.files import published_path, read_json, write_json, write_text
from asrpipe.kaldi.tables import read_text, write_text_table
from asrpipe.lang.units import Units
from asrpipe.pipeline.evaluate import main_scores
from asrpipe.pipeline.record import Inputs, content, inputs_of, summarised
from asrpipe.pipeline.task import Context, Task
from asrpipe.progress import log

WEIGHTS = "weights.json"


@dataclass
class Decode(Task):
    stage = "decode"

    scores: Path
    config: DecoderConfig
    graph: Path | None = None  # without one, greedy
    tune_on: Path | None = None  # the set's own transcripts, if it is dev
    tuned: Path | None = None  # or dev's decode folder; with neither, the middle of the grid is used

    def inputs(self) -> Inputs:
        inputs: Inputs = {"scores": summarised(inputs_of(self.scores))}
        if self.graph:
            inputs["graph"] = summarised(inputs_of(self.graph))
            inputs["decoder"] = self.config.model_dump(mode="json", exclude={"lm", "lm_order", "graph"})
            inputs |= {"text": content(self.tune_on)} if self.tune_on else self._given_weights()._asdict()
        return inputs

    @property
    def _grid(self) -> Grid:
        return Grid.of(self.config.lm_weights, self.config.word_penalties)

    def _given_weights(self) -> Weights:
        return Weights(**read_json(self.tuned / WEIGHTS)) if self.tuned and self.graph else self._grid.middle

    def build(self, folder: Path, context: Context) -> None:
        decoder, scores = make_decoder(self.config, self.graph, Units.load(self.scores)), main_scores(self.scores)
        if self.graph and self.tune_on:
            swept = sweep(decoder, scores, read_text(self.tune_on), self._grid, context.jobs)
            weights, hypotheses = swept.best, swept.hypotheses
            write_sweep(folder, swept)
            log.info("  LM weight %g and word penalty %g are best here: %s", *weights, swept.counts[weights].wer_line())
        else:
            weights = self._given_weights()
            hypotheses = {key: words for key, [words] in decode_set(decoder, scores, weights, [weights], context.jobs)}
        write_text_table(folder / "hyp.txt", hypotheses)
        if self.graph:
            write_json(folder / WEIGHTS, weights._asdict())


def write_sweep(folder: Path, swept: Sweep) -> None:
    """As Kaldi's score_kaldi.sh leaves it."""
    paths = {point: folder / f"wer_{point.lm_weight:g}_{point.word_penalty}" for point in swept.counts}
    for point, path in paths.items():
        path.write_text(swept.counts[point].report())
    best_line = f"{swept.counts[swept.best].wer_line()} {published_path(paths[swept.best])}\n"
    write_text(folder / "scoring_kaldi/best_wer", best_line)
