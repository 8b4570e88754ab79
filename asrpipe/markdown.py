"""Markdown tables whose cells stay plain text, whatever users put in them."""

import re
from collections.abc import Iterable, Sequence

_SPECIAL = re.compile(r"[&<>|*`\[\]\\]|(?<![^\W_])_|_(?![^\W_])")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Columns are padded, so the table also reads well in a terminal."""
    cells = [[_SPECIAL.sub(lambda match: f"&#{ord(match[0])};", str(cell)) for cell in row] for row in [header, *rows]]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in cells)
