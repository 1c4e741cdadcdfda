"""Where the two web UIs are, or will be once `seqloom up` runs."""

from seqloom.settings.datasets import redacted
from seqloom.tasks.state.home import home_path, read_json, write_json
from seqloom.tasks.tracking import connection

HOST = "127.0.0.1"


def ports() -> dict[str, int]:
    """Those that `seqloom up` last used."""
    return {"prefect": 4200, "mlflow": 5000, **(read_json(home_path() / "ports.json") or {})}


def keep_ports(chosen: dict[str, int]) -> None:
    write_json(home_path() / "ports.json", ports() | chosen)


def prefect_ui() -> str:
    return f"http://{HOST}:{ports()['prefect']}"


def mlflow_ui() -> str | None:
    """None for a database of the user's own, whose UI may be anywhere."""
    if uri := connection.external_uri():
        return redacted(uri).rstrip("/") if uri.startswith("http") else None
    return f"http://{HOST}:{ports()['mlflow']}"
