"""Where settings come from: a file, its bases, and `key=value` overrides, each a layer over the ones before."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrpipe.config.choice import stated_type
from asrpipe.config.editions import NEWEST_EDITION, SHIPPED_CONFIGS, in_edition, shipped_names
from asrpipe.config.kaldi_conf import read_kaldi_conf
from asrpipe.config.yaml_text import MAX_YAML, key_line, parse_yaml
from asrpipe.errors import InputError, nearest
from asrpipe.files import read_raw_lines

# The keys of these sections belong to their type, so a new type inherits none of them.
_TYPED_SECTIONS = ("encoder", "loss")

Overrides = Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Layer:
    """The settings from one source, such as a file. `text` is its YAML, by which messages find a key's line."""

    source: str
    tree: dict[str, Any]
    text: str = ""

    def place_of(self, key: tuple[str, ...]) -> str | None:
        """Return where this layer sets the key, as 'file:line' if the line is known, or None if it does not set it."""
        node: Any = self.tree
        for part in key:
            if not isinstance(node, dict) or part not in node:
                return None
            node = node[part]
        line = key_line(self.text, key)
        return f"{self.source}:{line}" if line else self.source


def find_config(name: str, beside: Path | None = None) -> Path:
    """Return the file that a YAML path or the name of a shipped config means.

    When `name` is a base, `beside` is the file that names it, and that file's folder is searched first.
    """
    first_folder = beside.parent if beside else Path()
    for folder in (first_folder, SHIPPED_CONFIGS):
        for path in (folder / Path(name).expanduser(), folder / f"{name}.yaml"):
            # `base: ctc` in a file that is itself called ctc.yaml means the shipped one.
            if path.is_file() and not (beside and path.samefile(beside)):
                return path
    place = f"{beside}: base: " if beside else ""
    raise InputError(f"{place}'{name}' is neither a file nor a shipped config. {nearest(name, shipped_names())}")


def file_layers(path: Path, edition: int = NEWEST_EDITION, children: tuple[Path, ...] = ()) -> list[Layer]:
    """Return the layers of the file's bases, deepest first, and then its own. Shipped ones are in this `edition`.

    `children` are the files that inherit from this one, by which a circle of bases is noticed.
    """
    if path.resolve() in children:
        raise InputError(f"{path}: this config is its own base. Remove one 'base' from the circle.")
    text = _read_config_text(in_edition(path, edition))
    tree = parse_yaml(text, str(path))
    if not isinstance(tree, dict | None):
        raise InputError(f"{path}: a config is made of 'key: value' lines. See configs/ctc.yaml for one.")
    layer = Layer(str(path), tree or {}, text)
    base = layer.tree.pop("base", None)
    if base is None:
        return [layer]
    base_path = find_config(str(base), beside=path)
    base_layers = file_layers(base_path, edition, (*children, path.resolve()))
    return [*base_layers, layer]


def _read_config_text(path: Path) -> str:
    """Read line by line, so that a huge file given by mistake is refused before it is all in memory."""
    text = ""
    for line in read_raw_lines(path):
        text += line
        if len(text) > MAX_YAML:
            raise InputError(f"{path}: a config has at most {MAX_YAML:,} characters. Is this the right file?")
    return text


def override_layer(overrides: Overrides) -> Layer:
    """Make a layer of `key=value` texts from a command line, or of a mapping from dotted keys to Python values."""
    if isinstance(overrides, Mapping):
        source = "overrides"
        settings = [(str(key), plain_value(value, str(key))) for key, value in overrides.items()]
    else:
        source = "command line"
        settings = [parse_override(override) for override in overrides]
    tree: dict[str, Any] = {}
    for key, value in settings:
        for part in reversed(key.split(".")):
            value = {part: value}
        tree = _merge(tree, value, typed_sections=())
    return Layer(source, tree)


def parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise InputError(f"'{override}' is not an override. Write key=value, such as train.epochs=10.")
    return key, parse_yaml(text, f"the value of {key}")


def plain_value(value: Any, key: str) -> Any:
    """Return a Python value as YAML would give it: paths become text, and tuples, ranges and arrays become lists."""
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays
        return value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type):  # a plug-in
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, Mapping):
        return {str(name): plain_value(entry, f"{key}.{name}") for name, entry in value.items()}
    if isinstance(value, Iterable):
        return [plain_value(entry, key) for entry in value]
    raise InputError(f"{key}: a config cannot hold {value!r}. Give a number, a text, a path, a list or a dict.")


def with_kaldi_confs(layers: Sequence[Layer], section: str | None) -> list[Layer]:
    """Replace each layer's `conf` key, which names a Kaldi options file, with a layer of its own just beneath it.

    `section` is the section that holds the feature options, or None if they are at the top level.
    """
    expanded = []
    for layer in layers:
        options = layer.tree.get(section) if section else layer.tree
        conf = options.pop("conf", None) if isinstance(options, dict) else None
        if conf:
            kaldi_options = read_kaldi_conf(Path(str(conf)).expanduser())
            tree = {section: kaldi_options} if section else kaldi_options
            expanded.append(Layer(str(conf), tree))
        expanded.append(layer)
    return expanded


def joined_overrides(first: Layer, second: Layer) -> dict[str, Any]:
    """Two parts of one command line. Unlike with layers, a type in one does not displace the keys in the other."""
    return _merge(first.tree, second.tree, typed_sections=())


def merge_layers(layers: Sequence[Layer]) -> dict[str, Any]:
    """Merge the layers into one tree of settings, in which later layers win."""
    tree: dict[str, Any] = {}
    for layer in layers:
        tree = _merge(tree, layer.tree, _TYPED_SECTIONS)
    return tree


def _merge(base: dict[str, Any], overrides: dict[str, Any], typed_sections: tuple[str, ...]) -> dict[str, Any]:
    """Merge two trees key by key. One of the `typed_sections` is replaced whole if its type changes."""
    merged = dict(base)
    for key, new in overrides.items():
        old = merged.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            changes_type = key in typed_sections and stated_type(new) not in (None, stated_type(old))
            if not changes_type:
                new = _merge(old, new, typed_sections)
        merged[key] = new
    return merged
