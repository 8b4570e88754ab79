"""YAML without its traps: `1e-3` is a number, `no` is text, and a repeated key is refused."""

import re
from typing import Any

import yaml

from asrpipe.errors import InputError

MAX_YAML = 200_000  # the most characters in a config, and the most values once its aliases are expanded
MAX_NESTING = 32
# Unquoted text that matches one of these has that type. All other text is a string.
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _SizeLimit:
    """Refuses YAML that is too large or too deep before it is built: a few aliases can stand for billions of values."""

    def __init__(self) -> None:
        self._values = 0
        self._anchor_sizes: dict[str | None, int] = {}
        self._open_collections: list[tuple[str | None, int]] = []  # each one's anchor, and the values before it

    def count(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.AliasEvent):
            self._values += self._anchor_sizes.get(event.anchor, 1)
        else:
            self._values += 1
        if isinstance(event, yaml.CollectionStartEvent):
            self._open_collections.append((event.anchor, self._values))
            self._anchor_sizes[event.anchor] = MAX_YAML  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = self._open_collections.pop()
            self._anchor_sizes[anchor] = self._values - values_before
        if self._values > MAX_YAML or len(self._open_collections) > MAX_NESTING:
            limits = f"a config has at most {MAX_YAML:,} values, nested at most {MAX_NESTING} deep"
            mark: Any = event.start_mark
            raise yaml.MarkedYAMLError(problem=limits, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    """A safe YAML loader that knows only the plain scalars above, refuses repeated keys, and makes every key text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # so that none of PyYAML's own are inherited

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._size_limit = _SizeLimit()

    def get_event(self) -> yaml.Event:
        event = super().get_event()
        self._size_limit.count(event)
        return event

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


class _Dumper(yaml.SafeDumper):
    """A YAML dumper that quotes any text which the loader above would take for something else."""


for _tag, _pattern in _PLAIN_SCALARS.items():
    for _yaml_class in (_Loader, _Dumper):
        _yaml_class.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None)


def parse_yaml(text: str, place: str) -> Any:
    """Parse YAML text. `place` says in error messages where the text came from."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark and "\n" in text else ""
        raise InputError(f"{place}{line}: {error.problem}. {_advice(error, text)}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{place}: this cannot be read as YAML ({error}). Correct it.") from None


def _advice(error: yaml.MarkedYAMLError, text: str) -> str:
    if "\xa0" in text:
        return "It has no-break spaces (U+00A0): make them plain ones."
    if "'\\t'" in str(error.problem):
        return "Indent with spaces, not tabs."
    return "Correct the YAML."


def key_line(text: str, key: tuple[str, ...]) -> int | None:
    """Return the line, counted from 1, on which a nested key is written, or None if the text lacks the key."""
    node = yaml.compose(text, _Loader)
    line = None
    for part in key:
        entries = node.value if isinstance(node, yaml.MappingNode) else []
        matches = [(name, value) for name, value in entries if name.value == part]
        if not matches:
            return None
        name_node, node = matches[0]
        line = name_node.start_mark.line + 1
    return line


def dump_yaml(tree: object) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
