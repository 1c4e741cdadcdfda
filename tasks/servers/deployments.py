"""Registers configs with Prefect, so that its worker runs them on their schedules and from the UI."""

import shlex
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, GlobalConcurrencyLimitUpdate, WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter, WorkPoolFilter
from prefect.client.schemas.objects import ConcurrencyLimitStrategy, ConcurrencyOptions, FlowRun
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed
from prefect.workers.process import ProcessWorker

from seqloom.settings.errors import InputError
from seqloom.settings.schedule import Schedule, Scheduled


class Deployment(NamedTuple):
    name: str
    flow: Flow[..., Any]
    config: Scheduled | None  # None: the UI's run form asks for it


def cron_of(schedule: Schedule) -> CronSchedule | None:
    try:
        return CronSchedule(cron=schedule.cron, timezone=schedule.timezone) if schedule.cron else None
    except ValueError:
        remedy = "Write minute, hour, day, month and weekday, as in '0 3 * * *'."
        raise InputError(f"Setting 'schedule.cron' cannot be '{schedule.cron}'. {remedy}") from None


def register(pool: str, deployments: list[Deployment]) -> list[str]:
    """Pauses the pool's other deployments. Returns the names of those that missed runs, and now get one."""
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            template = ProcessWorker.get_default_base_job_template()
            client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
        missed = set[UUID]()
        for earlier in client.read_deployments(work_pool_filter=WorkPoolFilter(name={"any_": [pool]})):
            client.pause_deployment(earlier.id)
            if _clear_runs(client, earlier.id):
                missed.add(earlier.id)
            if limit := earlier.global_concurrency_limit:  # a slot stays taken if the server died during a run
                client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))
        created = [(own, _create(client, pool, own)) for own in deployments]
        behind = [(own, key) for own, key in created if key in missed and own.config and own.config.schedule.cron]
        for _, key in behind:
            client.create_flow_run_from_deployment(key, tags=["catch-up"])
        return [own.name for own, _ in behind]


def _clear_runs(client: SyncPrefectClient, deployment: UUID) -> bool:
    """Whether a run was due, or about to start, while nothing was there to run it."""

    def runs(*kinds: str, **more: Any) -> list[FlowRun]:
        wanted = FlowRunFilter(state={"type": {"any_": kinds}}, **more)
        return client.read_flow_runs(
            deployment_filter=DeploymentFilter(id={"any_": [deployment]}), flow_run_filter=wanted
        )

    missed = False
    while found := runs("PENDING", "RUNNING", "CANCELLING"):
        for run in found:
            client.set_flow_run_state(run.id, Crashed(message="Its worker was stopped."), force=True)
        missed = True
    while found := runs("SCHEDULED", expected_start_time={"before_": datetime.now(UTC)}):
        for run in found:
            client.delete_flow_run(run.id)
        missed = True
    return missed


def _create(client: SyncPrefectClient, pool: str, deployment: Deployment) -> UUID:
    name, flow, config = deployment
    cron = cron_of(config.schedule) if config else None
    return client.create_deployment(
        client.create_flow(flow),
        name,
        description=flow.description,
        entrypoint=f"{flow.fn.__module__}.{flow.fn.__name__}",
        parameters={"config": config.model_dump(mode="json", exclude_unset=True)} if config else {},
        parameter_openapi_schema=flow.parameters.model_dump_for_openapi(),
        enforce_parameter_schema=True,
        schedules=[DeploymentScheduleCreate(schedule=cron)] if cron else [],
        paused=False,
        concurrency_limit=1,
        concurrency_options=ConcurrencyOptions(
            collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW if config else ConcurrencyLimitStrategy.ENQUEUE
        ),
        work_pool_name=pool,
        pull_steps=[],
        # With a command, the worker does not look for a project of its own to install in that folder.
        job_variables={
            "working_dir": str(Path.cwd()),
            "command": shlex.join([sys.executable, "-P", "-m", "prefect.engine"]),
        },
    )
