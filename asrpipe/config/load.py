"""Loading an experiment's config."""

from collections.abc import Sequence
from pathlib import Path

from asrpipe.config.editions import NEWEST_EDITION, edition_of, shipped_name
from asrpipe.config.experiment import Config
from asrpipe.config.layers import (
    Layer,
    Overrides,
    file_layers,
    find_config,
    merge_layers,
    override_layer,
    with_kaldi_confs,
)
from asrpipe.config.section import absolute
from asrpipe.config.unused import warn_about_unused_keys
from asrpipe.config.validation import validate
from asrpipe.errors import InputError
from asrpipe.layout import ExperimentFolder
from asrpipe.progress import log


def load_config(name: str, overrides: Overrides = ()) -> Config:
    """Load a YAML file, or a shipped config such as `an4/ctc`, and warn of the user's keys that have no effect."""
    path = find_config(name)
    defaults = _defaults(path)
    changes = override_layer(overrides)
    newest_files = file_layers(path)
    given = merge_layers([*newest_files, changes])
    folder = ExperimentFolder(experiment_dir(name, changes))
    edition = given.get("edition", edition_of(folder))

    if isinstance(edition, int) and edition > NEWEST_EDITION:
        raise InputError(f"edition: the newest that this asrpipe has is {NEWEST_EDITION}, not {edition}. Upgrade it.")
    is_earlier = edition in range(1, NEWEST_EDITION)  # what is no edition at all is refused below
    files = file_layers(path, int(edition)) if is_earlier else newest_files
    if "edition" not in given and merge_layers(files) != merge_layers(newest_files):
        log.info(
            "%s keeps the shipped config that it began with, but a newer one exists. To train with that, use another "
            "exp_dir, or add edition=%d --force.",
            folder.root,
            NEWEST_EDITION,
        )
    layers = [Layer("defaults", defaults | {"edition": edition}), *files, changes]
    config = validate(Config, with_kaldi_confs(layers, "features"))
    warn_about_unused_keys(config, [*_users_own(files), changes])
    return config


def experiment_dir(name: str, overrides: Layer) -> Path:
    """The `exp_dir` of a config, which need not be valid."""
    path = find_config(name)
    given = _defaults(path) | merge_layers([*file_layers(path), overrides])
    return absolute(str(given["exp_dir"]))


def _defaults(path: Path) -> dict[str, str]:
    return {"exp_dir": f"exp/{shipped_name(path) or path.stem}"}


def _users_own(layers: Sequence[Layer]) -> list[Layer]:
    return [layer for layer in layers if not shipped_name(Path(layer.source))]
