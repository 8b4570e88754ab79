"""The base class and the types that all sections share. A docstring under a key is its entry in docs/config.md."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationInfo,
    field_validator,
)

CORPUS_FILE_PREFIX = "corpus:"  # the prefix of a file name that means a file of the corpus


class Section(BaseModel):
    """The base of every part of the config. It is immutable, and refuses keys that it does not know."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_misplaced_bool(cls, value: Any, info: ValidationInfo) -> Any:
        """Refuse `true` and `false` for a key that is not a switch, where pydantic would take them for 1 and 0."""
        if not isinstance(value, bool):
            return value
        annotation = cls.model_fields[info.field_name or ""].annotation
        if annotation not in (bool, bool | None):
            raise ValueError(f"expected a number, a name or a section, but got {str(value).lower()}")
        return value


def absolute(path: str | Path) -> Path:
    """Return the path made absolute, with `~` expanded. Symbolic links are not followed."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def is_bare_name(name: str) -> bool:
    """Whether this has no folder or drive, and so may be the name of a corpus's subset or of a table."""
    return os.path.basename(name) == name


def _absolute_unless_in_corpus(name: str) -> str:
    return name if name.startswith(CORPUS_FILE_PREFIX) else str(absolute(name))


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: entry for name, entry in value.items() if entry is not None}


Text = Annotated[str, StringConstraints(min_length=1)]
AbsolutePath = Annotated[Path, AfterValidator(absolute)]
FileName = Annotated[Text, AfterValidator(_absolute_unless_in_corpus)]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]  # safe in a file name
OneOrMany = BeforeValidator(_as_list)  # a single value stands for a list of one
NullRemoves = BeforeValidator(_without_nulls)  # `name: null` takes out an entry of the base config
