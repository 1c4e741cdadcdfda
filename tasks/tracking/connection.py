"""Which MLflow store is meant, and how its failures are told. MLflow is imported only when it is used."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from seqloom.settings.datasets import redacted
from seqloom.settings.errors import SeqloomError
from seqloom.tasks.state.home import home_folder, home_path, opening

if TYPE_CHECKING:
    from mlflow import MlflowClient

_RETRIES = "4"  # about half a minute; MLflow's own default waits for four minutes


class TrackingOutage(SeqloomError):
    """MLflow cannot be reached, or cannot write."""


def external_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri() -> str:
    return external_uri() or f"sqlite:///{home_path() / 'mlflow' / 'mlflow.db'}"


def identity() -> str:
    """Tells one store from another, without holding a password."""
    return hashlib.sha256(redacted(external_uri() or "").encode()).hexdigest()[:16]


def connect() -> "MlflowClient":
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # its errors are raised too, and told once by us
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", _RETRIES)
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    if uri := external_uri():
        return MlflowClient(uri, uri)
    with opening(home_folder("mlflow") / "mlflow.db"):
        return MlflowClient(tracking_uri(), tracking_uri())


def is_missing(error: Exception) -> bool:
    return getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST"


@contextmanager
def reaching() -> Iterator[None]:
    """Turns what may pass by itself into a `TrackingOutage`. A call that MLflow refuses stays what it is."""
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import DBAPIError

    try:
        yield
    except (MlflowException, DBAPIError, OSError) as error:
        refused = isinstance(error, MlflowException) and error.get_http_status_code() in (400, 404)
        if (refused and not isinstance(error.__cause__, DBAPIError)) or isinstance(error, FileNotFoundError):
            raise
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        told = str(cause).partition("\n")[0][:200]
        raise TrackingOutage(redacted(f"MLflow at {tracking_uri()} cannot be used ({told}).")) from None
