"""Markdown tables whose cells stay plain text, whatever users put in them."""

import re
from collections.abc import Iterable, Sequence

# The characters that Markdown or HTML would interpret. An underscore between two letters or digits is harmless.
_SPECIAL = re.compile(r"[&<>|*`\[\]\\]|(?<![^\W_])_|_(?![^\W_])")
_MIN_COLUMN_WIDTH = 3  # the rule under the header needs three dashes


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table. Its columns are padded, so that it also reads well in a terminal."""
    header_cells = [escape(cell) for cell in header]
    body = [[escape(cell) for cell in row] for row in rows]
    columns = zip(header_cells, *body, strict=True)
    widths = [max(_MIN_COLUMN_WIDTH, *map(len, column)) for column in columns]
    rule = ["-" * width for width in widths]
    return "".join(_line(cells, widths) for cells in [header_cells, rule, *body])


def escape(value: object) -> str:
    """The value as text, with an HTML character reference for each special character."""
    return _SPECIAL.sub(lambda match: f"&#{ord(match[0])};", str(value))


def _line(cells: list[str], widths: list[int]) -> str:
    padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
    return f"| {' | '.join(padded)} |\n"
