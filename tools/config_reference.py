"""Writes docs/config.md from the config's types. With --check, fails if the page is out of date."""

import json
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from asrpipe.config.experiment import Config
from asrpipe.config.section import Section
from asrpipe.config.validation import all_keys, sections_in

PAGE = Path(__file__).parents[1] / "docs/config.md"
MARK = "<!-- tools/config_reference.py writes everything below. -->\n"


def default_of(field: FieldInfo) -> str:
    if field.is_required() or isinstance(field.default, Section):
        return ""
    value = list(field.default) if isinstance(field.default, dict) else to_jsonable_python(field.default)
    return "`{}`".format(json.dumps(value).replace('"', ""))


def meaning_of(field: FieldInfo) -> str:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if len(choices) > 1 else ""
    return " ".join((field.description or "").split()) + listed


def row(key: tuple[str, ...], field: FieldInfo) -> str:
    return f"| `{'.'.join(key)}` | {default_of(field)} | {meaning_of(field)} |\n"


def reference() -> str:
    keys = [(key, field) for key, field in all_keys(Config) if field.description]
    typed = {key: kinds for key, field in keys if len(kinds := sections_in(field.annotation)) > 1}
    sections = {key[0] for key, _ in keys if len(key) > 1}
    tables: dict[str, list[str]] = {}
    for key, field in keys:
        if key[:-1] not in typed:
            tables.setdefault(f"## {key[0] if key[0] in sections else 'Top level'}", []).append(row(key, field))
    for key, kinds in typed.items():
        for kind in kinds:
            if names := get_args(kind.model_fields["type"].annotation):
                title = f"## {key[-1]}: {', '.join(names)}\n\n{kind.__doc__}"
                tables[title] = [row(inner, field) for inner, field in all_keys(kind, key) if field.description]
    header = "| Key | Default | Meaning |\n|---|---|---|\n"
    return "".join(f"\n{title}\n\n{header}{''.join(rows)}" for title, rows in tables.items())


if __name__ == "__main__":
    current = PAGE.read_text()
    wanted = current.partition(MARK)[0] + MARK + reference()
    if "--check" not in sys.argv:
        PAGE.write_text(wanted)
    elif current != wanted:
        sys.exit("docs/config.md is out of date. Run tools/config_reference.py.")
