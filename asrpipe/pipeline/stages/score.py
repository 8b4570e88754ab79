"""Stage 7: results.json, RESULTS.md, Kaldi's wer_details, the report, and the results in TensorBoard."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from asrpipe.config.experiment import Config
from asrpipe.decoding.decode_folder import HYPOTHESES
from asrpipe.files import copy_if_different, read_json, write_json, write_text
from asrpipe.kaldi.tables import read_text, write_text_table
from asrpipe.lang.classes import spelling_of
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.scripts import stands_alone
from asrpipe.lang.units import UNITS_FILE
from asrpipe.layout import RESULT_FILES, ExperimentFolder
from asrpipe.nested import flatten
from asrpipe.pipeline.plan import Plan, PlannedClasses
from asrpipe.pipeline.round_results import ROUNDS_VERSION, ScoredRound
from asrpipe.pipeline.set_scorer import DecodedSet, SetScorer
from asrpipe.pipeline.stages.data import text_inputs
from asrpipe.pipeline.stages.decode import Decode
from asrpipe.pipeline.stages.evaluate import SCORES_INFO
from asrpipe.pipeline.stages.fit import Fit
from asrpipe.pipeline.worst_fits import choose_listener, decode_listed, training_section
from asrpipe.progress import log
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.report import gather
from asrpipe.report.clips import clips
from asrpipe.report.page import report_page
from asrpipe.scoring.advice import advise, mismatch_advice, vocabulary_cure
from asrpipe.scoring.details import write_details
from asrpipe.scoring.results import results_markdown, robustness_markdown, rounds_markdown
from asrpipe.scoring.scored_set import ScoredSet
from asrpipe.scoring.transcripts import vocabulary_of
from asrpipe.scoring.wer import Transcripts
from asrpipe.workflow.executor import Job
from asrpipe.workflow.record import Inputs, hash_of, hash_of_files, inputs_of
from asrpipe.workflow.task import Context, Task

_NOT_IN_THE_REPORT = {"exp_dir", "cache_dir", "nj", "executor"}
_WHAT_A_WORD_IS = {
    "characters": "With text.split=characters, each character counts as a word.",
    "mixed": "With text.split=mixed, each character of a script without spaces counts as a word.",
}


@dataclass
class Score(Task):
    """The error rates of every decoded set, and the pages that show them."""

    stage = "score"
    version = 4

    decodes: list[DecodedSet]
    notes: list[str]
    config: Config
    classes: PlannedClasses
    training_data: Path | None  # None if the model's training set is not at hand
    training_fit: Path | None  # None unless the model is trained here
    round: ScoredRound | None  # None without cleaning or self-training

    def reads(self) -> list[Path]:
        paths = [self.classes.folder, self.training_data, self.training_fit]
        if self.round:
            paths += [self.round.features, self.round.earlier_results]
        for decode in self.decodes:
            paths += [decode.folder, decode.data, decode.features, decode.phone_units, decode.robustness]
        return list(filter(None, paths))

    def inputs(self) -> Inputs:
        inputs = text_inputs(self.config.text) | {
            "notes": hash_of(self.notes),
            "report": gather.REPORT_VERSION,
            "training text": self.training_data and hash_of_files(self.training_data / "text"),
            "training fit": self.training_fit and hash_of(inputs_of(self.training_fit)),
        }
        if self.round:
            inputs["earlier rounds"] = hash_of(self.round.earlier_entries())
        for decode in self.decodes:
            hypotheses = hash_of_files(decode.folder / HYPOTHESES)
            inputs[decode.folder.name] = hash_of([inputs_of(decode.folder), hypotheses, inputs_of(decode.data)["text"]])
            if decode.robustness:
                inputs[decode.robustness.name] = hash_of(inputs_of(decode.robustness))
            if decode.phone_units:
                lexicon = hash_of_files(decode.phone_units / UNITS_FILE)
                if lexicon != hash_of_files(decode.scores / UNITS_FILE):  # else it counts in the decode's inputs
                    inputs["lang.lexicon"] = lexicon
        return inputs

    def build(self, folder: Path, context: Context) -> None:
        experiment = ExperimentFolder(context.root)
        decodes = [decode for decode in self.decodes if decode.has_references]
        rows = [self._scorer.score(decode) for decode in decodes]
        for row in rows:
            _write_details(folder, row, experiment)
        for sentence in mismatch_advice(rows):
            log.warning("%s", sentence)

        results = [row.result for row in rows]
        fit = Fit.load(self.training_fit) if self.training_fit else None
        counts_characters = self._counts_characters(rows)
        notes = self._notes(decodes, counts_characters)
        advice = self._advice(rows, counts_characters) + (fit.advice() if fit else [])
        table = results_markdown(results, notes + advice)
        if self.round:
            rounds = [*self.round.earlier_entries(), self.round.entry(results)]
            table += "\n" + rounds_markdown(rounds)
            write_json(folder / experiment.rounds_json.name, {"version": ROUNDS_VERSION, "rounds": rounds})
        robustness = self._scorer.robustness()
        if robustness:
            table += "\n" + robustness_markdown(robustness["rows"], robustness["conditions"])
            write_json(folder / experiment.robustness_json.name, robustness)
        write_json(folder / experiment.results_json.name, results)
        write_text(folder / experiment.results_markdown.name, f"# Results\n\n{table}")

        report = {"notes": notes, "advice": advice, "robustness": robustness}
        report |= self._report(decodes, rows, fit, context)
        write_text(folder / experiment.report_data.name, json.dumps(report, ensure_ascii=False))
        write_text(folder / experiment.report.name, report_page({context.root.name: report}))
        if experiment.tensorboard.is_dir():
            self._add_to_tensorboard(experiment.tensorboard, results, table)

    def publish(self, context: Context) -> None:
        for name in RESULT_FILES:
            copy_if_different(self.path / name, context.root / name)

    @cached_property
    def _scorer(self) -> SetScorer:
        return SetScorer(self.decodes, Normaliser(self.config.text), self.classes, self.training_data)

    def _counts_characters(self, rows: list[ScoredSet]) -> bool:
        """Whether some "words" are single characters. With `mixed`, that depends on the script."""
        split = self.config.text.split
        return any(stands_alone(word, split) for row in rows for word in vocabulary_of(row.references))

    def _notes(self, scored: list[DecodedSet], counts_characters: bool) -> list[str]:
        notes = list(self.notes)
        for decode in self.decodes:
            if decode not in scored:
                hypotheses = f"{decode.folder.name}/{HYPOTHESES}"
                notes.append(f"{decode.set_name} has no transcripts to score. Its words are in {hypotheses}.")
        if any(decode.phone_units for decode in scored):
            notes.append("Rows with the unit 'phone' count errors in phones, as both their %WER and their %CER.")
        if counts_characters:
            notes.append(_WHAT_A_WORD_IS[self.config.text.split])
        return notes

    def _advice(self, rows: list[ScoredSet], counts_characters: bool) -> list[str]:
        units = spelling_of(self.classes.load())
        cures = {
            name: vocabulary_cure(name, decoder.config, self.config, units.kind, counts_characters)
            for name, decoder in self._scorer.decoders.items()
        }
        return advise(rows, cures)

    def _report(
        self, decodes: list[DecodedSet], rows: list[ScoredSet], fit: Fit | None, context: Context
    ) -> dict[str, Any]:
        experiment = ExperimentFolder(context.root)
        sections = []
        played: dict[Path, set[str]] = defaultdict(set)  # the utterances of each set that can be heard
        for decode, row in zip(decodes, rows, strict=True):
            sections.append(gather.decode_section(row, decode.seconds()))
            played[decode.data].update(gather.worst(row.by_utterance))
        training = None
        if fit and self.training_data:
            listener = choose_listener(self._scorer.classes, self._scorer.decoders, rows)
            heard = self._hear_worst_fits(listener, context)
            training = training_section(fit, self.training_data, heard, listener.name)
            played[self.training_data].update(fit.listed)
        return {
            "version": gather.REPORT_VERSION,
            "config": flatten(self.config.model_dump(mode="json", exclude=_NOT_IN_THE_REPORT)),
            "curves": gather.curves(experiment.metrics),
            "first_mmi_epoch": gather.first_mmi_epoch(experiment.metrics),
            "decodes": sections,
            "training": training,
            "audio": {data.name: clips(data, keys, self.config.data.channel) for data, keys in played.items()},
        }

    def _hear_worst_fits(self, listener: SystemDecoder, context: Context) -> Transcripts:
        """Like every search, this one is a job, which keeps it off a cluster's login node."""
        assert self.training_fit
        search = partial(decode_listed, listener, self._scorer.classes, self.training_fit)
        job = Job(self.work_folder(context) / "worst_fits", self.versioned(self.inputs()), search)
        context.executor.run(Decode.stage, self.name(context), [job])
        return {key: self._scorer.normalise(words) for key, words in read_text(job.folder / HYPOTHESES).items()}

    def _add_to_tensorboard(self, folder: Path, results: list[dict[str, Any]], table: str) -> None:
        from asrpipe.board import EventWriter

        step = read_json(self.decodes[0].scores / SCORES_INFO)["step"]
        rates = {f"results/{row['set']}/{row['decoder']}/{key}": row[key] for row in results for key in ("wer", "cer")}
        with EventWriter(folder) as board:
            board.text("results", table, step)
            board.scalars(rates, step)


def _write_details(folder: Path, row: ScoredSet, experiment: ExperimentFolder) -> None:
    """Write Kaldi's files about one row, and log its error rates."""
    if row.is_in_phones:
        write_text_table(folder / f"ref_phones_{row.set_name}.txt", row.references)
    write_text(folder / f"wer_{row.decoder}_{row.set_name}", row.total.report())
    details = experiment.wer_details(row.decoder, row.set_name).relative_to(experiment.scoring)
    write_details(folder / details, row.alignments, row.speakers)
    remark = " (in phones)" if row.is_in_phones else f", %CER {row.result['cer']:.2f}"
    log.info("  %s %s, %s%s", row.total.wer_line(), row.set_name, row.decoder, remark)


def _training_data(plan: Plan) -> Path | None:
    """The training set as stage 0 stores it: in this run, or in the experiment of the model that is evaluated."""
    name = plan.training_sets["train"].name
    if plan.folder.checkpoints in plan.tasks:
        return plan.folder.data(name)
    home = ExperimentFolder.of_checkpoint(plan.model.checkpoint)
    return home.data(name) if home and (home.data(name) / "text").is_file() else None


def add_tasks(plan: Plan) -> None:
    config, folder = plan.config, plan.folder
    decodes = [
        DecodedSet(
            origin.name,
            decoder,
            folder.decode(name, origin.name),
            folder.data(origin.name),
            folder.features(origin.name),
            folder.logits(origin.name),
            plan.classes.folder if decoder.config.gives_phones(config.score_kind) else None,
            plan.output_if_planned(folder.robustness(name, origin.name)),
        )
        for origin in plan.evaluated_sets
        for name, decoder in plan.decoders.items()
    ]
    fit = plan.output_if_planned(folder.training_fit)
    training_data, scored_round = _training_data(plan), ScoredRound.of(plan)
    plan.tasks.add(Score(folder.scoring, decodes, plan.notes, config, plan.classes, training_data, fit, scored_round))
