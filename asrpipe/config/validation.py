"""Turns layers of settings into a validated config, or into one message about what is wrong."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any, TypeVar, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from asrpipe.config.layers import Layer, merge_layers
from asrpipe.config.section import Section
from asrpipe.errors import InputError, nearest

S = TypeVar("S", bound=Section)

ANY_NAME = "<name>"  # in a key, it stands for a name that the user chooses


def validate(section: type[S], layers: Sequence[Layer]) -> S:
    """Merge the layers and build the section from them. Raise an InputError about the first problem, if any."""
    try:
        return section.model_validate(merge_layers(layers))
    except ValidationError as error:
        # A misspelt key explains the missing one, so it goes first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(_explain(problems[0], section, layers)) from None


def all_keys(section: type[Section], prefix: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], FieldInfo]]:
    """Yield every key below a section with its field. ANY_NAME stands for the names that users choose."""
    for name, field in section.model_fields.items():
        key = (*prefix, name)
        yield key, field
        has_named_entries = get_origin(field.annotation) is dict
        inner_prefix = (*key, ANY_NAME) if has_named_entries else key
        for inner in sections_in(field.annotation):
            yield from all_keys(inner, inner_prefix)


def sections_in(annotation: Any) -> list[type[Section]]:
    """Return the section classes that a type annotation mentions, at any depth."""
    if get_origin(annotation) is None:
        is_section = isinstance(annotation, type) and issubclass(annotation, Section)
        return [annotation] if is_section else []
    return [section for argument in get_args(annotation) for section in sections_in(argument)]


def _explain(problem: ErrorDetails, section: type[Section], layers: Sequence[Layer]) -> str:
    """Turn one of pydantic's errors into a message that names the key and the place where it was set."""
    # Besides keys, pydantic's location holds list indices, the <tags> of union members, and the marker [key].
    key = tuple(part for part in problem["loc"] if isinstance(part, str) and not part.startswith(("<", "[")))
    name = ".".join(key)
    match problem["type"]:
        case "extra_forbidden":
            message = f"unknown key '{name}'. {_suggest_key(key, section)}"
        case "missing" if isinstance(problem["loc"][-1], str):
            needed = "data.train" if name == "data" else name
            message = f"{needed} must be set, in the config or as key=value on the command line."
        case "value_error":
            reason = problem["msg"].removeprefix("Value error, ")
            if not reason.endswith((".", "?")):
                reason += "."
            message = f"{name}: {reason}" if name else reason
        case "model_type" | "dict_type":
            message = f"{name} is a section, so it takes keys, not {problem['input']!r}. See docs/config.md."
        case _:
            reason = problem["msg"][0].lower() + problem["msg"][1:]
            message = f"{name}: {reason}, but got {problem['input']!r}."
    place = _last_place_of(key, layers) if key else None
    return f"{place}: {message}" if place else message


def _last_place_of(key: tuple[str, ...], layers: Sequence[Layer]) -> str | None:
    """Return the place of the key in the last layer that sets it, since that layer's value counts."""
    for layer in reversed(layers):
        if place := layer.place_of(key):
            return place
    return None


def _suggest_key(unknown: tuple[str, ...], section: type[Section]) -> str:
    """Return a sentence of advice about an unknown key, which may be misspelt or in the wrong section."""
    parent = unknown[:-1]
    name = unknown[-1]
    keys = [_with_chosen_names(key, parent) for key, _ in all_keys(section)]
    siblings = {key[-1]: key for key in keys if key[:-1] == parent}
    if name in siblings:
        return "It belongs to another type. See docs/config.md."
    similar_names = get_close_matches(name.lower().replace("-", "_"), siblings, n=1)
    if similar_names:
        return f"Did you mean '{'.'.join(siblings[similar_names[0]])}'?"
    in_other_sections = [key for key in keys if key[-1] == name]
    if in_other_sections:
        return f"Did you mean '{'.'.join(in_other_sections[0])}'?"
    return nearest(name, siblings)


def _with_chosen_names(key: tuple[str, ...], written: tuple[str, ...]) -> tuple[str, ...]:
    """Replace ANY_NAME in a key with the name in the same place of the path that the user has `written`."""
    parts = list(key)
    for depth, written_part in enumerate(written[: len(key)]):
        if key[depth] == ANY_NAME and key[:depth] == written[:depth]:
            parts[depth] = written_part
    return tuple(parts)
