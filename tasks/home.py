"""Where state lives."""

import os
from pathlib import Path

from seqloom.settings.errors import InputError


def home_path() -> Path:
    return Path(os.environ.get("SEQLOOM_HOME") or ".seqloom").expanduser().resolve()


def home_folder(name: str) -> Path:
    """A folder of the home, created on first use. The home holds users' text, so it keeps itself out of git."""
    home = home_path()
    try:
        if not home.exists():
            home.mkdir(parents=True, exist_ok=True)
            (home / ".gitignore").write_text("*\n")
        (home / name).mkdir(exist_ok=True)
    except OSError as error:
        raise InputError.at(
            home, None, f"{error.strerror}. Set SEQLOOM_HOME to a folder that can be written."
        ) from None
    return home / name
