"""The home's Prefect server, on loopback: for one process's runs on a free port, or with its UI for `seqloom up`."""

import atexit
import os
import secrets
import sys
from pathlib import Path

from seqloom.tasks.servers import loopback
from seqloom.tasks.servers.addresses import HOST

_SETTINGS = {
    "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://{HOST}",
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",  # other runs may be writing
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    # By default task runs are recorded one at a time, and a short run ends before they are.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",  # a fraction is cut to 0, which spins
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "0.5",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,orphans",
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "20",
    "PREFECT_SERVER_UI_API_URL": "/api",
}


def without_prefect_settings() -> dict[str, str]:
    """The environment, less what would point our own processes at another server or database."""
    kept = ("PREFECT_SERVER_ANALYTICS_ENABLED", "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT")
    return {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_") or name in kept}


def new_secret() -> str:
    return f"seqloom:{secrets.token_urlsafe()}"


class PrefectServer(loopback.Server):
    def __init__(self, folder: Path, secret: str, port: int = 0) -> None:
        self.folder, self.secret = folder, secret
        own = {
            "PREFECT_HOME": str(folder),
            "PREFECT_UI_STATIC_DIRECTORY": str(folder / "ui"),
            "PREFECT_SERVER_API_AUTH_STRING": secret,
            "PREFECT_API_AUTH_STRING": secret,
        }
        log = folder / ("server.log" if port else "embedded.log")
        super().__init__("Prefect's server", __name__, port, without_prefect_settings() | _SETTINGS | own, log)

    @property
    def url(self) -> str:
        return f"{self.address}/api"


_servers: dict[Path, PrefectServer] = {}


def embedded_server(folder: Path) -> PrefectServer:
    """Returns at once. The server is kept for later runs of this process."""
    server = _servers.get(folder)
    if server is None or not server.is_alive or not server.log.exists():
        server = _servers[folder] = PrefectServer(folder, new_secret())
        atexit.register(server.stop)
    return server


def _serve(port: int) -> None:
    from prefect.server.api import collections
    from prefect.server.api.server import create_app

    # The server would fetch these lists from the internet. Without an address it reads its own copies.
    collections.KNOWN_VIEWS.update(dict.fromkeys(collections.KNOWN_VIEWS, ""))
    loopback.serve(create_app(ephemeral=not port, final=True), port, Path.cwd() / "prefect.db")


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
