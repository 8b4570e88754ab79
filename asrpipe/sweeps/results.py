"""A sweep's results: a row for each setting, over its seeds, with a paired test against the first."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from asrpipe.files import read_json, write_json, write_text
from asrpipe.layout import ExperimentFolder
from asrpipe.markdown import escape, table
from asrpipe.scoring.bootstrap import MIN_UTTERANCES, compare
from asrpipe.scoring.details import read_per_utt
from asrpipe.scoring.wer import ErrorCounts
from asrpipe.sweeps.runs import SweepRun, as_text, describe

SWEEP_VERSION = 1
_SEED = "seed"


@dataclass(frozen=True)
class _Setting:
    """The finished runs that differ only in their seed."""

    values: dict[str, Any]
    runs: list[SweepRun]

    def results(self) -> dict[tuple[str, str], list[dict[str, Any]]]:
        """Each run's row of results.json, by set and decoder. Dev's come first."""
        by_column = defaultdict(list)
        for run in self.runs:
            for result in read_json(run.folder.scored_results):
                by_column[result["set"], result["decoder"]].append(result)
        return by_column

    def counts(self, set_name: str, decoder: str) -> dict[str, ErrorCounts]:
        """Each utterance's words and errors, summed over the seeds."""
        totals: dict[str, ErrorCounts] = defaultdict(ErrorCounts)
        for run in self.runs:
            for utterance, counts in read_per_utt(run.folder.wer_details(decoder, set_name)).items():
                totals[utterance] += counts
        return totals

    def lengths(self, set_name: str, decoder: str) -> dict[str, int]:
        """The number of words in each reference, by which settings with other references are told apart."""
        return {key: counts.words // len(self.runs) for key, counts in self.counts(set_name, decoder).items()}


def write_results(root: Path, runs: Sequence[SweepRun], errors: Mapping[str, str]) -> list[dict[str, Any]]:
    """Write RESULTS.md and sweep.json, and return the rows: one for each setting, set and decoder."""
    folder, settings = ExperimentFolder(root), _settings(runs, errors)
    rows = [
        _row(setting, column, results, first=settings[0])
        for setting in settings
        for column, results in setting.results().items()
    ]
    chosen = _best_on_dev(settings, rows)
    for row in rows:
        row["chosen"] = chosen is not None and all(row[key] == chosen[key] for key in ("settings", "decoder"))
    listed = [{"folder": run.name, "settings": run.settings, "error": errors.get(run.name)} for run in runs]
    if folder.results_markdown.exists() and not folder.sweep_json.exists():  # then it is the user's own
        folder.results_markdown.rename(folder.results_markdown.with_suffix(".md.orig"))
    write_json(folder.sweep_json, {"version": SWEEP_VERSION, "runs": listed, "rows": rows})
    write_text(folder.results_markdown, _markdown(rows, chosen, runs, errors))
    return rows


def _settings(runs: Sequence[SweepRun], errors: Mapping[str, str]) -> list[_Setting]:
    settings: dict[str, _Setting] = {}
    for run in runs:
        values = {key: value for key, value in run.settings.items() if key != _SEED}
        setting = settings.setdefault(describe(values), _Setting(values, []))
        if run.name not in errors:
            setting.runs.append(run)
    return list(settings.values())


def _row(setting: _Setting, column: tuple[str, str], results: list[dict[str, Any]], first: _Setting) -> dict[str, Any]:
    rates = [result["wer"] for result in results]
    row = {"settings": setting.values, "set": column[0], "decoder": column[1], "unit": results[0]["unit"]}
    row |= {"runs": len(rates), "wer": round(fmean(rates), 2), "lowest": min(rates), "highest": max(rates)}
    row |= dict.fromkeys(("difference", "ci_low", "ci_high", "p_value"))
    if setting is not first and column in first.results():
        row |= _paired_test(first, setting, column)
    return row


def _paired_test(first: _Setting, other: _Setting, column: tuple[str, str]) -> dict[str, float]:
    """There is none between different references, as when the text settings vary."""
    lengths = first.lengths(*column)
    if lengths != other.lengths(*column) or len(lengths) < MIN_UTTERANCES:
        return {}

    def evened(setting: _Setting, times: int) -> list[ErrorCounts]:
        """If a run has failed, the two have unequal numbers of seeds. Each is scaled by the other's number."""
        counts = setting.counts(*column)
        return [ErrorCounts(times * counts[key].words, substitutions=times * counts[key].errors) for key in lengths]

    comparison = compare(evened(first, len(other.runs)), evened(other, len(first.runs)))
    low, high = comparison.interval
    figures = {"difference": comparison.difference, "ci_low": low, "ci_high": high}
    return {name: round(value, 2) for name, value in figures.items()} | {"p_value": comparison.p_value}


def _best_on_dev(settings: Sequence[_Setting], rows: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """There is none if the settings' dev sets differ, as they do when each holds out its own."""
    on_dev, references = [], []
    for setting in (setting for setting in settings if setting.runs):
        own_rows = [row for row in rows if row["settings"] == setting.values]
        in_words = [row for row in own_rows if row["set"] == own_rows[0]["set"] and row["unit"] == "word"]
        references.append(setting.lengths(in_words[0]["set"], in_words[0]["decoder"]) if in_words else None)
        on_dev += in_words
    if not on_dev or any(lengths != references[0] for lengths in references):
        return None
    return min(on_dev, key=lambda row: row["wer"])


def _markdown(
    rows: Sequence[dict[str, Any]], chosen: dict[str, Any] | None, runs: Sequence[SweepRun], errors: Mapping[str, str]
) -> str:
    paragraphs = ["# Results\n"]
    if errors:
        paragraphs.append(f"**{len(errors)} of {len(runs)} runs failed**, and are left out of the tables.\n")
        failures = [[name, error.strip().splitlines()[-1]] for name, error in errors.items()]
        paragraphs.append(table(["run", "error"], failures))
    if chosen:
        choice = ", ".join(filter(None, [describe(chosen["settings"]), f"the decoder {chosen['decoder']}"]))
        paragraphs.append(escape(f"The lowest mean %WER on {chosen['set']} is that of {choice}.") + "\n")
    elif rows:
        paragraphs.append("No setting is chosen, since they do not all give words on one and the same dev set.\n")
    by_column = defaultdict(list)
    for row in rows:
        by_column[row["set"], row["decoder"], row["unit"]].append(row)
    for (set_name, decoder, unit), its_rows in by_column.items():
        header = [*its_rows[0]["settings"], "runs", "%WER", "range", "against the first", "95% interval", "p", "chosen"]
        remark = ", in phones" if unit == "phone" else ""
        paragraphs += [escape(f"## {set_name}, {decoder}{remark}") + "\n", table(header, list(map(_cells, its_rows)))]
    if any(row["difference"] is not None for row in rows):
        paragraphs.append(
            "The test is a paired bootstrap over the utterances, with each setting's errors averaged over its seeds. "
            "It does not count how much the seeds differ, so look at their range too.\n"
        )
    return "\n".join(paragraphs)


def _cells(row: Mapping[str, Any]) -> list[object]:
    spread = f"{row['lowest']:.2f} to {row['highest']:.2f}" if row["runs"] > 1 else ""
    test = ["", "", ""]
    if row["difference"] is not None:
        p_value = f"{row['p_value']:.2g}" if row["p_value"] >= 0.001 else "below 0.001"
        test = [f"{row['difference']:+.2f}", f"{row['ci_low']:+.2f} to {row['ci_high']:+.2f}", p_value]
    values = map(as_text, row["settings"].values())
    return [*values, row["runs"], f"{row['wer']:.2f}", spread, *test, "yes" if row["chosen"] else ""]


def list_in_tensorboard(run: SweepRun) -> None:
    """Give the run its settings on TensorBoard's HParams page, which finds its curves and results by itself."""
    from asrpipe.board import EventWriter

    suffix = ".hparams"
    if not any(run.folder.tensorboard.glob(f"*{suffix}")):
        values = {
            key: value if isinstance(value, int | float) else as_text(value) for key, value in run.settings.items()
        }
        with EventWriter(run.folder.tensorboard, suffix) as board:
            board.hyperparameters(values, run.name)
