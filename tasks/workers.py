"""Where tasks run: in this process, or on a Ray cluster."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from functools import partial
from typing import Any
from uuid import UUID

from prefect import Task
from prefect.settings import get_current_settings
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.utilities.callables import get_call_parameters

from seqloom.settings.config import Config
from seqloom.settings.data import GPU_DEVICES
from seqloom.settings.errors import InputError, SeqloomError
from seqloom.tasks import NO_TELEMETRY
from seqloom.tasks.orchestration import wait_until_recorded
from seqloom.tasks.servers.addresses import HOST
from seqloom.tasks.state.store import Artifact, Store

_SHARD_TASK_BYTES = 500 << 20  # about the most that one shard's task takes


class Workers:
    """This machine's threads."""

    at_once = 1  # trials that are started together

    def __init__(self, threads: TaskRunner[Any]) -> None:
        self.threads = threads

    def map_here(self, task: Task[..., Artifact], run: Any, *columns: Sequence[Any]) -> list[Artifact]:
        """A task for each row of the columns."""
        rows = (get_call_parameters(task.fn, (run, *row), {}) for row in zip(*columns, strict=True))
        return [future.result() for future in [self.threads.submit(task, row) for row in rows]]

    def map(self, task: Task[..., Artifact], run: Any, *columns: Sequence[Any]) -> list[Artifact]:
        return self.map_here(task, run, *columns)

    def start(self, task: Task[..., Artifact], *arguments: Any, wants_gpu: bool = False) -> Callable[..., Artifact]:
        """Returns the way to the result. Its keywords reach only a task that runs here.

        Here the task runs when its result is asked for, in the main thread, which alone hears Ctrl-C.
        """
        return partial(task, *arguments)


class Cluster(Workers):
    at_once = 4

    def __init__(self, threads: TaskRunner[Any], ray_runner: TaskRunner[Any], store: Store) -> None:
        super().__init__(threads)
        self.runner, self.store, self.started = ray_runner, store, set[UUID]()

    def map(self, task: Task[..., Artifact], run: Any, *columns: Sequence[Any]) -> list[Artifact]:
        return [result() for result in [self.start(task, run, *row) for row in zip(*columns, strict=True)]]

    def start(self, task: Task[..., Artifact], *arguments: Any, wants_gpu: bool = False) -> Callable[..., Artifact]:
        """Ray runs a task again if its node dies."""
        import ray
        from prefect_ray.context import remote_options

        config: Config = arguments[0].config
        has_gpu = ray.cluster_resources().get("GPU", 0) > 0
        if wants_gpu and config.device in GPU_DEVICES and not has_gpu:
            raise InputError(
                f"The device is '{config.device}', but the Ray cluster has no GPU. Use --device cpu, or add one."
            )
        with remote_options(num_gpus=config.processes) if wants_gpu and has_gpu else nullcontext():
            future = self.runner.submit(task, get_call_parameters(task.fn, arguments, {}))

        def result(**only_here: Any) -> Artifact:
            try:
                made: Artifact = future.result()
            except ray.exceptions.RayError as error:
                cause = str(error).strip().splitlines()[-1][:300]
                raise SeqloomError(
                    f"Ray could not run {task.name} ({cause}). The next run goes on from here."
                ) from None
            self.started.add(future.task_run_id)
            return self.store.adopt(made)

        return result


@contextmanager
def open_workers(config: Config, store: Store) -> Iterator[Workers]:
    count = max(min(config.working_bytes() // _SHARD_TASK_BYTES, os.cpu_count() or 1), 1)
    with ThreadPoolTaskRunner[Any](max_workers=count) as threads:
        if not config.ray:
            yield Workers(threads)
            return
        with _ray_runner(config.ray) as runner:
            cluster = Cluster(threads, runner, store)
            yield cluster
            wait_until_recorded(cluster.started)  # Ray ends its workers with the run, and they report in the background


@contextmanager
def _ray_runner(address: str) -> Iterator[TaskRunner[Any]]:
    if address == "local":  # keeps a throwaway cluster on loopback
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray
    from prefect_ray import RayTaskRunner

    options: dict[str, Any] = {
        "log_to_driver": False,
        "logging_level": "error",
        "runtime_env": {"env_vars": NO_TELEMETRY},
    }
    runner = RayTaskRunner(address, options | ({"include_dashboard": False} if address == "local" else {}))
    with ExitStack() as stack, redirect_stdout(sys.stderr):  # Ray prints news of its nodes
        try:
            stack.enter_context(runner)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            cause = str(error).strip().partition("\n")[0][:200]
            raise SeqloomError(
                f"Ray at '{address}' cannot be used ({cause}). Check the address and RAY_AUTH_TOKEN."
            ) from None
        hosts = {node["NodeManagerHostname"] for node in ray.nodes() if node["Alive"]}
        if len(hosts) > 1 and f"//{HOST}:" in str(get_current_settings().api.url):
            raise InputError(
                "The cluster's other machines cannot reach a Prefect server on loopback. Set PREFECT_API_URL."
            )
        yield runner
