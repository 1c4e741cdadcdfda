"""A record of each run in the home: what it uses, how it ended, and what it has yet to tell Prefect and MLflow."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from seqloom.tasks.state.home import home_folder, home_path, read_json, write_json

Outcome = Literal["finished", "failed", "stopped", "killed"]


@dataclass(eq=False)
class Record:
    id: str  # of the flow run
    title: str  # the flow run's name
    name: str  # the experiment
    config: str  # a digest
    keep: int | None = None
    started: float = field(default_factory=time.time)
    outcome: Outcome = "killed"  # until the run itself says otherwise
    summary: str = ""
    tracking: str = ""  # a digest of the tracking URI that the next three belong to
    run_ids: dict[str, str] = field(default_factory=dict)  # MLflow's, by the tracked run's key
    model_ids: list[str] = field(default_factory=list)
    version: str | None = None  # of its best model in the registry
    outbox: list[tuple[str, str, dict[str, Any]]] = field(default_factory=list)  # calls that MLflow has not yet got
    is_dropped: bool = False  # cleaned away, but for its flow run

    @property
    def folder(self) -> Path:
        return home_path() / "runs" / self.id

    @property
    def unsettled(self) -> Path:
        """A file that stays until both servers are known to show how the run ended."""
        return self.folder / "unsettled"

    def save(self) -> None:
        write_json(self.folder / "record.json", asdict(self))

    def pin(self, artifact: str) -> None:
        """Cleaning leaves this artifact alone from now on."""
        with pinning(), (self.folder / "artifacts.txt").open("a") as stream:
            stream.write(f"{artifact}\n")

    def pins(self) -> set[str]:
        path = self.folder / "artifacts.txt"
        return set(path.read_text().split()) if path.exists() else set()

    @contextmanager
    def claimed(self) -> Iterator[bool]:
        """False while the run lives, or another process is at work on its record."""
        lock = FileLock(self.folder / "live.lock")
        with suppress(Timeout):
            lock.acquire(blocking=False)
        try:
            if lock.is_locked:
                vars(self).update(read_json(self.folder / "record.json") or {})
            yield lock.is_locked
        finally:
            lock.release()


def pinning() -> FileLock:
    """Held while cleaning, and for a moment by a run that starts to use something."""
    return FileLock(home_folder("runs") / "cleaning.lock")


def records(only_unsettled: bool = False) -> list[Record]:
    """Oldest first."""
    marks = (home_path() / "runs").glob("*/unsettled" if only_unsettled else "*/record.json")
    found = (read_json(mark.with_name("record.json")) for mark in marks)
    return sorted((Record(**own) for own in found if own), key=lambda record: record.started)


def last_summary(name: str, config: str | None = None) -> Any:
    """The data report of this config's last finished run, or else of this name's."""
    own = [record for record in records() if record.name == name and record.outcome == "finished"]
    own.sort(key=lambda record: record.config == config)
    return read_json(own[-1].folder / "data.json") if own else None


@contextmanager
def recording(record: Record) -> Iterator[Record]:
    """The system frees the lock when the process dies, which is how a killed run is told from a live one."""
    (home_folder("runs") / record.id).mkdir(exist_ok=True)
    with FileLock(record.folder / "live.lock"):
        record.unsettled.touch()
        record.save()
        try:
            yield record
            record.outcome = "finished"
        except BaseException as error:
            record.outcome, record.summary = ("failed", str(error)) if isinstance(error, Exception) else ("stopped", "")
            raise
        finally:
            with suppress(OSError):  # on a full disk it counts as killed
                record.save()
