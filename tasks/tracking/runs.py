"""Records runs in MLflow. While it is away, calls wait in the run's record, and training goes on."""

import json
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import polars as pl
from mlflow.exceptions import MlflowException

from seqloom.settings.datasets import redacted
from seqloom.settings.errors import InputError
from seqloom.tasks.servers.addresses import mlflow_ui
from seqloom.tasks.state.history import Record
from seqloom.tasks.state.store import Artifact
from seqloom.tasks.tracking import connection
from seqloom.tasks.tracking.connection import TrackingOutage
from seqloom.tasks.tracking.writer import Writer


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def write_table(table: pl.DataFrame, path: Path) -> None:
    """In the form that MLflow shows as a table."""
    path.write_text(json.dumps({"columns": table.columns, "data": table.rows()}, ensure_ascii=False), "utf-8")


class Tracker:
    """The way to MLflow for all tracked runs of one flow run."""

    def __init__(self, record: Record, tags: Mapping[str, str] = {}, say: Callable[[str], None] | None = None) -> None:
        self.record, self.tags, self.say = record, tags, say
        self.outage: TrackingOutage | None = None
        self._lock = threading.RLock()

    @cached_property
    def writer(self) -> Writer:
        return Writer(self.record)

    def send(self, run: str, call: str, **arguments: Any) -> None:
        with self._lock:
            self.record.outbox.append((run, call, arguments))
            if not (self.outage or self.flush()) and self.say:
                self.say(f"{self.outage} The run goes on.")
            if self.outage or call == "start":
                with suppress(OSError):
                    self.record.save()

    def flush(self) -> bool:
        """Whether MLflow has got all calls."""
        with self._lock:
            was_away, self.outage = self.outage, None
            while self.record.outbox and not self.outage:
                run, call, arguments = waiting = self.record.outbox.pop(0)
                try:
                    with connection.reaching():
                        getattr(self.writer, call)(run, **arguments)
                except TrackingOutage as outage:
                    self.outage = outage
                    self.record.outbox.insert(0, waiting)
            if was_away:
                self.record.save()
            return not self.outage

    def catch_up(self) -> bool:
        """For a run that has ended. Calls that can no longer be made, as for a deleted experiment, are passed over."""
        if self.record.tracking not in ("", connection.identity()):
            return False
        gone = (InputError, MlflowException, FileNotFoundError, KeyError)
        while self.record.outbox and not self.outage:
            with suppress(*gone):
                self.flush()
        self.record.save()
        if self.outage:
            return False
        try:
            with suppress(*gone), connection.reaching():
                self.writer.close_unfinished()
        except TrackingOutage:
            return False
        return True

    @contextmanager
    def running(self, name: str, parent: str | None = None) -> Iterator["TrackedRun"]:
        run, status = TrackedRun(self, f"{parent}/{name}" if parent else name), "KILLED"
        tags = {**self.tags, **_code_version(), "mlflow.source.name": "seqloom"}
        self.send(run.key, "start", name=name, parent=parent, tags=tags, at=_now())
        try:
            yield run
            status = "FINISHED"
        except Exception as error:
            status = "FAILED"
            run.log(tags={"seqloom.error": redacted(str(error) or type(error).__name__)[:2000]})
            raise
        finally:
            self.send(run.key, "end", status=status, at=_now())


@dataclass(frozen=True)
class TrackedRun:
    tracker: Tracker
    key: str

    @property
    def id(self) -> str:
        """MLflow's, or empty while it has not got the run."""
        return self.tracker.record.run_ids.get(self.key, "")

    def url(self, page: str = "") -> str | None:
        if not (address := self.id and mlflow_ui()):
            return None
        path = f"experiments/{self.tracker.writer.experiment}/runs/{self.id}{page}"
        return f"{address}/#/{path}?workflowType=machine_learning"

    def log(
        self, params: Mapping[str, Any] = {}, metrics: Mapping[str, Any] = {}, tags: Mapping[str, str] = {}
    ) -> None:
        written = {name: str(value) for name, value in flatten(params).items()}
        points = [(name, float(value), 0) for name, value in metrics.items() if value is not None]
        self.tracker.send(self.key, "log", params=written, metrics=points, tags=dict(tags))

    def log_curves(self, curves: list[dict[str, float]]) -> None:
        points = [
            (f"curve/{name}", float(own[name]), int(own["epoch"])) for own in curves for name in own if name != "epoch"
        ]
        self.tracker.send(self.key, "log", params={}, metrics=points, tags={})

    def log_dataset(self, name: str, split: str, digest: str, paths: list[Path]) -> None:
        uri = os.path.commonpath([path.absolute() for path in paths])
        self.tracker.send(self.key, "dataset", name=name, split=split, digest=digest, uri=uri)

    def log_document(self, name: str, content: dict[str, Any]) -> None:
        self.tracker.send(self.key, "document", name=name, content=content)

    def log_files(self, folder: Path) -> None:
        self.tracker.send(self.key, "files", folder=str(folder))

    def log_model(self, name: str, trained: Artifact) -> None:
        self.tracker.send(
            self.key, "model", name=name, path=str(trained.path / "model"), digest=trained.facts["digest"]
        )

    @contextmanager
    def child(self, name: str) -> Iterator["TrackedRun"]:
        with self.tracker.running(name, self.key) as run:
            yield run


def _now() -> int:
    return int(time.time() * 1000)


@cache
def _code_version() -> dict[str, str]:
    """With the commit, if seqloom was installed from git or runs in its own checkout."""
    package, root = metadata.distribution("seqloom"), Path(__file__).parents[2]
    commit = json.loads(package.read_text("direct_url.json") or "{}").get("vcs_info", {}).get("commit_id")
    if not commit and (root / ".git").exists():
        with suppress(OSError):
            commit = subprocess.run(
                ["git", "rev-parse", "HEAD"], cwd=root, capture_output=True, text=True
            ).stdout.strip()
    return {"seqloom.version": package.version} | ({"mlflow.source.git.commit": commit} if commit else {})
