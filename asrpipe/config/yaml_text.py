"""YAML without its traps: `1e-3` is a number, `no` is text, and a repeated key is refused."""

import re
from typing import Any

import yaml

from asrpipe.errors import InputError

MAX_YAML = 200_000  # characters, and values once aliases are followed
MAX_NESTING = 32
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


class _Dumper(yaml.SafeDumper):
    """Quotes any text that the loader above would take for something else."""


for _tag, _pattern in _PLAIN_SCALARS.items():
    for _kind in (_Loader, _Dumper):
        _kind.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None)


def _check_size(text: str) -> None:
    """Before anything is built: a few lines of aliases can stand for billions of values."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    values = 0
    for event in yaml.parse(text, _Loader):
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = MAX_YAML  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        if values > MAX_YAML or len(opened) > MAX_NESTING:
            limits = f"a config has at most {MAX_YAML:,} values, nested at most {MAX_NESTING} deep"
            mark: Any = event.start_mark
            raise yaml.MarkedYAMLError(problem=limits, problem_mark=mark)


def parse_yaml(text: str, place: str) -> Any:
    try:
        _check_size(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark and "\n" in text else ""
        fix = "Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else "Correct the YAML."
        fix = "It has no-break spaces (U+00A0): make them plain ones." if "\xa0" in text else fix
        raise InputError(f"{place}{line}: {error.problem}. {fix}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{place}: this cannot be read as YAML ({error}). Correct it.") from None


def key_line(text: str, key: tuple[str, ...]) -> int | None:
    """The line on which a nested key is written, if it is."""
    node, line = yaml.compose(text, _Loader), None
    for part in key:
        entries = node.value if isinstance(node, yaml.MappingNode) else []
        if not (found := [(name, value) for name, value in entries if name.value == part]):
            return None
        node, line = found[0][1], found[0][0].start_mark.line + 1
    return line


def dump_yaml(tree: object) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
