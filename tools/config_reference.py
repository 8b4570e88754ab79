"""Writes docs/config.md from the config's types. With --check, fails if the page is out of date."""

import json
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from asrpipe.config.section import Section

# Only this page needs the keys' docstrings, and reading them would add a tenth to the start of every command.
# Pydantic reads them as a section is defined, so this comes before any section is imported.
Section.model_config["use_attribute_docstrings"] = True

from asrpipe.config.experiment import Config  # noqa: E402
from asrpipe.config.heads import HeadConfig  # noqa: E402
from asrpipe.config.validation import ANY_NAME, all_keys, sections_in  # noqa: E402

PAGE = Path(__file__).parents[1] / "docs/config.md"
HEADS = ("model", "heads", ANY_NAME)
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


def type_names(section: type[Section]) -> tuple[str, ...]:
    """The values of `type` that choose this section. A plug-in's section has none."""
    field = section.model_fields.get("type")
    annotation = field.annotation if field else None
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def reference() -> str:
    keys = [(key, field) for key, field in all_keys(Config) if field.description]
    sections = {key[0] for key, _ in keys if len(key) > 1}
    # For each section whose keys depend on its type, the built-in types.
    typed = {
        (*key, ANY_NAME) if get_origin(field.annotation) is dict else key: types
        for key, field in keys
        if (types := [kind for kind in sections_in(field.annotation) if type_names(kind)])
        and len(sections_in(field.annotation)) > 1
    }
    tables: dict[str, dict[str, None]] = {}  # each table's rows, without repeats
    # Every head has the keys of HeadConfig, so they stand once, under `model`.
    common = [(key, field) for key, field in all_keys(HeadConfig, HEADS) if field.description]
    for key, field in [*keys, *common]:
        if key[:-1] not in typed or ((key, field) in common and key[:-1] == HEADS):
            title = f"## {key[0] if key[0] in sections else 'Top level'}"
            tables.setdefault(title, {})[row(key, field)] = None
    for key, types in typed.items():
        noun = key[-2].removesuffix("s") if key[-1] == ANY_NAME else key[-1]
        for kind in types:
            title = f"## {noun}: {', '.join(type_names(kind))}\n\n{kind.__doc__}"
            tables[title] = dict.fromkeys(
                row(inner, field)
                for inner, field in all_keys(kind, key)
                if field.description and not (issubclass(kind, HeadConfig) and inner in dict(common))
            )
    header = "| Key | Default | Meaning |\n|---|---|---|\n"
    return "".join(f"\n{title}\n" + (f"\n{header}{''.join(rows)}" if rows else "") for title, rows in tables.items())


if __name__ == "__main__":
    current = PAGE.read_text()
    wanted = current.partition(MARK)[0] + MARK + reference()
    if "--check" not in sys.argv:
        PAGE.write_text(wanted)
    elif current != wanted:
        sys.exit("docs/config.md is out of date. Run tools/config_reference.py.")
