"""Brings Prefect and MLflow up to date on runs that were killed, or could not reach them."""

import shutil
from uuid import UUID

from prefect import get_client, states
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import TaskRunFilter
from prefect.client.schemas.objects import State
from prefect.exceptions import ObjectNotFound

from seqloom.tasks.state import history
from seqloom.tasks.state.history import Record

_STATES = {"finished": states.Completed, "failed": states.Failed, "stopped": states.Cancelled, "killed": states.Crashed}
_MESSAGES = {"stopped": "The run was stopped.", "killed": "The process died. The next run goes on from here."}


def settle_ended(with_tracking: bool = True) -> list[Record]:
    """Returns the records that were settled. `with_tracking` may wait for a tracking server that is away."""
    settled = []
    for record in history.records(only_unsettled=True):
        with record.claimed() as has_ended:
            if not (has_ended and record.unsettled.exists()):
                continue
            with get_client(sync_client=True) as client:
                is_here = _settle_flow_run(client, record)
            if record.is_dropped:
                shutil.rmtree(record.folder, ignore_errors=True)
            elif _settle_tracking(record, with_tracking) and is_here:
                record.unsettled.unlink()
                settled.append(record)
    return settled


def _settle_tracking(record: Record, may_connect: bool) -> bool:
    if not record.outbox and record.outcome != "killed":
        return True
    if not may_connect:
        return False
    from seqloom.tasks.tracking.runs import Tracker

    return Tracker(record).catch_up()


def _settle_flow_run(client: SyncPrefectClient, record: Record) -> bool:
    """False if this server does not know the run."""
    try:
        state = client.read_flow_run(UUID(record.id)).state
    except ObjectNotFound:
        return False
    if record.is_dropped:
        client.delete_flow_run(UUID(record.id))
        return True
    ended: State[None] = _STATES[record.outcome](message=record.summary or _MESSAGES.get(record.outcome))
    if not (state and state.is_final()) or (record.outcome == "stopped" and state.is_crashed()):
        client.set_flow_run_state(UUID(record.id), ended, force=True)
    elif record.outcome == "finished":
        return True
    unfinished = TaskRunFilter(flow_run_id={"any_": [record.id]}, state={"type": {"any_": ["PENDING", "RUNNING"]}})
    while task_runs := client.read_task_runs(task_run_filter=unfinished):
        for task_run in task_runs:
            client.set_task_run_state(task_run.id, _STATES[record.outcome](), force=True)
    return True
