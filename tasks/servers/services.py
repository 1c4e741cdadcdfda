"""The processes of `seqloom up`: both servers and a worker."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from seqloom.settings.errors import InputError, SeqloomError
from seqloom.tasks.reports import display
from seqloom.tasks.servers import addresses
from seqloom.tasks.servers.addresses import HOST
from seqloom.tasks.servers.children import Child, tethered
from seqloom.tasks.servers.loopback import Server
from seqloom.tasks.servers.mlflow_server import mlflow_server
from seqloom.tasks.servers.prefect_server import PrefectServer, new_secret, without_prefect_settings
from seqloom.tasks.state.home import home_folder, home_path
from seqloom.tasks.tracking import connection

_STEADY_SECONDS = 60  # a process that dies sooner is not started again


@dataclass
class Services:
    prefect: PrefectServer | None = None  # None where PREFECT_API_URL names another
    mlflow: Server | None = None
    children: list[Child] = field(default_factory=list)

    @contextmanager
    def worker(self, pool: str) -> Iterator[None]:
        environment = dict(os.environ)
        if self.prefect:
            environment = without_prefect_settings() | {
                "PREFECT_HOME": str(self.prefect.folder),
                "PREFECT_API_URL": self.prefect.url,
                "PREFECT_API_AUTH_STRING": self.prefect.secret,
            }
        environment |= {
            "SEQLOOM_HOME": str(home_path()),
            "PREFECT_WORKER_QUERY_SECONDS": "3",
            "PREFECT_WORKER_PREFETCH_SECONDS": "3",
        }
        arguments = ["worker", "start", "--pool", pool, "--type", "process", "--install-policy", "never"]
        self.children.append(
            tethered("The worker", "prefect", arguments, environment, home_folder("prefect") / "worker.log")
        )
        try:
            yield
        finally:
            self.children.pop().stop()

    def revive(self) -> None:
        for child in self.children:
            if not child.is_alive:
                if time.monotonic() - child.started < _STEADY_SECONDS:
                    raise SeqloomError(f"{child.title} has stopped. See {child.log}.")
                display.say(f"{child.title} has stopped, and is started again. See {child.log}.")
                child.start()
                if isinstance(child, Server):
                    display.say(f"It is back at {child.address}.")


def secret_file() -> Path:
    """Made on first use, and readable by its owner alone."""
    path = home_folder("prefect") / "secret"
    path.touch(0o600)
    path.chmod(0o600)
    if not path.read_text().strip():
        path.write_text(new_secret() + "\n")
    return path


@contextmanager
def servers(prefect_port: int | None, mlflow_port: int | None) -> Iterator[Services]:
    """Starts those that the environment does not name, and returns before they answer."""
    asked = {"prefect": prefect_port, "mlflow": mlflow_port}
    external = {"prefect": os.environ.get("PREFECT_API_URL"), "mlflow": connection.external_uri()}
    ports = {name: asked[name] or addresses.ports()[name] for name in asked if not external[name]}
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home_folder("prefect") / "up.lock", blocking=False))
        except Timeout:
            raise InputError(
                f"seqloom up already runs in {home_path()}, at {addresses.prefect_ui()}. Stop it first."
            ) from None
        _check_free(ports)
        addresses.keep_ports(ports)
        services = Services()
        try:
            if "prefect" in ports:
                secret = secret_file().read_text().strip()
                services.prefect = PrefectServer(home_folder("prefect"), secret, ports["prefect"])
                services.children.append(services.prefect)
            if "mlflow" in ports:
                services.mlflow = mlflow_server(ports["mlflow"])
                services.children.append(services.mlflow)
            yield services
        finally:
            for child in services.children:
                child.stop()


def _check_free(ports: dict[str, int]) -> None:
    with ExitStack() as stack:
        for name, port in ports.items():
            try:
                stack.enter_context(socket.create_server((HOST, port)))
            except OSError as error:
                cause = os.strerror(error.errno or 0).lower()
                raise InputError(
                    f"Port {port} is busy ({cause}). Stop what uses it, or give another --{name}-port."
                ) from None
