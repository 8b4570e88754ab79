"""From layers of settings to a validated config, or to one message about what is wrong."""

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

ANY_NAME = "<name>"


def validate(section: type[S], layers: Sequence[Layer]) -> S:
    try:
        return section.model_validate(merge_layers(layers))
    except ValidationError as error:
        # A misspelt key explains the missing one, so it goes first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(_explain(problems[0], section, layers)) from None


def all_keys(section: type[Section], prefix: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], FieldInfo]]:
    """Every key below a section, with ANY_NAME for the names that users choose."""
    for name, field in section.model_fields.items():
        yield (*prefix, name), field
        for inner in sections_in(field.annotation):
            named = (ANY_NAME,) if get_origin(field.annotation) is dict else ()
            yield from all_keys(inner, (*prefix, name, *named))


def sections_in(annotation: Any) -> list[type[Section]]:
    if get_origin(annotation) is None:
        return [annotation] if isinstance(annotation, type) and issubclass(annotation, Section) else []
    return [section for argument in get_args(annotation) for section in sections_in(argument)]


def _explain(problem: ErrorDetails, section: type[Section], layers: Sequence[Layer]) -> str:
    key = tuple(part for part in problem["loc"] if isinstance(part, str) and not part.startswith(("<", "[")))
    name = ".".join(key)
    places = (layer.place_of(key) for layer in reversed(layers))
    place = next(filter(None, places), None) if key else None
    match problem["type"]:
        case "extra_forbidden":
            message = f"unknown key '{name}'. {_nearest_key(key, section)}"
        case "missing" if isinstance(problem["loc"][-1], str):
            needed = "data.train and data.dev" if name == "data" else name
            message = f"{needed} must be set, in the config or as key=value on the command line."
        case "value_error":
            reason = problem["msg"].removeprefix("Value error, ")
            message = (f"{name}: {reason}" if name else reason) + ("" if reason[-1] in ".?" else ".")
        case "model_type" | "dict_type":
            message = f"{name} is a section, so it takes keys, not {problem['input']!r}. See docs/config.md."
        case _:
            message = f"{name}: {problem['msg'][0].lower()}{problem['msg'][1:]}, but got {problem['input']!r}."
    return f"{place}: {message}" if place else message


def _nearest_key(wrong: tuple[str, ...], section: type[Section]) -> str:
    def with_users_names(key: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(
            wrong[i] if part == ANY_NAME and key[:i] == wrong[:i] and i < len(wrong) - 1 else part
            for i, part in enumerate(key)
        )

    keys = [with_users_names(key) for key, _ in all_keys(section)]
    siblings = {key[-1]: key for key in keys if key[:-1] == wrong[:-1]}
    misplaced = [key for key in keys if key[-1] == wrong[-1]]
    if wrong[-1] in siblings:
        return "It belongs to another type. See docs/config.md."
    if close := get_close_matches(wrong[-1].lower().replace("-", "_"), siblings, n=1):
        return f"Did you mean '{'.'.join(siblings[close[0]])}'?"
    if misplaced:
        return f"Did you mean '{'.'.join(misplaced[0])}'?"
    return nearest(wrong[-1], siblings)
