"""The rows of results.json, as the table of RESULTS.md."""

from collections.abc import Mapping, Sequence
from typing import Any

from asrpipe.markdown import table

_COUNTS = ("errors", "words", "sub", "ins", "del")


def results_markdown(results: Sequence[Mapping[str, Any]], notes: Sequence[str]) -> str:
    header = ["set", "decoder", "unit", "%WER", "95% interval", *_COUNTS, "LM weight", "penalty"]
    rows = [
        [
            row["set"],
            row["decoder"],
            row["unit"],
            f"{row['wer']:.2f}",
            "{ci_low:.2f} to {ci_high:.2f}".format(**row),
            *(row[count] for count in _COUNTS),
        ]
        + [f"{row[weight]:g}" if weight in row else "" for weight in ("lm_weight", "word_penalty")]
        for row in results
    ]
    return "\n".join([*([table(header, rows)] if rows else []), *(f"{note}\n" for note in notes if note)])
