"""Where state lives."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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


@contextmanager
def opening(database: Path) -> Iterator[None]:
    """Its first use creates its tables. If that is cut short, the next use starts afresh."""
    from filelock import FileLock  # slow to import, and most commands only ask where the home is

    unfinished = database.with_suffix(".creating")
    with FileLock(database.with_suffix(".lock")):
        if unfinished.exists() or not database.exists():
            unfinished.touch()
            for ending in ("", "-wal", "-shm", "-journal"):
                Path(f"{database}{ending}").unlink(missing_ok=True)
        yield
        unfinished.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Readers see the old content or the new, even if the disk fills up."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        scratch.write_text(json.dumps(value), "ascii")
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def read_json(path: Path) -> Any:
    """None if the file is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
