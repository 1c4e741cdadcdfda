"""The artifact store. An artifact is named by what made it, complete once its manifest is there, and never changed.

With a bucket, that holds the artifacts, and each machine's home holds copies of those that it uses.
"""

import errno
import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from seqloom.settings.base import Settings
from seqloom.tasks.state import buckets
from seqloom.tasks.state.home import home_folder, read_json

_MANIFEST = "manifest.json"
Facts = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Artifact:
    stage: str
    key: str
    place: Path | str  # its folder, or its address in a bucket
    manifest: dict[str, Any] = field(repr=False)
    cached: bool = True
    seconds: float = 0.0

    @property
    def facts(self) -> Facts:
        return self.manifest["facts"]  # type: ignore[no-any-return]

    @property
    def name(self) -> str:
        return _name(self.stage, self.key)

    @property
    def path(self) -> Path:
        """Its folder on this machine."""
        if isinstance(self.place, Path):
            return self.place
        with _locked(path := home_folder("artifacts") / self.name):
            if _read(path) != self.manifest:
                with _building(path) as scratch:
                    for name in self.manifest["files"]:
                        buckets.download(f"{self.place}/{self.manifest['build']}/{name}", _inside(scratch, name))
                    (scratch / _MANIFEST).write_text(json.dumps(self.manifest, indent=1))
        return path


def digest_of(inputs: Any) -> str:
    """Of JSON values, settings and artifacts."""

    def plain(value: Artifact | Settings) -> Any:
        return value.key if isinstance(value, Artifact) else value.model_dump(mode="json")

    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=plain).encode()).hexdigest()[:32]


def resume_folder(building: Path) -> Path:
    """Where a build keeps what a later attempt can go on from. It is removed when the artifact is complete."""
    return building.with_suffix(".resume")


class Store:
    def __init__(
        self, root: Path, force: bool = False, pin: Callable[[str], None] | None = None, bucket: str | None = None
    ) -> None:
        """`pin` is told of each artifact before it is used."""
        self.root, self.force, self.pin, self.bucket = root, force, pin, bucket and bucket.rstrip("/")
        self.used: list[Artifact] = []

    def __getstate__(self) -> dict[str, Any]:
        """For a task on another machine. The run that sent it adopts what it makes."""
        return vars(self) | {"pin": None, "used": []}

    def adopt(self, artifact: Artifact) -> Artifact:
        if self.pin:
            self.pin(artifact.name)
        self.used.append(artifact)
        return artifact

    def has(self, stage: str, inputs: Any) -> bool:
        """Whether this machine holds the artifact at this moment."""
        return bool(_read(self.root / _name(stage, digest_of([stage, inputs]))))

    def get(self, stage: str, inputs: Any, build: Callable[[Path], Facts]) -> Artifact:
        """The artifact of these inputs, which `build` writes into an empty folder if it is missing or damaged.

        `inputs` holds the stage's version, the content of all it reads, and the settings that matter to it.
        """
        key, started = digest_of([stage, inputs]), time.perf_counter()
        if self.pin:
            self.pin(_name(stage, key))
        path = (home_folder("artifacts") if self.bucket else self.root) / _name(stage, key)
        uri = self.bucket and f"{self.bucket}/{_name(stage, key)}"
        with _locked(path):
            is_stale = self.force and all(earlier.key != key for earlier in self.used)
            stored = None if is_stale else _read_remote(uri) if uri else _read(path)
            manifest = stored or _write(path, build)
            if uri and not stored:
                _publish(path, uri, manifest)
            artifact = Artifact(stage, key, uri or path, manifest, bool(stored), time.perf_counter() - started)
            self.used.append(artifact)
        return artifact


def _name(stage: str, key: str) -> str:
    return f"{stage.partition(':')[0]}/{key}"


def _locked(path: Path) -> FileLock:
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"))


def _inside(folder: Path, name: str) -> Path:
    if not (path := (folder / name).resolve()).is_relative_to(folder.resolve()):
        raise ValueError(f"A stored manifest names the file {name!r}, which lies outside its artifact.")
    return path


def _sizes(folder: Path) -> dict[str, int]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


def _read(path: Path) -> dict[str, Any] | None:
    manifest: dict[str, Any] | None = read_json(path / _MANIFEST)
    return manifest if manifest and manifest["files"].items() <= _sizes(path).items() else None


def _read_remote(uri: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        manifest: dict[str, Any] = json.loads(buckets.read(f"{uri}/{_MANIFEST}") or b"")
        sizes = {name: own.size for name, own in buckets.listing(f"{uri}/{manifest['build']}").items()}
        return manifest if manifest["files"].items() <= sizes.items() else None
    return None


def _publish(path: Path, uri: str, manifest: dict[str, Any]) -> None:
    """Each build has a prefix of its own, so two machines that make one artifact at once cannot mix their files."""
    for name in manifest["files"]:
        buckets.upload(path / name, f"{uri}/{manifest['build']}/{name}")
    buckets.upload(path / _MANIFEST, f"{uri}/{_MANIFEST}")


def _write(path: Path, build: Callable[[Path], Facts]) -> dict[str, Any]:
    with _building(path) as scratch:
        manifest = json.dumps({"facts": build(scratch), "files": _sizes(scratch), "build": uuid.uuid4().hex}, indent=1)
        (scratch / _MANIFEST).write_text(manifest)
    return json.loads(manifest)  # type: ignore[no-any-return]


@contextmanager
def _building(path: Path) -> Iterator[Path]:
    """An empty folder that becomes `path` if all goes well."""
    scratch = path.with_name(f".{path.name}.building")
    shutil.rmtree(scratch, ignore_errors=True)  # left by a run that was killed
    scratch.mkdir()
    try:
        yield scratch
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
