"""What every group of settings shares: unknown keys are refused, and mistakes are explained."""

import difflib
from collections.abc import Iterator, Mapping
from os import PathLike, fspath
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from seqloom.settings.datasets import redacted
from seqloom.settings.errors import InputError


def as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int | float) else value


Names = Annotated[list[str], BeforeValidator(as_list)]
"""A list, which may also be typed as `a,b`."""


def _as_paths(value: Any) -> Any:
    paths = value if isinstance(value, list | tuple) else [value]
    return [_as_path(path) for path in paths if path is not None]


def _as_path(value: Any) -> Any:
    return fspath(value) if isinstance(value, PathLike) else value


_NAMES_FILES = "names files"
Paths = Annotated[list[str], BeforeValidator(_as_paths), _NAMES_FILES]
OnePath = Annotated[str, BeforeValidator(_as_path), _NAMES_FILES]
OptionalPath = Annotated[str | None, BeforeValidator(_as_path), _NAMES_FILES]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        serialize_by_alias=True,
        validate_by_name=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(" ".join(cls._explain(problem) for problem in error.errors())) from None

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def subset(self, group: "type[Settings]") -> dict[str, Any]:
        """These settings' values for the keys that `group` also has."""
        return self.model_dump(mode="json", include=set(group.model_fields))

    def check_columns(self, feature_columns: int) -> None:
        """Refuses settings that need columns which the data lacks."""

    def input_paths(self) -> dict[str, list[str]]:
        """The files and folders that these settings name, by key."""
        own = (name for name, field in type(self).model_fields.items() if _NAMES_FILES in field.metadata)
        return {name: _as_paths(getattr(self, name)) for name in own}

    @classmethod
    def known_keys(cls) -> list[str]:
        """Every key, dotted as `--set` takes it."""
        return [key for key, _ in cls.all_fields()]

    @classmethod
    def path_keys(cls) -> set[str]:
        return {key for key, field in cls.all_fields() if _NAMES_FILES in field.metadata}

    @classmethod
    def all_fields(cls) -> Iterator[tuple[str, FieldInfo]]:
        for name, field in cls.model_fields.items():
            key = field.alias or name
            yield key, field
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, Settings):
                    yield from ((f"{key}.{inner}", own) for inner, own in kind.all_fields())

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            return f"There is no setting '{key}'. {suggest(key, cls.known_keys())}"
        if problem["type"] == "missing":
            return f"The setting '{key}' is needed."
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
        return f"Setting '{key}' cannot be {redacted(repr(problem['input']))}: {cause}." if key else f"{cause}."


def suggest(typed: str, known: list[str]) -> str:
    close = [name for name in known if name.endswith(f".{typed}")] or difflib.get_close_matches(typed, known, n=1)
    if close:
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return f"Choose from: {', '.join(name for name in known if '.' not in name)}."
