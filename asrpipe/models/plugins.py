"""From a config section to an encoder or a loss: one of ours by name, or the user's by import path."""

import inspect
import os
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from asrpipe.config.section import Section
from asrpipe.errors import InputError, nearest

T = TypeVar("T")


def find_class(section: Section, base: type[T], built_in: Mapping[str, type[T]], key: str) -> type[T]:
    """Checks the class and its options without calling anything."""
    options = section.model_dump()
    name = options.pop("type")
    found = built_in.get(name) or _import(name, key)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(
            f"{key}.type: {name} is not a subclass of asrpipe.models.{base.__name__}. Derive it from that."
        )
    if inspect.isabstract(found):
        raise InputError(f"{key}.type: {name} has no forward method. Give it one.")
    parameters = {} if found.__init__ is nn.Module.__init__ else dict(inspect.signature(found).parameters)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for option in options.keys() - parameters.keys():
            advice = nearest(option, parameters) if parameters else "It takes no keys."
            raise InputError(f"unknown key '{key}.{option}': {name} does not take it. {advice}")
    return found


def instantiate(section: Section, base: type[T], built_in: Mapping[str, type[T]], key: str, *arguments: Any) -> T:
    found, options = find_class(section, base, built_in, key), section.model_dump(exclude={"type"})
    try:
        inspect.signature(found).bind(*arguments, **options)
    except TypeError as error:
        raise InputError(f"{key}: {found.__name__} cannot be built: {error}. Set its keys under {key}.") from None
    return found(*arguments, **options)


def _mentions(module: str, name: str) -> bool:
    """Read without running it: a checkpoint names its classes, and must not be able to start any program it likes."""
    parts = module.split(".")
    if parts[0] in sys.stdlib_module_names or "__main__" in parts or not (spec := find_spec(parts[0])):
        return False
    roots = [Path(root, *parts[1:]) for root in spec.submodule_search_locations or ()]
    files = (
        [Path(spec.origin or "")]
        if len(parts) == 1
        else [p for r in roots for p in (r / "__init__.py", r.with_suffix(".py"))]
    )
    return any(path.is_file() and re.search(rf"\b{re.escape(name)}\b".encode(), path.read_bytes()) for path in files)


def _import(path: str, key: str) -> object:
    module, _, name = path.rpartition(".")
    if os.getcwd() not in sys.path:  # so that `asrpipe` finds what `python -m asrpipe` does
        sys.path.append(os.getcwd())
    try:
        if module not in sys.modules and not _mentions(module, name):
            raise ImportError(f"no module of yours by that name has {name}")
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(
            f"{key}.type: cannot import {path} ({error}). Put its module in the working directory or on PYTHONPATH."
        ) from None
