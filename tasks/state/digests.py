"""Hashes of files' content. A file whose size and times have not changed is not read again."""

import hashlib
import json
import time
from pathlib import Path

from seqloom.settings.errors import InputError
from seqloom.tasks.state.home import home_path, read_json, write_json

_known: dict[str, tuple[list[int], str]] = {}  # by path: the stamp, and the digest


def content_digest(path: Path) -> str:
    """Of a file's bytes, or of all the files in a folder."""
    if path.is_dir():
        children = json.dumps({child.name: content_digest(child) for child in path.iterdir()}, sort_keys=True)
        return hashlib.sha256(children.encode()).hexdigest()[:32]
    try:
        status, name = path.stat(), str(path.absolute())
        stamp = [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if (known := _known.get(name)) and known[0] == stamp:
            return known[1]
        # Clocks tick coarsely, so a file that has only just been written may change again under the same stamp.
        is_settled = time.time() - status.st_ctime > 2
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()[:32]
    except OSError as error:
        raise InputError.at(path, None, f"{error.strerror}. Check the path.") from None
    if is_settled:
        _known[name] = stamp, digest
    return digest


def recall() -> None:
    """Takes over what earlier runs of this home have hashed."""
    _known.update((read_json(home_path() / "digests.json") or {}) | _known)


def remember() -> None:
    write_json(home_path() / "digests.json", {name: own for name, own in [*_known.items()] if Path(name).exists()})
