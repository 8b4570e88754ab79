"""The page of `asrpipe segment`, on which the doubtful places can be heard beside their text. It has no script."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; media-src data:; \
img-src data:">
<link rel="icon" href="data:,">
<title>asrpipe segment</title>
<style>{style}
td {{ white-space: normal; }}
mark {{ background: var(--substitution); color: inherit; }}
</style>
</head>
<body>
<h1>asrpipe segment</h1>
<section><h2>Summary</h2>{summary}</section>
<section><h2>Doubtful places</h2><p class="quiet">{remark}</p>
<div class="wide cards"><table>
<thead><tr>{headings}</tr></thead>
<tbody>
{rows}
</tbody>
</table></div></section>
</body>
</html>
"""
_HEADINGS = ("recording", "time", "why", "text", "sound")


class DoubtfulPlace(NamedTuple):
    """One row of the page."""

    recording: str
    start: float  # in seconds of the recording
    reason: str
    words: Sequence[tuple[str, bool]]  # each with whether it is marked
    sound: str  # MP3 in base 64


def review_page(summary: Iterable[str], places: Sequence[DoubtfulPlace], total: int) -> str:
    """`total` is the number of doubtful places, of which the page may show only some."""
    remark = f"The longest {len(places)} of {total}." if len(places) < total else f"There are {total}."
    return _PAGE.format(
        style=Path(__file__).with_name("page.css").read_text("utf-8"),
        summary="".join(f"<p>{escape(line)}</p>" for line in summary),
        remark=f"{remark} What does not fit is marked, and … stands for speech that has no text.",
        headings="".join(f"<th>{heading}</th>" for heading in _HEADINGS),
        rows="\n".join(map(_row, places)),
    )


def _row(place: DoubtfulPlace) -> str:
    minutes, seconds = divmod(int(place.start), 60)
    text = " ".join(f"<mark>{escape(word)}</mark>" if is_marked else escape(word) for word, is_marked in place.words)
    cells = (
        escape(place.recording),
        f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}",
        escape(place.reason),
        f"<bdi>{text}</bdi>",
        f'<audio controls preload="none" src="data:audio/mpeg;base64,{place.sound}"></audio>',
    )
    tagged = (f'<td data-title="{heading}">{cell}</td>' for heading, cell in zip(_HEADINGS, cells, strict=True))
    return f"<tr>{''.join(tagged)}</tr>"
