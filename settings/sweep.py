"""Settings of a search over other settings."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from pydantic import Field, field_validator

from seqloom.settings.base import Settings, as_list

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\s*\.\.\s*({_NUMBER})(\s+log)?")


class Range(NamedTuple):
    low: str
    high: str
    log: bool

    @classmethod
    def of(cls, values: list[str]) -> Self | None:
        """None for a list of choices."""
        found = _RANGE.fullmatch(values[0]) if len(values) == 1 else None
        return cls(found[1], found[2], bool(found[3])) if found else None


class SweepSettings(Settings):
    space: dict[str, list[str]] = Field(
        {}, description="Settings to search. Each has a list of choices, or a range such as '2..6' or '0.01..1 log'."
    )
    trials: int = Field(20, ge=1, description="Most trials, besides one with the settings as they are.")

    @field_validator("space", mode="before")
    @classmethod
    def _dotted(cls, space: Any) -> Any:
        return _dotted(space) if isinstance(space, Mapping) else space

    @field_validator("space")
    @classmethod
    def _has_values(cls, space: dict[str, list[str]]) -> dict[str, list[str]]:
        for key, values in space.items():
            bounds = Range.of(values)
            if not values or (bounds and not float(bounds.high) > float(bounds.low) > (0 if bounds.log else -1e300)):
                raise ValueError(f"give {key} choices, or a range from low to high, which with log starts above 0")
        return space


def _dotted(space: Mapping[str, Any], prefix: str = "") -> dict[str, list[str]]:
    flat: dict[str, list[str]] = {}
    for name, values in space.items():
        if isinstance(values, Mapping):
            flat |= _dotted(values, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = [_as_typed(own) for own in as_list(values) or ()]
    return flat


def _as_typed(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
