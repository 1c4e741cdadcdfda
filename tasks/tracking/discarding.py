"""Removes the files of old runs from MLflow."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from seqloom.tasks.tracking import connection


def discard_files(run_ids: list[str], model_ids: set[str], dropped_versions: list[str], dry_run: bool) -> int:
    """Returns their size. A model stays while any version points to it, also one that was registered by hand."""
    client, size = connection.connect(), 0

    def discard(location: str) -> int:
        files = get_artifact_repository(location, tracking_uri=connection.tracking_uri())
        found = _size(files, None)
        if found and not dry_run:
            files.delete_artifacts()
        return found

    sources = " ".join(_sources(client, dropped_versions))
    for run_id in run_ids:
        with _unless_gone():
            if run_id not in sources:
                size += discard(client.get_run(run_id).info.artifact_uri)
    for model_id in model_ids:
        with _unless_gone():
            if model_id not in sources:
                size += discard(client.get_logged_model(model_id).artifact_location)
                if not dry_run:
                    client.delete_logged_model(model_id)
    return size


def _sources(client: MlflowClient, but: list[str]) -> Iterator[str]:
    page = None
    while page is None or page.token:
        page = client.search_model_versions(max_results=1000, page_token=page.token if page else None)
        yield from (version.source or "" for version in page if f"{version.name}/{version.version}" not in but)


def _size(files: ArtifactRepository, path: str | None) -> int:
    return sum(_size(files, own.path) if own.is_dir else own.file_size or 0 for own in files.list_artifacts(path))


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if not connection.is_missing(error):
            raise
