"""Sections whose keys depend on their `type`."""

from typing import Annotated, Any, Union, get_args

from pydantic import BeforeValidator, ConfigDict, Discriminator, Tag

from asrpipe.config.section import Section
from asrpipe.errors import nearest


class PluginConfig(Section):
    """The section of a user's own class. Its `type` is an import path, and its other keys go to the constructor."""

    model_config = ConfigDict(extra="allow")

    type: str

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


def is_import_path(type_name: object) -> bool:
    return "." in str(type_name)


def stated_type(section: Any) -> str | None:
    """The type that a section, validated or not, asks for. The key `pretrained` implies the type of that name."""
    if not isinstance(section, dict):
        return getattr(section, "type", None)
    if "type" in section:
        return str(section["type"])
    return "pretrained" if "pretrained" in section else None


def one_of(*sections: type[Section], plugin: type[Section] = PluginConfig) -> Any:
    """The annotation of a section that its `type` chooses: by default the first, and for an import path `plugin`."""
    by_type = {name: section for section in sections for name in get_args(section.model_fields["type"].annotation)}

    def choose(section: Any) -> type[Section]:
        name = stated_type(section)
        if name is None:
            return sections[0]
        if name not in by_type and not is_import_path(name):
            raise ValueError(f"unknown type '{name}'. {nearest(name, by_type)} Your own class goes by its import path")
        return by_type.get(name, plugin)

    return chosen_by(choose, *sections, plugin)


def chosen_by(choose: Any, *sections: type[Section]) -> Any:
    """The annotation of a section whose class a function picks. The function may refuse it with a ValueError."""

    def checked(section: Any) -> Any:
        choose(section)
        return section

    # The angle brackets tell a tag from a key in the location of an error.
    tagged = tuple(Annotated[section, Tag(f"<{section.__name__}>")] for section in sections)
    discriminator = Discriminator(lambda section: f"<{choose(section).__name__}>")
    return Annotated[Union[tagged], discriminator, BeforeValidator(checked)]  # noqa: UP007
