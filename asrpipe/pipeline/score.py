"""Stage 7: results.json, RESULTS.md, Kaldi's wer_details, the report, and the table in TensorBoard."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from asrpipe.config.experiment import Config
from asrpipe.config.section import flatten
from asrpipe.files import read_json, write_json, write_text
from asrpipe.kaldi.tables import read_table, read_text, write_text_table
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.units import Units
from asrpipe.pipeline.decode import WEIGHTS
from asrpipe.pipeline.record import Inputs, content, inputs_of, summarised, text_settings
from asrpipe.pipeline.task import RESULT_FILES, Context, Task
from asrpipe.progress import log
from asrpipe.report import gather
from asrpipe.report.page import report_page
from asrpipe.scoring.bootstrap import interval
from asrpipe.scoring.details import align_all, write_details
from asrpipe.scoring.phones import as_phones
from asrpipe.scoring.results import results_markdown
from asrpipe.scoring.wer import ErrorCounts, Transcripts, score_each


class Decoded(NamedTuple):
    set: str
    decoder: str
    folder: Path
    data: Path
    scores: Path


@dataclass
class Score(Task):
    stage = "score"

    decodes: list[Decoded]
    notes: list[str]
    config: Config

    def needs(self) -> list[Path]:
        return [path for decode in self.decodes for path in (decode.folder, decode.data)]

    def inputs(self) -> Inputs:
        decodes = {
            decode.folder.name: summarised(
                [inputs_of(decode.folder), content(decode.folder / "hyp.txt"), inputs_of(decode.data)["text"]]
            )
            for decode in self.decodes
        }
        return (
            decodes
            | {"notes": summarised(self.notes), "report": gather.REPORT_VERSION}
            | text_settings(self.config.text)
        )

    def build(self, folder: Path, context: Context) -> None:
        shown, notes, worst = [], list(self.notes), defaultdict[Path, set[str]](set)
        for decode in self.decodes:
            if (text := decode.data / "text").exists() and any(read_text(text).values()):
                shown.append(_score(decode, folder, Normaliser(self.config.text), worst[decode.data]))
            else:
                notes.append(
                    f"{decode.set} has no transcripts to score. Its words are in {decode.folder.name}/hyp.txt."
                )
        results = [decode["result"] for decode in shown]
        if any(row["unit"] == "phone" for row in results):
            notes.append("Rows with the unit 'phone' count errors in phones, not words.")
        table = results_markdown(results, notes)
        write_json(folder / "results.json", results)
        write_text(folder / "RESULTS.md", f"# Results\n\n{table}")
        self._write_report(folder, {"notes": notes, "decodes": shown}, worst)
        if (tensorboard := self.path.parent / "tensorboard").is_dir():
            from asrpipe.board import Board

            with Board(tensorboard) as board:
                board.text("results", table, read_json(self.decodes[0].scores / "scores.json")["step"])

    def _write_report(self, folder: Path, report: dict[str, Any], worst: dict[Path, set[str]]) -> None:
        config, root = self.config, self.path.parent
        report |= {
            "version": gather.REPORT_VERSION,
            "config": flatten(config.model_dump(mode="json", exclude={"exp_dir", "cache_dir", "nj", "executor"})),
            "curves": gather.curves(root / "log/metrics.jsonl"),
            "audio": {data.name: gather.clips(data, keys, config.data.channel) for data, keys in worst.items()},
        }
        write_text(folder / "report.json", json.dumps(report, ensure_ascii=False))
        write_text(folder / "report.html", report_page({root.name: report}))

    def publish(self) -> str:
        """Put the results at the top of the experiment. Returns the table."""
        for name in RESULT_FILES:
            text, target = (self.path / name).read_text("utf-8"), self.path.parent / name
            if not target.exists() or target.read_bytes() != text.encode():
                write_text(target, text)
        return (self.path / "RESULTS.md").read_text("utf-8").partition("\n\n")[2]


def _score(decode: Decoded, folder: Path, normalise: Normaliser, worst: set[str]) -> dict[str, Any]:
    """Returns what the report shows of it, and adds the utterances to be heard there to `worst`."""
    weights = read_json(decode.folder / WEIGHTS) if (decode.folder / WEIGHTS).exists() else {}
    references: Transcripts = read_text(decode.data / "text")
    hypotheses: Transcripts = read_text(decode.folder / "hyp.txt")
    if not weights and (units := Units.load(decode.scores)).kind == "phone":  # no graph made words of the phones
        unit, references = "phone", as_phones(references, units, normalise, may_be_phones=False)
        hypotheses = as_phones(hypotheses, units, normalise, may_be_phones=True)
        write_text_table(folder / f"ref_phones_{decode.set}.txt", references)
    else:
        unit, hypotheses = "word", {key: normalise(words) for key, words in hypotheses.items()}
    each = score_each(references, hypotheses, decode.data / "text")
    counts, (low, high) = sum(each.values(), ErrorCounts()), interval(list(each.values()))
    aligned, speakers = align_all(references, hypotheses), read_table(decode.data / "utt2spk")
    write_text(folder / f"wer_{decode.decoder}_{decode.set}", counts.report())
    write_details(folder / f"{decode.decoder}_{decode.set}/wer_details", aligned, speakers)
    log.info("  %s %s, %s%s", counts.wer_line(), decode.set, decode.decoder, " (in phones)" * (unit == "phone"))
    worst.update(gather.worst(each))
    result = {"set": decode.set, "decoder": decode.decoder, "unit": unit, **counts.as_dict(), **weights}
    return {
        "result": result | {"ci_low": round(low, 4), "ci_high": round(high, 4)},
        "sweep": gather.sweep_points(decode.folder),
        "utterances": gather.utterance_rows(aligned, each, speakers),
    }
