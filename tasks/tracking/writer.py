"""The calls that write a run into MLflow. Their arguments are JSON, so that a call can wait in a run's record."""

import json
import re
import shutil
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import mlflow
from filelock import FileLock
from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModelOutput, Metric, Param, RunTag

from seqloom.settings.errors import InputError
from seqloom.tasks.state import history
from seqloom.tasks.state.home import home_folder
from seqloom.tasks.tracking import connection

_UNSAFE_IN_KEYS = re.compile(r"[^\w-]")


def key_part(label: str) -> str:
    """MLflow refuses keys such as `f1/PRP$`, so that becomes `f1/PRP.24.`."""
    return _UNSAFE_IN_KEYS.sub(lambda found: f".{ord(found[0]):x}.", label)[:200]


def open_experiment(name: str) -> tuple[mlflow.MlflowClient, str]:
    client, folder = connection.connect(), home_folder("mlflow")
    with FileLock(folder / "experiments.lock"):
        if (found := client.get_experiment_by_name(name)) is None:
            location = None if connection.external_uri() else (folder / "artifacts" / key_part(name)).as_uri()
            return client, client.create_experiment(
                name, location, {"mlflow.experimentKind": "custom_model_development"}
            )
    if found.lifecycle_stage != "active":
        raise InputError(f"The MLflow experiment '{name}' was deleted. Restore it, or choose another --name.")
    return client, found.experiment_id


class Writer:
    """Each call's `run` is a key of `record.run_ids`."""

    def __init__(self, record: history.Record) -> None:
        self.record, self.ids = record, record.run_ids
        self.client, self.experiment = open_experiment(record.name)

    def start(self, run: str, name: str, parent: str | None, tags: dict[str, str], at: int) -> None:
        tags = tags | ({"mlflow.parentRunId": self.ids[parent]} if parent else {})
        self.ids[run] = self.client.create_run(self.experiment, at, tags, name).info.run_id
        self.record.tracking = connection.identity()

    def end(self, run: str, status: str, at: int) -> None:
        self.client.set_terminated(self.ids[run], status, at)

    def log(self, run: str, params: dict[str, str], metrics: list[list[Any]], tags: dict[str, str]) -> None:
        """A metric is its name, value and step."""
        now = int(time.time() * 1000)
        points = [Metric(name, value, now, step) for name, value, step in metrics]
        self.client.log_batch(
            self.ids[run], points, [*map(Param, params, params.values())], [*map(RunTag, tags, tags.values())]
        )

    def dataset(self, run: str, name: str, split: str, digest: str, uri: str) -> None:
        dataset = Dataset(f"{name}-{split}", digest, "local", json.dumps({"uri": uri}))
        with FileLock(home_folder("mlflow") / "datasets.lock"):  # MLflow fails if two runs add one dataset at once
            self.client.log_inputs(self.ids[run], [DatasetInput(dataset, [InputTag("mlflow.data.context", split)])])

    def files(self, run: str, folder: str) -> None:
        self.client.log_artifacts(self.ids[run], folder)

    def document(self, run: str, name: str, content: dict[str, Any]) -> None:
        self.client.log_dict(self.ids[run], content, name)

    def model(self, run: str, name: str, path: str, digest: str) -> None:
        """A model that an earlier run has logged is linked, and not copied again."""
        search = f"tags.seqloom_model = '{digest}' AND status = 'READY'"
        with history.pinning():
            found = self.client.search_logged_models([self.experiment], search, max_results=1)[:1]
            logged = (
                found[0]
                if found
                else self.client.create_logged_model(self.experiment, name, self.ids[run], {"seqloom_model": digest})
            )
            self.record.model_ids.append(logged.model_id)
            self.record.save()
        if not found:
            with tempfile.TemporaryDirectory(dir=self.record.folder) as scratch:
                _save_pyfunc(Path(scratch))
                self.client.log_model_artifacts(logged.model_id, str(Path(scratch, "logged")))
            self.client.log_model_artifacts(logged.model_id, path, "artifacts/model")
            self.client.finalize_logged_model(logged.model_id, "READY")
        self.client.log_outputs(self.ids[run], [LoggedModelOutput(logged.model_id, 0)])
        self.log(run, {}, [], {"seqloom.model_uri": f"models:/{logged.model_id}", "seqloom.model_path": path})

    def close_unfinished(self) -> None:
        search = f"tags.`prefect.flow_run_id` = '{self.record.id}' AND attributes.status = 'RUNNING'"
        for run in self.client.search_runs([self.experiment], search):
            self.client.set_terminated(run.info.run_id, "KILLED")
        for scratch in self.record.folder.glob("tmp*"):
            shutil.rmtree(scratch)


def _save_pyfunc(scratch: Path) -> None:
    """Around an empty model, so that a large one is copied only once.

    The requirements leave seqloom out: whatever has that name on a package index is not this project.
    """
    model, folder = scratch / "model", scratch / "logged"
    model.mkdir()
    code = Path(__file__).with_name("mlflow_model.py")
    requirements = [f"mlflow=={mlflow.__version__}"]
    with warnings.catch_warnings(record=True):  # MLflow remarks that answers have no fixed schema
        mlflow.pyfunc.save_model(
            folder, python_model=str(code), artifacts={"model": str(model)}, pip_requirements=requirements
        )
