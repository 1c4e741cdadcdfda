"""One name in MLflow's model registry: its versions, and which of them is champion."""

import sqlite3
import time
from contextlib import closing, suppress
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from filelock import FileLock

from seqloom.settings.base import suggest
from seqloom.settings.errors import InputError
from seqloom.settings.reference import CHAMPION, Reference
from seqloom.tasks.state.home import home_folder, home_path
from seqloom.tasks.state.store import Facts, Store, digest_of
from seqloom.tasks.tracking import connection

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

MODEL, JUDGING = "artifacts/model", "judging"  # folders of a version
DEMOTED, _CROWNED = "seqloom.demoted", "seqloom.champion_since"


class Registry:
    def __init__(self, name: str, store: Store | None = None) -> None:
        self.name, self.client, self.store = name, connection.connect(), store

    def entry(self) -> "RegisteredModel | None":
        try:
            return self.client.get_registered_model(self.name)
        except Exception as error:
            if connection.is_missing(error):
                return None
            raise

    def versions(self) -> "list[ModelVersion]":
        """Oldest first."""
        found = self.client.search_model_versions(f"name = '{self.name}'") if self.entry() else []
        return sorted(found, key=lambda version: int(version.version))

    def champion(self) -> "ModelVersion | None":
        entry = self.entry()
        number = entry and entry.aliases.get(CHAMPION)
        return self.client.get_model_version(self.name, number) if number else None

    def find(self, reference: Reference) -> "ModelVersion":
        if not (entry := self.entry()):
            names = [own.name for own in self.client.search_registered_models()]
            remedy = suggest(self.name, names) if names else "Train one with --name."
            raise InputError(f"There is no file '{reference}', and no registered model '{self.name}'. {remedy}")
        number = str(entry.aliases.get(reference.alias)) if reference.alias else str(reference.version).lstrip("0")
        versions = {str(version.version): version for version in self.versions()}
        if number not in versions:
            choices = [
                *(f"{self.name}@{alias}" for alias in entry.aliases),
                *(f"{self.name}/{own}" for own in versions),
            ]
            raise InputError(
                f"There is no model {reference}. There are: {', '.join(choices[:5] + choices[5:][-10:]) or 'none'}."
            )
        return versions[number]

    def folder_of(self, version: "ModelVersion") -> Path:
        """On this machine. From a server it is downloaded once."""
        uri = self.client.get_model_version_download_uri(self.name, version.version)
        if folder := _local(uri):
            return folder

        def build(folder: Path) -> Facts:
            from mlflow.artifacts import download_artifacts

            download_artifacts(uri, dst_path=str(folder), tracking_uri=connection.tracking_uri())
            return {}

        store = self.store or Store(home_folder("artifacts"))
        found = store.get("download", [connection.identity(), uri, version.creation_timestamp], build).path
        return next(found.rglob("MLmodel"), found / "MLmodel").parent

    def locked(self) -> FileLock:
        """One promotion at a time."""
        return FileLock(home_folder("mlflow") / f"{digest_of(self.name)}.lock")

    def crown(self, version: "ModelVersion") -> None:
        self.tag(version, {_CROWNED: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())})
        self.client.set_registered_model_alias(self.name, CHAMPION, version.version)

    def tag(self, version: "ModelVersion", tags: dict[str, str]) -> None:
        for key, value in tags.items():
            self.client.set_model_version_tag(self.name, version.version, key, value)

    def protected(self, count: int) -> set[str]:
        """The versions with an alias, and the `count` earlier champions that one could roll back to."""
        entry, crowned = self.entry(), [version for version in self.versions() if _CROWNED in version.tags]
        latest = sorted(crowned, key=lambda version: version.tags[_CROWNED])[-count - 1 :]
        return {*map(str, entry.aliases.values() if entry else ()), *(str(version.version) for version in latest)}


def path_of(model: str | PathLike[str], store: Store | None = None) -> str:
    """The folder of the model that a reference names. A path stays as it is."""
    if not (reference := Reference.of(model)):
        return fspath(model)
    _require_registry(str(reference))
    if found := _look_up_at_home(reference):
        return str(found)
    with connection.reaching():
        registry = Registry(reference.name, store)
        return str(registry.folder_of(registry.find(reference)) / MODEL)


def _look_up_at_home(reference: Reference) -> Path | None:
    """Importing MLflow takes twice as long as the rest of `tag`, so the home's own database is read directly.

    Anything but a plain hit is left to MLflow, which also finds the words for a miss.
    """
    if connection.external_uri():
        return None
    query = """
        SELECT storage_location FROM model_versions
        WHERE name = :name AND current_stage != 'Deleted_Internal' AND (version = :version OR version IN (
            SELECT version FROM registered_model_aliases WHERE name = :name AND alias = :alias))
    """
    address = f"{(home_path() / 'mlflow' / 'mlflow.db').as_uri()}?mode=ro"
    with suppress(sqlite3.Error, ValueError), closing(sqlite3.connect(address, uri=True)) as database:
        ((uri,),) = database.execute(query, reference._asdict())
        if (folder := _local(uri or "")) and (folder / MODEL).is_dir():
            return folder / MODEL
    return None


def _local(uri: str) -> Path | None:
    return Path(url2pathname(parts.path)) if uri and (parts := urlparse(uri)).scheme in ("", "file") else None


def _require_registry(typed: str) -> None:
    if not connection.external_uri() and not (home_path() / "mlflow").is_dir():
        remedy = "Check the path, go to the folder where you trained, or set SEQLOOM_HOME or MLFLOW_TRACKING_URI."
        raise InputError(f"There is no model '{typed}', and no registry in {home_path()}. {remedy}")


def promote(name: str, number: int | str) -> dict[str, Any]:
    """The champion that this replaces does not win its place back by itself."""
    from seqloom.predictors import saved

    _require_registry(f"{name}/{number}")
    with connection.reaching(), (registry := Registry(name)).locked():
        chosen, before = registry.find(Reference(name, version=str(number))), registry.champion()
        saved.read(registry.folder_of(chosen) / MODEL)  # refuses a damaged one
        if before and int(before.version) != int(chosen.version):
            registry.tag(before, {DEMOTED: "true"})
        registry.crown(chosen)
    return {"name": name, "champion": int(chosen.version), "previous": int(before.version) if before else None}
