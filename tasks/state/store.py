"""The artifact store. An artifact is named by what made it, complete once its manifest is there, and never changed."""

import errno
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from seqloom.settings.base import Settings

_MANIFEST = "manifest.json"
Facts = dict[str, Any]


@dataclass(frozen=True)
class Artifact:
    stage: str
    key: str
    path: Path
    facts: Facts
    cached: bool = True
    seconds: float = 0.0


def digest_of(inputs: Any) -> str:
    """Of JSON values, settings and artifacts."""

    def plain(value: Artifact | Settings) -> Any:
        return value.key if isinstance(value, Artifact) else value.model_dump(mode="json")

    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=plain).encode()).hexdigest()[:32]


def resume_folder(building: Path) -> Path:
    """Where a build keeps what a later attempt can go on from. It is removed when the artifact is complete."""
    return building.with_suffix(".resume")


class Store:
    def __init__(self, root: Path, force: bool = False, pin: Callable[[str], None] | None = None) -> None:
        """`pin` is told of each artifact before it is used."""
        self.root, self.force, self.pin = root, force, pin
        self.used: list[Artifact] = []

    def get(self, stage: str, inputs: Any, build: Callable[[Path], Facts]) -> Artifact:
        """The artifact of these inputs, which `build` writes into an empty folder if it is missing or damaged.

        `inputs` holds the stage's version, the content of all it reads, and the settings that matter to it.
        """
        key, started = digest_of([stage, inputs]), time.perf_counter()
        path = self.root / stage.partition(":")[0] / key
        if self.pin:
            self.pin(f"{path.parent.name}/{key}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{key}.lock")):
            is_stale = self.force and all(earlier.key != key for earlier in self.used)
            if is_stale or (facts := _read(path)) is None:
                artifact = Artifact(stage, key, path, _write(path, build), cached=False)
            else:
                artifact = Artifact(stage, key, path, facts)
            self.used.append(replace(artifact, seconds=time.perf_counter() - started))
        return artifact


def _sizes(folder: Path) -> dict[str, int]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


def _read(path: Path) -> Facts | None:
    try:
        manifest = json.loads((path / _MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    return manifest["facts"] if manifest["files"].items() <= _sizes(path).items() else None


def _write(path: Path, build: Callable[[Path], Facts]) -> Facts:
    scratch = path.with_name(f".{path.name}.building")
    shutil.rmtree(scratch, ignore_errors=True)  # left by a run that was killed
    scratch.mkdir()
    try:
        manifest = json.dumps({"facts": build(scratch), "files": _sizes(scratch)}, indent=1)
        (scratch / _MANIFEST).write_text(manifest)
        shutil.rmtree(path, ignore_errors=True)
        scratch.rename(path)
        shutil.rmtree(resume_folder(scratch), ignore_errors=True)
    except Exception as error:
        if os.strerror(errno.ENOSPC) not in f"{error} {error.__context__}":  # each library has its own kind of error
            raise
        advice = "Make room, as with `seqloom clean`. The next run goes on from here"
        raise OSError(f"The disk of {path.parents[1]} is full. {advice}.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return json.loads(manifest)["facts"]  # type: ignore[no-any-return]
