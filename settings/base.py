"""What every group of settings shares: unknown keys are refused, and mistakes are explained."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from seqloom.settings.errors import InputError


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int) else value


Names = Annotated[list[str], BeforeValidator(_as_list)]
"""A list, which may also be typed as `a,b`."""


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

    @classmethod
    def known_keys(cls) -> list[str]:
        """Every key, dotted as `--set` takes it."""
        keys = []
        for name, field in cls.model_fields.items():
            key = field.alias or name
            keys.append(key)
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, Settings):
                    keys += [f"{key}.{inner}" for inner in kind.known_keys()]
        return keys

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            return f"There is no setting '{key}'. {suggest(key, cls.known_keys())}"
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
        return f"Setting '{key}' cannot be {problem['input']!r}: {cause}." if key else f"{cause}."


def suggest(typed: str, known: list[str]) -> str:
    close = [name for name in known if name.endswith(f".{typed}")] or difflib.get_close_matches(typed, known, n=1)
    if close:
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return f"Choose from: {', '.join(name for name in known if '.' not in name)}."
