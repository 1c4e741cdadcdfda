"""Records runs in MLflow. Runs are named by id throughout, because MLflow's active run is local to a thread."""

import json
import logging
import os
import re
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow
import polars as pl
from filelock import FileLock
from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModelOutput, Metric, Param, RunTag

from seqloom.settings.errors import InputError
from seqloom.tasks.home import home_folder
from seqloom.tasks.store import Artifact

_UNSAFE_IN_KEYS = re.compile(r"[^\w-]")


def key_part(label: str) -> str:
    """MLflow refuses keys such as `f1/PRP$`, so that becomes `f1/PRP.24.`."""
    return _UNSAFE_IN_KEYS.sub(lambda found: f".{ord(found[0]):x}.", label)[:200]


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def write_table(table: pl.DataFrame, path: Path) -> None:
    """In the form that MLflow shows as a table."""
    path.write_text(json.dumps({"columns": table.columns, "data": table.rows()}, ensure_ascii=False), "utf-8")


@dataclass(frozen=True)
class TrackedRun:
    client: mlflow.MlflowClient
    experiment: str
    id: str

    def log(
        self, params: Mapping[str, Any] = {}, metrics: Mapping[str, Any] = {}, tags: Mapping[str, str] = {}
    ) -> None:
        own_params = [Param(name, str(value)) for name, value in flatten(params).items()]
        self.client.log_batch(self.id, _metrics(metrics, 0), own_params, [RunTag(*tag) for tag in tags.items()])

    def log_curves(self, points: list[dict[str, float]]) -> None:
        by_epoch = (_metrics({name: own[name] for name in own if name != "epoch"}, int(own["epoch"])) for own in points)
        renamed = [Metric(f"curve/{one.key}", one.value, one.timestamp, one.step) for own in by_epoch for one in own]
        self.client.log_batch(self.id, renamed)

    def log_dataset(self, name: str, split: str, digest: str, paths: list[Path]) -> None:
        source = json.dumps({"uri": os.path.commonpath([path.resolve() for path in paths])})
        dataset = Dataset(f"{name}-{split}", digest, "local", source)
        with FileLock(home_folder("mlflow") / "datasets.lock"):  # MLflow fails if two runs add one dataset at once
            self.client.log_inputs(self.id, [DatasetInput(dataset, [InputTag("mlflow.data.context", split)])])

    def log_files(self, folder: Path) -> None:
        if folder.is_dir():
            self.client.log_artifacts(self.id, str(folder))

    def log_model(self, name: str, trained: Artifact) -> None:
        """A model that an earlier run has logged is linked, and not copied again."""
        mark = {"seqloom_model": trained.facts["digest"]}
        search = f"tags.seqloom_model = '{trained.facts['digest']}' AND status = 'READY'"
        if not (found := self.client.search_logged_models([self.experiment], search, max_results=1)[:1]):
            found = [self.client.create_logged_model(self.experiment, name, self.id, mark)]
            with tempfile.TemporaryDirectory(dir=trained.path.parent, prefix=".logging-") as scratch:
                _save_pyfunc(trained.path / "model", Path(scratch, "model"))
                self.client.log_model_artifacts(found[0].model_id, str(Path(scratch, "model")))
            self.client.finalize_logged_model(found[0].model_id, "READY")
        self.client.log_outputs(self.id, [LoggedModelOutput(found[0].model_id, 0)])
        self.log(
            tags={
                "seqloom.model_uri": f"models:/{found[0].model_id}",
                "seqloom.model_path": str(trained.path / "model"),
            }
        )

    @contextmanager
    def child(self, name: str) -> Iterator["TrackedRun"]:
        with _running(self.client, self.experiment, name, {"mlflow.parentRunId": self.id}) as run:
            yield run


def _metrics(values: Mapping[str, Any], step: int) -> list[Metric]:
    now = int(time.time() * 1000)
    return [Metric(name, float(value), now, step) for name, value in values.items() if value is not None]


def _save_pyfunc(model: Path, folder: Path) -> None:
    """The requirements leave seqloom out: whatever has that name on a package index is not this project."""
    code = Path(__file__).with_name("mlflow_model.py")
    requirements = [f"mlflow=={mlflow.__version__}"]
    with warnings.catch_warnings(record=True):  # MLflow remarks that answers have no fixed schema
        mlflow.pyfunc.save_model(
            folder, python_model=str(code), artifacts={"model": str(model)}, pip_requirements=requirements
        )


@contextmanager
def _running(client: mlflow.MlflowClient, experiment: str, name: str, tags: dict[str, str]) -> Iterator[TrackedRun]:
    tags = tags | {"mlflow.source.name": "seqloom", "seqloom.version": version("seqloom")}
    run = TrackedRun(client, experiment, client.create_run(experiment, tags=tags, run_name=name).info.run_id)
    status = "KILLED"
    try:
        yield run
        status = "FINISHED"
    except Exception:
        status = "FAILED"
        raise
    finally:
        client.set_terminated(run.id, status)


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home_folder('mlflow') / 'mlflow.db'}"


def open_experiment(name: str) -> tuple[mlflow.MlflowClient, str]:
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    folder, is_embedded = home_folder("mlflow"), not os.environ.get("MLFLOW_TRACKING_URI")
    with FileLock(folder / "starting.lock"):  # the first use creates the tables
        client = mlflow.MlflowClient(tracking_uri())
        if (found := client.get_experiment_by_name(name)) is None:
            location = (folder / "artifacts" / key_part(name)).as_uri() if is_embedded else None
            return client, client.create_experiment(name, location)
    if found.lifecycle_stage != "active":
        raise InputError(f"The MLflow experiment '{name}' was deleted. Restore it, or choose another --name.")
    return client, found.experiment_id


@contextmanager
def parent_run(experiment: str, name: str, tags: dict[str, str]) -> Iterator[TrackedRun]:
    with _running(*open_experiment(experiment), name, tags) as run:
        yield run
