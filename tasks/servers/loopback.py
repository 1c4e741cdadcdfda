"""Serves a web app to this machine alone, in a child process that ends when its parent does."""

import os
import socket
import sys
import threading
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from seqloom.settings.errors import SeqloomError
from seqloom.tasks.servers.addresses import HOST
from seqloom.tasks.servers.children import Child
from seqloom.tasks.state.home import opening


class Server(Child):
    """The parent's side. `module` calls `serve`, with the port as its argument."""

    def __init__(self, title: str, module: str, port: int, environment: Mapping[str, str], log: Path) -> None:
        super().__init__(title, module, [str(port)], environment, log, answers=True)

    @cached_property
    def address(self) -> str:
        """Waits until the server answers."""
        assert self.process.stdout
        if not (port := self.process.stdout.readline().strip()).isdigit():
            raise SeqloomError(f"{self.title} did not start. Check that the disk has room, and see {self.log}.")
        return f"http://{HOST}:{int(port)}"

    def start(self) -> None:
        vars(self).pop("address", None)
        super().start()

    def stop(self) -> None:
        if "address" not in vars(self):
            self.process.kill()  # it has recorded nothing yet
        super().stop()


def _guarded(app: Any, closed: str | None) -> Any:
    """A web page's request names its origin, and after DNS rebinding a foreign host. Only our own UI may pass."""

    def may_pass(scope: dict[str, Any]) -> bool:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"")
        is_own = headers.get(b"origin") in (None, b"http://" + host)
        return (
            is_own
            and host.partition(b":")[0] in (HOST.encode(), b"localhost")
            and not (closed and closed in scope["path"])
        )

    async def guard(scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan" or may_pass(scope):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 403})
            await send({"type": "http.response.body"})

    return guard


def serve(app: Any, port: int, database: Path, closed: str | None = None) -> None:
    """Prints the port once it answers; 0 takes a free one. Paths that contain `closed` are refused."""
    import uvicorn

    listener = socket.create_server((HOST, port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    class Announcing(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with opening(database):
                await super().startup(sockets)
                if not self.started:
                    sys.exit(1)
            print(listener.getsockname()[1], flush=True)
            os.dup2(2, 1)  # nobody reads the pipe any more

    def end_with_parent() -> None:
        os.read(0, 1)
        server.should_exit = True

    settings = uvicorn.Config(
        _guarded(app, closed), log_level="warning", lifespan="on", timeout_graceful_shutdown=2, timeout_keep_alive=60
    )
    server = Announcing(settings)
    threading.Thread(target=end_with_parent, daemon=True).start()
    server.run([listener])
    os._exit(0)  # unloading the app takes a second, and nothing is left to write
