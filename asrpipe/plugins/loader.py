"""From the `type` of a config section to a class: the user's own code, or the code that a model keeps."""

import inspect
import os
import re
import sys
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self, TypeVar

from asrpipe.errors import InputError, nearest
from asrpipe.plugins.source import PluginCode, locate_module
from asrpipe.plugins.stored_modules import import_stored

Base = TypeVar("Base")

TRUST_OPTION = "--trust-model (from Python, trust_model=True)"
_PROGRAM_START = time.time()


@dataclass(frozen=True)
class ClassLoader:
    """Imports classes by their paths: from `stored` code if it is given, and else as the user's own."""

    stored: PluginCode | None = None

    @classmethod
    def for_model(cls, code: PluginCode | None, is_trusted: bool, place: object) -> Self:
        """A loader of the very `code` that a model was made with, or a refusal.

        The user's own modules serve if they are that code. Otherwise the stored text runs, if the model is trusted.
        """
        if code is None:  # the model does not say what its code was
            return cls()
        try:
            users_code = PluginCode.read(code.classes)
        except InputError:  # such as a syntax error in the middle of an edit
            if is_trusted:
                return cls(code)
            raise
        differing = users_code.modules_differing_from(code)
        if not differing:
            return cls()
        if is_trusted:
            return cls(code)
        module = differing[0]
        spec = locate_module(module)
        if spec and spec.origin and module in users_code.modules:
            problem = f"was made with other code than {spec.origin} has now. Restore that file"
        else:
            problem = f"needs the plug-in module {module}, which is not on your Python path. Put it there"
        raise InputError(
            f"{place} {problem}; or, if you trust the model's author, run the code that it carries with {TRUST_OPTION}."
        )

    def find(self, path: str, base: type[Base], key: str) -> type[Base]:
        """Import a class and check that it implements `base`. `key` is the section that names it."""
        found = self._import(path, key)
        public_base = f"{'.'.join(base.__module__.split('.')[:2])}.{base.__name__}"
        if not (isinstance(found, type) and issubclass(found, base)):
            raise InputError(f"{key}.type: {path} is not a subclass of {public_base}. Derive it from that.")
        if inspect.isabstract(found):
            method = min(vars(found)["__abstractmethods__"])
            raise InputError(f"{key}.type: {path} has no {method} method. Give it one.")
        return found

    def _import(self, path: str, key: str) -> object:
        module, _, name = path.rpartition(".")
        try:
            if "__main__" in module:
                raise ImportError("a model cannot keep the code of a script or a notebook")
            code = self.stored if self.stored and module in self.stored.modules else PluginCode.read([path])
            if module not in code.modules and (module in sys.modules or module.startswith("asrpipe.")):
                return getattr(import_module(module), name)
            # A checkpoint names its classes, and must not be able to start any program that it likes by that.
            if module not in code.modules or not _mentions(code.modules[module].text, name):
                raise ImportError(f"no module of yours by that name has {name}")
            if code is self.stored or _edited_since_import(code):
                return getattr(import_stored(code, module), name)
            return getattr(import_module(module), name)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"{key}.type: cannot import {path} ({error}). "
                "Define it in a file of its own, in the working directory or on PYTHONPATH."
            ) from None


def _mentions(text: str, name: str) -> bool:
    return re.search(rf"\b{re.escape(name)}\b", text) is not None


_imported_code: dict[str, str] = {}  # by module, its text when we first saw it in this process


def _edited_since_import(code: PluginCode) -> bool:
    """Whether Python's own import would give other code than the files hold, as it does in a notebook after an edit."""
    for name, source in code.modules.items():
        if name not in sys.modules:
            _imported_code[name] = source.text
        elif name not in _imported_code:  # the user imported it, at a time that we do not know
            spec = locate_module(name)
            if spec and spec.origin and os.path.getmtime(spec.origin) > _PROGRAM_START:
                return True
            _imported_code[name] = source.text
        elif _imported_code[name] != source.text or _has_moved(name):
            return True
    return False


def _has_moved(name: str) -> bool:
    spec = locate_module(name)
    return spec is not None and spec.origin != getattr(sys.modules[name], "__file__", None)


def check_options(found: type, options: Collection[str], key: str) -> None:
    """Refuse a key of a config section that the class's constructor does not take."""
    parameters = inspect.signature(found).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for option in options:
        if option not in parameters:
            advice = nearest(option, parameters) if parameters else "It takes no keys."
            raise InputError(f"unknown key '{key}.{option}': {found.__name__} does not take it. {advice}")


def check_arguments(found: type, arguments: list[Any], options: Mapping[str, Any], key: str) -> None:
    """Refuse a key too many, and a key too few."""
    check_options(found, options, key)
    try:
        inspect.signature(found).bind(*arguments, **options)
    except TypeError as error:
        raise InputError(f"{key}: {found.__name__} cannot be built: {error}. Set its keys under {key}.") from None


def construct(found: type[Base], arguments: list[Any], options: Mapping[str, Any], key: str) -> Base:
    """Call a class with the arguments that its base class prescribes, and with the keys of its config section."""
    check_arguments(found, arguments, options, key)
    return found(*arguments, **options)
