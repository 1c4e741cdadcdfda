"""How steps become Prefect tasks, and how a one-shot run reaches its server."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from itertools import islice
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

import httpx
from prefect import Task, get_client, settings, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import TaskRunFilter
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker, PrefectConsoleHandler
from prefect.runtime import task_run

from seqloom.settings.errors import SeqloomError
from seqloom.tasks.prefect_server import EmbeddedServer

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_RECORDING_SECONDS = 60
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
def one_shot(server: EmbeddedServer | None) -> Iterator[None]:
    """Runs flows against this server, or else PREFECT_API_URL, and waits until their tasks are recorded."""
    with ExitStack() as stack:
        if server:
            own: dict[Any, Any] = {
                settings.PREFECT_API_URL: server.url,
                settings.PREFECT_API_AUTH_STRING: server.secret,
                settings.PREFECT_HOME: server.folder,
            }
            stack.enter_context(settings.temporary_settings(own, restore_defaults=[settings.PREFECT_API_KEY]))
            stack.enter_context(_without_proxy())
        else:
            _check_reachable()
        stack.enter_context(_quiet_console())
        _watchers.append(started := set[UUID]())
        try:
            yield
        finally:
            _watchers.remove(started)
            EventsWorker.drain_all()
            APILogWorker.drain_all()
            if server and server.process.poll() is None:
                _wait_until_recorded(started)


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


def _wait_until_recorded(waiting: set[UUID]) -> None:
    deadline = time.monotonic() + _RECORDING_SECONDS
    with get_client(sync_client=True) as client:
        while waiting and time.monotonic() < deadline:
            found = client.read_task_runs(task_run_filter=TaskRunFilter(id={"any_": list(islice(waiting, 200))}))
            waiting -= {run.id for run in found if run.state and run.state.is_final()}
            time.sleep(0.05 if waiting else 0)
