"""The source code of plug-ins. It is found, read and compared without running any of it."""

import ast
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, find_spec, resolve_name
from pathlib import Path
from typing import Any, NamedTuple, Self

from asrpipe.errors import InputError, check_version
from asrpipe.files import digest

CODE_VERSION = 1
_PLAIN_LIBRARIES = {"asrpipe", "numpy", "torch", *sys.stdlib_module_names}  # to import them changes nothing else
_Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


class ModuleSource(NamedTuple):
    """The text of one module. A namespace package has none."""

    text: str
    is_package: bool


@dataclass(frozen=True)
class PluginCode:
    """The source of some plug-in classes: their modules, and those of the user's that they import.

    Libraries that they import are left out, as are modules without Python source.
    """

    classes: tuple[str, ...] = ()  # import paths
    modules: dict[str, ModuleSource] = field(default_factory=dict)

    @classmethod
    def read(cls, classes: Iterable[str]) -> Self:
        """Read it from the working directory and the Python path. A module that is not there is left out."""
        classes = tuple(sorted(set(classes)))
        own_packages = {path.partition(".")[0] for path in classes} - {"asrpipe", "__main__", *sys.stdlib_module_names}
        modules: dict[str, ModuleSource] = {}
        unread = [path.rpartition(".")[0] for path in classes]
        while unread:
            name = unread.pop()
            spec = None if name in modules else locate_module(name)
            if spec is None or not (name.partition(".")[0] in own_packages or _is_users_own(spec)):
                continue
            if source := _read_module(spec):
                modules[name] = source
                unread += _imported_names(name, source)
        return cls(classes, dict(sorted(modules.items())))

    def fingerprints(self) -> dict[str, str]:
        """A hash for each module of what can affect the classes.

        Comments, docstrings and layout do not count. Nor do the classes, functions and imports from libraries that they
        never mention.
        """
        trees = {name: _without_docstrings(_parse(name, source)) for name, source in self.modules.items()}
        for tree in trees.values():
            tree.body = [part for statement in tree.body for part in _single_imports(statement)]
        used = _used_names(trees.values(), {path.rpartition(".")[2] for path in self.classes})
        return {
            name: digest([ast.unparse(statement) for statement in tree.body if _is_used(statement, used)])
            for name, tree in trees.items()
        }

    def modules_differing_from(self, other: "PluginCode") -> list[str]:
        ours, theirs = self.fingerprints(), other.fingerprints()
        return sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))

    def as_dict(self) -> dict[str, Any]:
        modules = {name: source._asdict() for name, source in self.modules.items()}
        return {"version": CODE_VERSION, "classes": list(self.classes), "modules": modules}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], place: object) -> Self:
        check_version(stored["version"], CODE_VERSION, place)
        modules = {name: ModuleSource(**source) for name, source in stored["modules"].items()}
        return cls(tuple(stored["classes"]), modules)


def locate_module(name: str) -> ModuleSpec | None:
    """Where `import name` would find its module. Unlike `find_spec`, this does not run the packages above it."""
    _put_working_directory_on_path()
    top_level, *below = name.split(".")
    try:
        spec = find_spec(top_level) if top_level else None
    except ValueError:  # a module that was made in memory, such as a notebook's __main__
        return None
    for part in below:
        if spec is None or spec.submodule_search_locations is None:
            return None
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
    return spec


_added_to_path: set[str] = set()


def _put_working_directory_on_path() -> None:
    """So `asrpipe` finds what `python -m asrpipe` does. A directory that the program has left is taken off again."""
    here = os.getcwd()
    left = _added_to_path - {here}
    sys.path[:] = [entry for entry in sys.path if entry not in left]
    _added_to_path.difference_update(left)
    if here not in sys.path:
        sys.path.append(here)
        _added_to_path.add(here)


def _is_users_own(spec: ModuleSpec) -> bool:
    """Whether a module is neither Python's, nor asrpipe's, nor that of an installed library."""
    location = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    if not os.path.isabs(location):  # built in
        return False
    path = Path(location)
    if {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not any(path.is_relative_to(folder) for folder in (sysconfig.get_path("stdlib"), Path(__file__).parents[1]))


def _read_module(spec: ModuleSpec) -> ModuleSource | None:
    is_package = spec.submodule_search_locations is not None
    if spec.origin is None:
        return ModuleSource("", is_package)
    if not (spec.origin.endswith(".py") and os.path.isfile(spec.origin)):
        return None
    try:
        return ModuleSource(decode_source(Path(spec.origin).read_bytes()), is_package)
    except (SyntaxError, UnicodeError) as error:
        raise InputError(f"{spec.origin}: Python cannot read this file ({error}). Save it as UTF-8.") from None


def _parse(name: str, source: ModuleSource) -> ast.Module:
    try:
        tree = ast.parse(source.text)
    except SyntaxError as error:
        raise InputError(f"the plug-in module {name}, line {error.lineno}: {error.msg}. Correct it.") from None
    tree.body = [statement for statement in tree.body if not _is_main_block(statement)]
    return tree


def _is_main_block(statement: ast.stmt) -> bool:
    is_plain_if = isinstance(statement, ast.If) and not statement.orelse
    return is_plain_if and ast.unparse(statement).startswith("if __name__ == '__main__':")


def _imported_names(name: str, source: ModuleSource) -> Iterator[str]:
    """Every module that importing this one may import directly, and some names that are not modules."""
    parent = name.rpartition(".")[0]
    yield parent
    for node in ast.walk(_parse(name, source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                base = resolve_name("." * node.level + (node.module or ""), name if source.is_package else parent)
            except ImportError:  # a relative import outside any package, which Python will report if it is reached
                continue
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | _Definition) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return tree


def _single_imports(statement: ast.stmt) -> list[ast.stmt]:
    """An import of several names as one import for each. Any other statement stays as it is."""
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
    return [statement]


def _only_defines(statement: ast.stmt) -> str | None:
    """The name that a statement binds, if it does nothing else. A decorator or an unknown module may do anything."""
    if isinstance(statement, _Definition) and not statement.decorator_list:
        return statement.name
    if isinstance(statement, ast.Import | ast.ImportFrom):
        [alias] = statement.names
        module = alias.name if isinstance(statement, ast.Import) else "." * statement.level + (statement.module or "")
        if module.partition(".")[0] in _PLAIN_LIBRARIES and alias.name != "*" and module != "__future__":
            return alias.asname or alias.name.partition(".")[0]
    return None


def _is_used(statement: ast.stmt, used_names: set[str]) -> bool:
    name = _only_defines(statement)
    return name is None or name in used_names


def _used_names(trees: Iterable[ast.Module], class_names: set[str]) -> set[str]:
    """Every name that the classes mention, directly or through other definitions, even if only in a string."""
    used = set(class_names)
    unvisited = [statement for tree in trees for statement in tree.body]
    while reached := [statement for statement in unvisited if _is_used(statement, used)]:
        unvisited = [statement for statement in unvisited if statement not in reached]
        for node in (node for statement in reached for node in ast.walk(statement)):
            used.update(value for _, value in ast.iter_fields(node) if isinstance(value, str))
    if used & {"globals", "getattr", "eval", "__subclasses__"}:  # then a name may be computed, or come from the config
        used.update(filter(None, map(_only_defines, unvisited)))
    return used
