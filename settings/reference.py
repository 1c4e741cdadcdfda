"""`NAME@champion` and `NAME/3`: a model in the registry."""

import re
from pathlib import Path
from typing import NamedTuple, Self

CHAMPION = "champion"
_FORM = re.compile(r"(?:models:/)?(?P<name>[^/\\:@]+)(?:@(?P<alias>[\w-]+)|/(?P<version>[0-9]+))")


class Reference(NamedTuple):
    name: str
    alias: str | None = None
    version: str | None = None

    @classmethod
    def of(cls, text: object, beside: Path = Path()) -> Self | None:
        """None for a path. A file or folder of that name wins."""
        found = _FORM.fullmatch(text) if isinstance(text, str) else None
        return cls(**found.groupdict()) if found and not (beside / found[0]).exists() else None

    def __str__(self) -> str:
        return f"{self.name}@{self.alias}" if self.alias else f"{self.name}/{self.version}"
