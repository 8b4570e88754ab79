"""Formatting the rows of results.json as the table of RESULTS.md."""

from collections.abc import Mapping, Sequence
from typing import Any

from asrpipe.markdown import escape, table

_COUNTS = ("errors", "words", "sub", "ins", "del")
_HEADER = ("set", "decoder", "unit", "%WER", "95% interval", "%CER", *_COUNTS, "LM weight", "penalty")


def results_markdown(results: Sequence[Mapping[str, Any]], notes: Sequence[str]) -> str:
    """The table, if there are any results, and then a paragraph for each note."""
    paragraphs = []
    if results:
        paragraphs.append(table(_HEADER, [_cells(result) for result in results]))
    paragraphs += [f"{escape(note)}\n" for note in notes if note]
    return "\n".join(paragraphs)


def robustness_markdown(rows: Sequence[Mapping[str, Any]], titles: Mapping[str, str]) -> str:
    """The section on robustness. Each row has its `wer` by condition, and `titles` says what those are."""
    cells = [[row["set"], row["decoder"], *(f"{row['wer'][condition]:.2f}" for condition in titles)] for row in rows]
    introduction = "%WER with each utterance transcribed as a file of its own, at the weights above."
    return f"## Robustness\n\n{introduction}\n\n{table(['set', 'decoder', *titles.values()], cells)}"


def rounds_markdown(rounds: Sequence[Mapping[str, Any]]) -> str:
    """The section on cleaning and self-training, with a row for each entry of rounds.json."""
    columns = [(result["set"], result["decoder"]) for result in rounds[-1]["results"]]
    rows = []
    for entry in rounds:
        rates = {(result["set"], result["decoder"]): f"{result['wer']:.2f}" for result in entry["results"]}
        hours = [f"{entry[name]:.2f}" for name in ("hours", "machine_transcribed_hours")]
        rows.append([entry["round"], entry["utterances"], *hours, *(rates.get(column, "") for column in columns)])
    introduction = "Each round's training set, and its %WER with the LM and the settings that it had when it finished."
    header = ["round", "utterances", "hours", "hours transcribed by a model", *map(", ".join, columns)]
    return f"## Rounds\n\n{introduction}\n\n{table(header, rows)}"


def _cells(result: Mapping[str, Any]) -> list[object]:
    wer = f"{result['wer']:.2f}"
    interval = f"{result['ci_low']:.2f} to {result['ci_high']:.2f}"
    cer = f"{result['cer']:.2f}"
    counts = [result[name] for name in _COUNTS]
    weights = [f"{result[name]:g}" if name in result else "" for name in ("lm_weight", "word_penalty")]
    return [result["set"], result["decoder"], result["unit"], wer, interval, cer, *counts, *weights]
