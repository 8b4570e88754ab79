"""Stage 7: results.json, RESULTS.md, and the same table in TensorBoard."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from asrpipe.files import read_json, write_json, write_text
from asrpipe.kaldi.tables import read_text, write_text_table
from asrpipe.lang.units import Units
from asrpipe.pipeline.decode import WEIGHTS
from asrpipe.pipeline.record import Inputs, content, inputs_of, summarised
from asrpipe.pipeline.task import RESULT_FILES, Context, Task
from asrpipe.progress import log
from asrpipe.scoring.results import results_markdown
from asrpipe.scoring.wer import score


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

    def needs(self) -> list[Path]:
        return [path for decode in self.decodes for path in (decode.folder, decode.data)]

    def inputs(self) -> Inputs:
        decodes = {
            decode.folder.name: summarised(
                [inputs_of(decode.folder), content(decode.folder / "hyp.txt"), inputs_of(decode.data)["text"]]
            )
            for decode in self.decodes
        }
        return decodes | {"notes": summarised(self.notes)}

    def build(self, folder: Path, context: Context) -> None:
        results, notes = [], list(self.notes)
        for decode in self.decodes:
            text = decode.data / "text"
            if text.exists() and any(read_text(text).values()):
                results.append(_score(decode, folder))
            else:
                notes.append(
                    f"{decode.set} has no transcripts to score. Its words are in {decode.folder.name}/hyp.txt."
                )
        if any(row["unit"] == "phone" for row in results):
            notes.append("Rows with the unit 'phone' count errors in phones, not words.")
        table = results_markdown(results, notes)
        write_json(folder / "results.json", results)
        write_text(folder / "RESULTS.md", f"# Results\n\n{table}")
        if (tensorboard := self.path.parent / "tensorboard").is_dir():
            from asrpipe.board import Board

            with Board(tensorboard) as board:
                board.text("results", table, read_json(self.decodes[0].scores / "scores.json")["step"])

    def publish(self) -> str:
        """Put the results at the top of the experiment. Returns the table."""
        for name in RESULT_FILES:
            text, target = (self.path / name).read_text("utf-8"), self.path.parent / name
            if not target.exists() or target.read_bytes() != text.encode():
                write_text(target, text)
        return text.partition("\n\n")[2]


def _score(decode: Decoded, folder: Path) -> dict[str, Any]:
    references, unit = read_text(decode.data / "text"), "word"
    weights = read_json(decode.folder / WEIGHTS) if (decode.folder / WEIGHTS).exists() else {}
    if not weights and (units := Units.load(decode.scores)).kind == "phone":  # no graph made words of the phones
        references, unit = {key: units.spell(words) for key, words in references.items()}, "phone"
        write_text_table(folder / f"ref_phones_{decode.set}.txt", references)
    counts = score(references, read_text(decode.folder / "hyp.txt"), decode.data / "text")
    write_text(folder / f"wer_{decode.decoder}_{decode.set}", counts.report())
    log.info("  %s %s, %s%s", counts.wer_line(), decode.set, decode.decoder, " (in phones)" * (unit == "phone"))
    return {"set": decode.set, "decoder": decode.decoder, "unit": unit, **counts.as_dict(), **weights}
