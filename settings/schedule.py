"""When a config runs by itself."""

import re
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import ConfigDict, Field, field_validator, model_validator

from seqloom.settings.base import Settings


class Schedule(Settings):
    cron: str | None = Field(None, description="When `seqloom up` runs this config; '0 3 * * *' is 03:00 every day.")
    timezone: str = Field("UTC", description="The zone of those times, such as Asia/Shanghai.")

    @model_validator(mode="before")
    @classmethod
    def _from_a_line(cls, value: Any) -> Any:
        return {"cron": value} if isinstance(value, str) else value

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError("name a zone such as UTC, Europe/Oslo or Asia/Shanghai") from None
        return name


def _own_fields_first(schema: dict[str, Any], kind: type[Settings]) -> None:
    """The Prefect UI's run form follows the schema's order."""
    fields = schema["properties"]
    own = [kind.model_fields[name].alias or name for name in kind.__annotations__ if name in kind.model_fields]
    plain = [name for name in own if "$ref" not in fields[name]]
    order = dict.fromkeys([*plain, *(name for name in fields if name not in own), *own])
    schema["properties"] = {name: fields[name] | {"position": place} for place, name in enumerate(order)}


class Scheduled(Settings):
    """The settings of a flow."""

    model_config = ConfigDict(json_schema_extra=_own_fields_first)

    schedule: Schedule = Schedule()
    quiet_seconds: float | None = Field(
        None,
        ge=0,
        le=3600,
        description="A file in a folder must stay unchanged this long. Unset: 1, or 10 on a worker.",
    )

    @field_validator("source", "dev", "test", check_fields=False)
    @classmethod
    def _holds_no_password(cls, sources: list[str]) -> list[str]:
        if any(re.match(r"\w+://[^/]*@", source) for source in sources):
            raise ValueError("an address with a password would be stored with the run; put the login in ~/.netrc")
        return sources
