"""How steps become Prefect tasks, and how a one-shot run reaches its server."""

import _thread
import contextvars
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from itertools import islice
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

import httpx
from prefect import Task, get_client, settings, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import TaskRunFilter
from prefect.events.worker import EventsWorker
from prefect.exceptions import ObjectNotFound
from prefect.logging.handlers import APILogWorker, PrefectConsoleHandler
from prefect.runtime import deployment, flow_run, task_run

from seqloom.settings.errors import SeqloomError
from seqloom.tasks.servers import addresses
from seqloom.tasks.servers.prefect_server import PrefectServer
from seqloom.tasks.state import recovery

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_RECORDING_SECONDS, _POLL_SECONDS = 20, 2
_watchers: list[set[UUID]] = []


def stage(run_name: str) -> Callable[[Callable[Arguments, Result]], Task[Arguments, Result]]:
    """The store does the caching: Prefect's own is keyed on paths, not on what the files hold."""

    def decorate(step: Callable[Arguments, Result]) -> Task[Arguments, Result]:
        @wraps(step)
        def watched(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            for started in _watchers:
                started.add(UUID(task_run.id))
            return step(*arguments, **keywords)

        return task(task_run_name=run_name, cache_policy=NO_CACHE, persist_result=False)(watched)

    return decorate


@contextmanager
def connected(server: PrefectServer | None) -> Iterator[None]:
    """To this server, or else to PREFECT_API_URL."""
    with ExitStack() as stack:
        if server:
            own: dict[Any, Any] = {
                settings.PREFECT_API_URL: server.url,
                settings.PREFECT_API_AUTH_STRING: server.secret,
                settings.PREFECT_HOME: server.folder,
                settings.PREFECT_UI_URL: addresses.prefect_ui(),
            }
            stack.enter_context(settings.temporary_settings(own, restore_defaults=[settings.PREFECT_API_KEY]))
            stack.enter_context(_without_proxy())
        else:
            _check_reachable()
        stack.enter_context(_quiet_console())
        yield


@contextmanager
def one_shot(server: PrefectServer | None) -> Iterator[None]:
    """Runs flows, and waits until the server has recorded their tasks and how they ended."""
    with connected(server):
        _watchers.append(started := set[UUID]())
        try:
            yield
        except httpx.HTTPError as error:
            advice = f"Check that the disk has room, and see {server.log}." if server else "Check PREFECT_API_URL."
            cause = f"status {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else error
            raise SeqloomError(
                f"Prefect's server cannot record the run ({cause}). {advice} The next run goes on from here."
            ) from None
        finally:
            _watchers.remove(started)
            EventsWorker.drain_all()
            APILogWorker.drain_all()
            with suppress(httpx.HTTPError, OSError):  # the next run settles what this one cannot
                if server and server.is_alive:
                    wait_until_recorded(started)
                recovery.settle_ended(with_tracking=False)


@contextmanager
def obeying_cancellation() -> Iterator[None]:
    """Interrupts the run when it is cancelled in the UI. A worker does that for its own runs."""
    run_id, ended = flow_run.id, threading.Event()

    def watch() -> None:
        with get_client(sync_client=True) as client:
            while not ended.wait(_POLL_SECONDS):
                with suppress(httpx.HTTPError, ObjectNotFound):
                    state = client.read_flow_run(UUID(run_id)).state
                    if state and (state.is_cancelling() or state.is_cancelled()) and not ended.is_set():
                        heard = signal.SIGINT if callable(signal.getsignal(signal.SIGINT)) else signal.SIGTERM
                        _thread.interrupt_main(heard)
                        return

    if not is_on_worker() and threading.current_thread() is threading.main_thread():
        threading.Thread(target=contextvars.copy_context().run, args=[watch], daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def is_on_worker() -> bool:
    return bool(deployment.id)


@contextmanager
def _without_proxy() -> Iterator[None]:
    """A web proxy cannot reach this machine's loopback, and must not see the secret."""
    before = os.environ.get("no_proxy")
    os.environ["no_proxy"] = ",".join(filter(None, [before or os.environ.get("NO_PROXY"), "127.0.0.1"]))
    try:
        yield
    finally:
        os.environ.pop("no_proxy")
        os.environ.update({} if before is None else {"no_proxy": before})


def _check_reachable() -> None:
    with get_client(sync_client=True) as client:
        if isinstance(error := client.api_healthcheck(), httpx.TransportError):
            raise SeqloomError(
                f"The Prefect server at PREFECT_API_URL does not answer ({error}). Start it, or unset that."
            )


@contextmanager
def _quiet_console() -> Iterator[None]:
    """Prefect's log still goes to its UI."""
    from prefect.logging.configuration import ensure_logging_setup

    ensure_logging_setup()
    loggers = (logging.getLogger(name) for name in ("", "prefect", "prefect.flow_runs", "prefect.task_runs"))
    levels = {own: own.level for logger in loggers for own in logger.handlers if isinstance(own, PrefectConsoleHandler)}
    for handler in levels:
        handler.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for handler, level in levels.items():
            handler.setLevel(level)


def wait_until_recorded(waiting: set[UUID]) -> None:
    deadline = time.monotonic() + _RECORDING_SECONDS
    with get_client(sync_client=True) as client:
        while waiting and time.monotonic() < deadline:
            found = client.read_task_runs(task_run_filter=TaskRunFilter(id={"any_": list(islice(waiting, 200))}))
            waiting -= {run.id for run in found if run.state and run.state.is_final()}
            time.sleep(0.05 if waiting else 0)
