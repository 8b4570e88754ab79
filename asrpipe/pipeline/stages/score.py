"""Stage 7: results.json, RESULTS.md, Kaldi's wer_details, the report, and the table in TensorBoard."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from asrpipe.config.text import TextConfig
from asrpipe.decoding.decode_folder import HYPOTHESES, WEIGHTS
from asrpipe.files import copy_if_different, read_json, write_json, write_text
from asrpipe.kaldi.tables import read_table, read_text, write_text_table
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.units import Units
from asrpipe.layout import RESULT_FILES, ExperimentFolder
from asrpipe.nested import flatten
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.stages.data import text_settings
from asrpipe.pipeline.stages.evaluate import SCORES_INFO
from asrpipe.progress import log
from asrpipe.report import gather
from asrpipe.report.page import report_page
from asrpipe.scoring.bootstrap import interval
from asrpipe.scoring.cer import character_error_rate
from asrpipe.scoring.details import align_all, write_details
from asrpipe.scoring.phones import as_phones
from asrpipe.scoring.results import results_markdown
from asrpipe.scoring.wer import ErrorCounts, Transcripts, score_utterances
from asrpipe.workflow.record import Inputs, hash_of, hash_of_files, inputs_of
from asrpipe.workflow.task import Context, Task

_NOT_IN_THE_REPORT = {"exp_dir", "cache_dir", "nj", "executor"}


class DecodedSet(NamedTuple):
    """One row of the results: a set as one decoder decoded it."""

    set_name: str
    decoder: str
    folder: Path
    data: Path
    scores: Path
    phone_units: Path | None  # if the hypotheses are phones, the folder with the lexicon for the references


@dataclass
class Score(Task):
    """The error rates of every decoded set, and the pages that show them."""

    stage = "score"
    version = 2

    decodes: list[DecodedSet]
    notes: list[str]
    text_config: TextConfig
    channel: int | None  # for the report's audio
    settings: dict[str, Any]  # for the report's table of them

    def reads(self) -> list[Path]:
        paths = [path for decode in self.decodes for path in (decode.folder, decode.data, decode.phone_units)]
        return list(filter(None, paths))

    def inputs(self) -> Inputs:
        inputs = {"notes": hash_of(self.notes), "report": gather.REPORT_VERSION} | text_settings(self.text_config)
        for decode in self.decodes:
            hypotheses = hash_of_files(decode.folder / HYPOTHESES)
            inputs[decode.folder.name] = hash_of([inputs_of(decode.folder), hypotheses, inputs_of(decode.data)["text"]])
            if decode.phone_units:
                lexicon = hash_of_files(decode.phone_units / "units.json")
                if lexicon != hash_of_files(decode.scores / "units.json"):  # else it counts in the decode's inputs
                    inputs["lang.lexicon"] = lexicon
        return inputs

    def build(self, folder: Path, context: Context) -> None:
        experiment = ExperimentFolder(context.root)
        notes = list(self.notes)
        sections = []
        worst_utterances: dict[Path, set[str]] = defaultdict(set)
        for decode in self.decodes:
            text = decode.data / "text"
            if text.exists() and any(read_text(text).values()):
                section, worst = self._score(decode, folder)
                sections.append(section)
                worst_utterances[decode.data].update(worst)
            else:
                hypotheses = f"{decode.folder.name}/{HYPOTHESES}"
                notes.append(f"{decode.set_name} has no transcripts to score. Its words are in {hypotheses}.")
        results = [section["result"] for section in sections]
        if any(row["unit"] == "phone" for row in results):
            notes.append("Rows with the unit 'phone' count errors in phones, as both their %WER and their %CER.")
        table = results_markdown(results, notes)
        write_json(folder / experiment.results_json.name, results)
        write_text(folder / experiment.results_markdown.name, f"# Results\n\n{table}")
        report = {
            "notes": notes,
            "decodes": sections,
            "version": gather.REPORT_VERSION,
            "config": self.settings,
            "curves": gather.curves(experiment.metrics),
            "audio": {data.name: gather.clips(data, keys, self.channel) for data, keys in worst_utterances.items()},
        }
        write_text(folder / experiment.report_data.name, json.dumps(report, ensure_ascii=False))
        write_text(folder / experiment.report.name, report_page({context.root.name: report}))
        if experiment.tensorboard.is_dir():
            self._add_to_tensorboard(experiment.tensorboard, results, table)

    def _add_to_tensorboard(self, folder: Path, results: list[dict[str, Any]], table: str) -> None:
        from asrpipe.board import EventWriter

        step = read_json(self.decodes[0].scores / SCORES_INFO)["step"]
        rates = {f"results/{row['set']}/{row['decoder']}/{key}": row[key] for row in results for key in ("wer", "cer")}
        with EventWriter(folder) as board:
            board.text("results", table, step)
            board.scalars(rates, step)

    def _score(self, decode: DecodedSet, folder: Path) -> tuple[dict[str, Any], list[str]]:
        """Write one row's details. Return what the report shows of it, and the utterances to play there."""
        normalise = Normaliser(self.text_config)
        references: Transcripts = read_text(decode.data / "text")
        hypotheses: Transcripts = read_text(decode.folder / HYPOTHESES)
        if decode.phone_units:
            units = Units.load(decode.phone_units)
            references = as_phones(references, units, normalise, may_be_phones=False)
            hypotheses = as_phones(hypotheses, units, normalise, may_be_phones=True)
            write_text_table(folder / f"ref_phones_{decode.set_name}.txt", references)
        else:
            hypotheses = {key: normalise(words) for key, words in hypotheses.items()}
        by_utterance = score_utterances(references, hypotheses, decode.data / "text")
        counts = sum(by_utterance.values(), ErrorCounts())
        alignments = align_all(references, hypotheses)
        speakers = read_table(decode.data / "utt2spk")
        write_text(folder / f"wer_{decode.decoder}_{decode.set_name}", counts.report())
        write_details(folder / f"{decode.decoder}_{decode.set_name}/wer_details", alignments, speakers)
        cer = counts.percent if decode.phone_units else character_error_rate(references, hypotheses)
        remark = " (in phones)" if decode.phone_units else f", %CER {cer:.2f}"
        log.info("  %s %s, %s%s", counts.wer_line(), decode.set_name, decode.decoder, remark)

        low, high = interval(list(by_utterance.values()))
        weights = read_json(decode.folder / WEIGHTS) if (decode.folder / WEIGHTS).exists() else {}
        row = {"set": decode.set_name, "decoder": decode.decoder, "unit": "phone" if decode.phone_units else "word"}
        section = {
            "result": row
            | counts.as_dict()
            | weights
            | {"ci_low": round(low, 4), "ci_high": round(high, 4), "cer": cer},
            "sweep": gather.sweep_points(decode.folder),
            "utterances": gather.utterance_rows(alignments, by_utterance, speakers),
        }
        return section, gather.worst(by_utterance)

    def publish(self, context: Context) -> None:
        for name in RESULT_FILES:
            copy_if_different(self.path / name, context.root / name)


def add_tasks(plan: Plan) -> None:
    config, folder = plan.config, plan.folder
    decodes = [
        DecodedSet(
            origin.name,
            name,
            folder.decode(name, origin.name),
            folder.data(origin.name),
            folder.logits(origin.name),
            plan.classes.folder if decoder.config.gives_phones(config.score_kind) else None,
        )
        for origin in plan.evaluated_sets
        for name, decoder in plan.decoders.items()
    ]
    settings = flatten(config.model_dump(mode="json", exclude=_NOT_IN_THE_REPORT))
    plan.tasks.add(Score(folder.scoring, decodes, plan.notes, config.text, config.data.channel, settings))
