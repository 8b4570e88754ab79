"""Stage 6: a Kaldi-style folder for each decoder and set. Weights are chosen on dev, and only applied elsewhere.

Every search runs in a shard, and so on a cluster in its jobs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from os.path import isfile
from pathlib import Path
from typing import Any, Literal

from asrpipe.config.align import PriorsConfig
from asrpipe.config.decoders import GraphDecoderConfig, LmDecoderConfig, PluginDecoderConfig, TunedDecoderConfig
from asrpipe.config.text import TextConfig
from asrpipe.decoding.ctm import CHANNEL_TABLE, CTM, RECORDINGS_CTM, lines_by_recording
from asrpipe.decoding.decode_folder import LATTICES, WEIGHTS, read_calibration, write_decode_folder
from asrpipe.decoding.decoder import RESCORE_LM, Decoder
from asrpipe.decoding.search_weights import load_search_weights
from asrpipe.decoding.set_decoder import Matrices, SetDecoder
from asrpipe.decoding.tuning import SweepResult, sweep
from asrpipe.errors import InputError, some_of
from asrpipe.files import read_json, write_if_different, write_json
from asrpipe.kaldi.ark import MatrixTable
from asrpipe.kaldi.tables import read_text
from asrpipe.lang.classes import load_classes, with_lexicon_of
from asrpipe.lang.normalise import Normaliser
from asrpipe.lattices.calibration import Calibration
from asrpipe.lattices.weights import Weights
from asrpipe.pipeline.plan import Plan, PlannedClasses
from asrpipe.pipeline.stages.data import Data, add_data, text_inputs
from asrpipe.pipeline.stages.evaluate import SCORES_INFO, stored_scores
from asrpipe.progress import log
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.recognition.experiment import CODE_INPUT, code_inputs
from asrpipe.scoring.transcripts import as_characters
from asrpipe.scoring.wer import CER, ErrorCounts, Transcripts
from asrpipe.spool import read_spool, write_spool
from asrpipe.workflow.executor import Executor, Part
from asrpipe.workflow.record import Inputs, hash_of, hash_of_files, inputs_of
from asrpipe.workflow.task import Context, Task

RESULTS = "results"  # the one file of each shard
SHARD_VERSION = 2  # of what is pickled there


@dataclass
class Decode(Task):
    """One set's words by one decoder, at weights that are given."""

    stage = "decode"

    scores: Path
    other_head: str | None  # whose scores are searched, unless it is the main one
    decoder: SystemDecoder
    data: Data
    classes: PlannedClasses
    owns_folder: bool  # whether a task of this run makes the decoder's folder
    dev_decode: Path | None = None  # the folder with the weights to use; without it, they are the decoder's own

    @property
    def text(self) -> Path:
        """It need not exist."""
        return self.data.text

    @property
    def text_config(self) -> TextConfig:
        return self.data.text_config

    def reads(self) -> list[Path]:
        return list(filter(None, [self.scores, self.text, self.classes.folder, self.decoder.folder, self.dev_decode]))

    def inputs(self) -> Inputs:
        inputs: Inputs = {"scores": hash_of(inputs_of(self.scores))}
        decoder = self.decoder
        if not decoder.is_tunable:
            if settings := decoder.config.model_dump(exclude={"type", "device"}):
                inputs["decoder"] = settings
            return inputs
        if self.owns_folder and decoder.folder:
            inputs["graph"] = hash_of(inputs_of(decoder.folder))
        else:  # the user may have changed that folder by hand
            inputs["graph"] = hash_of_files(*decoder.search_files())
        inputs["decoder"] = decoder.config.search_settings()
        inputs["text"] = self.text.exists() and hash_of_files(self.text)
        if isinstance(decoder.config, PluginDecoderConfig):
            inputs |= self._plugin_inputs(decoder.config)
        if isinstance(decoder.config, GraphDecoderConfig) and self.text_config != TextConfig():
            inputs["normalised oracle"] = True  # release 0.1 compared the graph's own words with normalised ones
        return inputs | text_inputs(self.text_config) | self._weight_inputs()

    def _plugin_inputs(self, config: PluginDecoderConfig) -> Inputs:
        """A user's decoder may read the lexicon, and any file that one of its keys names."""
        files = {key: value for key, value in config.options.items() if isinstance(value, str) and isfile(value)}
        return {
            CODE_INPUT: self.decoder.code and code_inputs(self.decoder.code),
            "units and lexicon": self.classes.fingerprint(),
            "file of": {key: hash_of_files(Path(value)) for key, value in files.items()},
        }

    def _weight_inputs(self) -> Inputs:
        return self._weights()._asdict()

    def changes_since(self, recorded: Inputs, inputs: Inputs) -> list[str]:
        settings = recorded.get("decoder", {})
        if "decoder" in inputs and CODE_INPUT not in recorded:  # release 0.1 recorded the keys of every built-in type
            recorded = recorded | {"decoder": {key: settings[key] for key in settings if key in inputs["decoder"]}}
        return super().changes_since(recorded, inputs)

    def _weights(self) -> Weights:
        return Weights(**read_json(self.dev_decode / WEIGHTS)) if self.dev_decode else self.decoder.weights

    def _calibration(self) -> Calibration | Literal["fit"] | None:
        return read_calibration(self.dev_decode) if self.dev_decode else self.decoder.calibration

    def publish(self, context: Context) -> None:
        """The words by recording. Stage 0 does not keep the table of channels, so that comes from the user's folder."""
        segments, source = self.data.path / "segments", Path(self.data.origin.source)
        if not (segments.exists() or (source / CHANNEL_TABLE).exists()):
            return
        if source.exists() or not (self.path / RECORDINGS_CTM).exists():
            lines = lines_by_recording(
                self.path / CTM, segments, source / CHANNEL_TABLE, self.data.reader.config.channel
            )
            write_if_different(self.path / RECORDINGS_CTM, "".join(f"{line}\n" for line in lines).encode())

    def build(self, folder: Path, context: Context) -> None:
        weights = self._weights()
        count = context.executor.count_shards(self.stage, len(self._stored_scores()))
        shards = self._run_shards(context, {"step": "decode"}, count, partial(self._decode, weights))
        self._write(folder, shards, weights)

    def _run_shards(
        self, context: Context, step: Inputs, count: int, build: Callable[[Part, Path, int], None]
    ) -> list[Path]:
        return [
            shard / RESULTS
            for shard in self.in_shards(context, self.inputs() | step | {"shards": SHARD_VERSION}, count, build)
        ]

    def _write(self, folder: Path, shards: list[Path], weights: Weights, swept: SweepResult | None = None) -> None:
        utterances = chain.from_iterable(map(read_spool, shards))
        normalise = Normaliser(self.text_config)
        frame_shift, references = read_json(self.scores / SCORES_INFO)["frame_shift"], self._references()
        write_decode_folder(folder, utterances, weights, frame_shift, references, normalise, swept, self._calibration())
        if (folder / LATTICES).exists() and isinstance(self.decoder.config, GraphDecoderConfig):
            self._describe_lattices(folder, weights, frame_shift)
        if self.decoder.is_tunable:
            write_json(folder / WEIGHTS, weights._asdict())
        vars(self).pop("_opened_decoder", None)  # a large graph must not stay in memory for the rest of the run

    def _describe_lattices(self, folder: Path, weights: Weights, frame_shift: float) -> None:
        from asrpipe.lattices.folder import LatticeSettings, write_settings
        from asrpipe.lattices.reading import LatticeLang

        graph, config = self.decoder.folder, self.decoder.config
        assert graph and isinstance(config, GraphDecoderConfig)
        lang = LatticeLang.of_graph(graph, load_classes(self.scores))
        is_rescored = (graph / RESCORE_LM).is_dir() or config.neural_lm is not None
        write_settings(folder, LatticeSettings(lang, weights, frame_shift, is_rescored))

    def _stored_scores(self) -> MatrixTable:
        return stored_scores(self.scores, self.other_head)

    def _references(self) -> Transcripts:
        """Empty if there are none. A decoder without weights may give phones, so only stage 7 scores it."""
        text = read_text(self.text) if self.decoder.is_tunable and self.text.exists() else {}
        return text if any(text.values()) else {}

    # These run in the shards.

    @cached_property
    def _opened_decoder(self) -> Decoder[Any]:
        search = self.decoder.open(with_lexicon_of(self.classes.load(), load_classes(self.scores)))
        if self.other_head is None:
            return search
        return search.with_search_weights(load_search_weights(self.scores, self.other_head))

    def _set_decoder(self, part: Part, threads: int) -> SetDecoder:
        settings = self.decoder.config.model_dump()
        return SetDecoder(
            self._opened_decoder,
            threads,
            self._references(),
            settings.get("nbest", 0),
            settings.get("write_lattices", True),
            len(part.share(range(len(self._stored_scores())))),
            Normaliser(self.text_config),
        )

    def _matrices(self, part: Part) -> Matrices:
        scores = self._stored_scores()
        return ((key, scores[key]) for key in part.share(list(scores)))

    def _decode(self, weights: Weights, part: Part, folder: Path, threads: int) -> None:
        write_spool(folder / RESULTS, self._set_decoder(part, threads).decode(self._matrices(part), weights))


@dataclass
class TuneOnDev(Decode):
    """The dev set's words by one decoder, at the weights of its grid that give the fewest errors there."""

    priors: PriorsConfig | None = None
    network: str | None = None  # the fingerprint of the one whose scores these are

    def _weight_inputs(self) -> Inputs:
        return {"tune": True}

    def _calibration(self) -> Calibration | Literal["fit"] | None:
        return "fit" if isinstance(self.decoder.config, LmDecoderConfig) else None

    @property
    def _config(self) -> TunedDecoderConfig:
        assert isinstance(self.decoder.config, TunedDecoderConfig)
        return self.decoder.config

    def build(self, folder: Path, context: Context) -> None:
        references = self._references()
        keys = list(self._stored_scores())
        if unknown := [key for key in keys if key not in references]:
            raise InputError(f"the scores are stale: {some_of(unknown)} no longer have text. Run from --stage 1.")
        count = context.executor.count_shards(self.stage, len(keys))
        searches = self._run_shards(context, {"step": "search"}, count, self._search)
        if self._config.reweights_cheaply:
            context = replace(context, executor=Executor(context.executor.threads))

        def errors_at(points: Sequence[Weights]) -> list[ErrorCounts]:
            shards = self._run_shards(context, {"points": points}, count, partial(self._count_errors, searches, points))
            return [sum(counts, ErrorCounts()) for counts in zip(*map(read_spool, shards), strict=True)]

        if self._config.tune_on == "cer":
            swept = sweep(self.decoder.grid, errors_at, as_characters(references), keys)._replace(measure=CER)
        else:
            swept = sweep(self.decoder.grid, errors_at, references, keys)
        log.info("  LM weight %g and word penalty %g are best here", *swept.best)
        shards = self._run_shards(context, {"best": swept.best}, count, partial(self._describe, searches, swept.best))
        self._write(folder, shards, swept.best, swept)

    def publish(self, context: Context) -> None:
        super().publish(context)
        if self.owns_folder:
            weights, calibration = Weights(**read_json(self.path / WEIGHTS)), read_calibration(self.path)
            tuned = replace(self.decoder, chosen_weights=weights, calibration=calibration)
            replace(tuned, priors=self.priors, chosen_for=self.network).save_tuning()

    def _search(self, part: Part, folder: Path, threads: int) -> None:
        searches = self._set_decoder(part, threads).search(self._matrices(part), self.decoder.grid.middle)
        write_spool(folder / RESULTS, searches)

    def _count_errors(
        self, searches: list[Path], points: Sequence[Weights], part: Part, folder: Path, threads: int
    ) -> None:
        set_decoder = self._set_decoder(part, threads)
        if self._config.tune_on == "cer":
            set_decoder = set_decoder.counting_characters()
        counts = set_decoder.count_errors(read_spool(searches[part.number]), points)
        write_spool(folder / RESULTS, counts)

    def _describe(self, searches: list[Path], weights: Weights, part: Part, folder: Path, threads: int) -> None:
        utterances = self._set_decoder(part, threads).describe(read_spool(searches[part.number]), weights)
        write_spool(folder / RESULTS, utterances)


def add_tasks(plan: Plan) -> None:
    model = plan.config.model
    for origin in plan.evaluated_sets:
        for name, decoder in plan.decoders.items():
            path = plan.folder.decode(name, origin.name)
            if path in plan.tasks:
                raise InputError(f"decoders.{name}: another decoder and set also make {path.name}. Rename it.")
            scores, data = plan.folder.logits(origin.name), add_data(plan, origin)
            owns_folder = decoder.folder is not None and decoder.folder in plan.tasks
            head = decoder.config.searched_head(model)
            other_head = None if head == model.main_head_name else head
            common = (path, scores, other_head, decoder, data, plan.classes, owns_folder)
            if not (plan.dev and decoder.is_tunable):
                plan.tasks.add(Decode(*common))
            elif origin == plan.dev:
                plan.tasks.add(TuneOnDev(*common, priors=plan.model.priors, network=plan.config.network_fingerprint()))
            else:
                plan.tasks.add(Decode(*common, dev_decode=plan.folder.decode(name, plan.dev.name)))
    if plan.dev and any(decoder.is_tunable for decoder in plan.decoders.values()):
        plan.notes.append(f"LM weights and word penalties were chosen on {plan.dev.name}.")
