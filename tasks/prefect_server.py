"""The embedded Prefect server: a child process on a free loopback port, which ends when its parent does."""

import atexit
import os
import secrets
import socket
import subprocess
import sys
import threading
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from seqloom.settings.errors import SeqloomError

_SETTINGS = {
    "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "http://127.0.0.1",
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",  # other runs may be writing
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    # By default task runs are recorded one at a time, and a short run ends before they are.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",  # a fraction is cut to 0, which spins
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "0.5",
}


class EmbeddedServer:
    def __init__(self, folder: Path) -> None:
        self.folder, self.secret = folder, f"seqloom:{secrets.token_urlsafe()}"
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("PREFECT_") or "ANALYTICS" in name
        }
        own = {
            "PREFECT_HOME": str(folder),
            "PREFECT_SERVER_API_AUTH_STRING": self.secret,
            "PREFECT_API_AUTH_STRING": self.secret,
        }
        with (folder / "server.log").open("w") as log:
            # In a session of its own, it outlives Ctrl-C long enough to record how the run ended.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,
                env=inherited | _SETTINGS | own,
                start_new_session=True,
            )
        atexit.register(self.stop)

    @cached_property
    def url(self) -> str:
        """Waits until the server answers."""
        assert self.process.stdout
        if not (port := self.process.stdout.readline().strip()).isdigit():
            raise SeqloomError(f"The Prefect server did not start. See {self.folder / 'server.log'}.")
        return f"http://127.0.0.1:{int(port)}/api"

    def stop(self) -> None:
        if "url" not in vars(self):
            self.process.kill()  # it has recorded nothing yet
        try:
            self.process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self.process.kill()


@cache
def _servers() -> dict[Path, EmbeddedServer]:
    return {}


def embedded_server(folder: Path) -> EmbeddedServer:
    """Returns at once. The server is kept for later runs of this process."""
    server = _servers().get(folder)
    if server is None or server.process.poll() is not None or not (folder / "server.log").exists():
        server = _servers()[folder] = EmbeddedServer(folder)
    return server


def _guarded(app: Any) -> Any:
    """Browsers name the page's origin, and after DNS rebinding a foreign host. Our own client does neither."""

    async def guard(scope: dict[str, Any], receive: Any, send: Any) -> None:
        headers = dict(scope.get("headers", ()))
        if scope["type"] == "lifespan" or (
            b"origin" not in headers and headers.get(b"host", b"").partition(b":")[0] == b"127.0.0.1"
        ):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 403})
            await send({"type": "http.response.body"})

    return guard


def _serve() -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with FileLock("starting.lock"):  # the first start creates the tables
                await super().startup(sockets)
            if self.started:
                print(listener.getsockname()[1], flush=True)

    def end_with_parent() -> None:
        os.read(0, 1)
        server.should_exit = True

    app = _guarded(create_app(ephemeral=True, final=True))
    server = Server(
        uvicorn.Config(app, log_level="warning", lifespan="on", timeout_graceful_shutdown=2, timeout_keep_alive=60)
    )
    threading.Thread(target=end_with_parent, daemon=True).start()
    server.run([listener])
    os._exit(0)  # unloading Prefect takes a second, and nothing is left to write


if __name__ == "__main__":
    _serve()
