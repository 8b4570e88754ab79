"""Importing plug-in code from the text that a model keeps, beside any modules of the user's with the same names."""

import builtins
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from asrpipe.files import digest
from asrpipe.plugins.source import ModuleSource, PluginCode, locate_module


def import_stored(code: PluginCode, name: str) -> ModuleType:
    """Run one of the code's modules, below a private package whose name depends on the code."""
    package = f"asrpipe_stored_{digest(code.as_dict())}"
    if package not in sys.modules:
        sys.meta_path.insert(0, _StoredImporter(package, code))
    return import_module(f"{package}.{name}")


class _StoredImporter(MetaPathFinder, Loader):
    """Finds and loads the modules below one private package."""

    def __init__(self, package: str, code: PluginCode) -> None:
        self._package = package
        self._sources = {f"{package}.{name}": source for name, source in code.modules.items()}
        self._sources[package] = ModuleSource("", is_package=True)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        source = self._sources.get(name)
        return ModuleSpec(name, self, is_package=source.is_package) if source else None

    def exec_module(self, module: ModuleType) -> None:
        users_module = locate_module(module.__name__.removeprefix(f"{self._package}."))
        if users_module and users_module.origin:
            module.__file__ = users_module.origin  # a plug-in may read files that lie beside it
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(self._sources[module.__name__].text, f"<{module.__name__}>", "exec"), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        """The `import` statement of stored modules. They find each other first, even in a function called later."""
        if level > 0 or f"{self._package}.{name}" not in self._sources:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{name.partition('.')[0]}"]
