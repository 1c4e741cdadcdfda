"""What the tasks of one run share."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from prefect import get_run_logger
from prefect.runtime import flow_run

from seqloom.predictors import registry
from seqloom.settings.config import Config
from seqloom.settings.errors import SeqloomError
from seqloom.settings.schedule import Scheduled
from seqloom.tasks import naming
from seqloom.tasks.orchestration import is_on_worker, obeying_cancellation
from seqloom.tasks.plan import Plan, identity_of, make_plan, name_of
from seqloom.tasks.reports import display, prefect_ui
from seqloom.tasks.state import cleaning, digests, history, recovery
from seqloom.tasks.state.history import Record
from seqloom.tasks.state.home import home_folder
from seqloom.tasks.state.store import Store
from seqloom.tasks.tracking import connection
from seqloom.tasks.tracking.registry import Registry
from seqloom.tasks.tracking.runs import TrackedRun, Tracker
from seqloom.tasks.workers import Workers, open_workers

_WORKER_QUIET_SECONDS = 10


def say(message: str) -> None:
    get_run_logger().info("%s", display.plain(message))
    if not is_on_worker():  # where the log is the terminal
        display.say(message)


class Run:
    """Not a dataclass, so that Prefect does not search it for futures at every call."""

    say = staticmethod(say)

    def __init__(self, plan: Plan, record: Record, store: Store, tracked: TrackedRun, workers: Workers) -> None:
        self.plan, self.config, self.recipe = plan, plan.config, plan.recipe
        self.record, self.store, self.tracked, self.workers = record, store, tracked, workers
        self.segmenter: Any = (
            registry.load_segmenter(str(plan.config.tokenizer)) if plan.recipe.tokenizer == "segmenter" else None
        )

    def __getstate__(self) -> dict[str, Any]:
        """A task on another machine only makes artifacts. Recording them is left to this process."""
        return {name: value for name, value in vars(self).items() if name not in ("record", "tracked", "workers")}

    def load(self, folder: Path) -> Any:
        model = registry.load(folder)
        if self.config.memory:
            model.limit_memory(self.config.working_bytes())
        return model

    def following(self, plan: Plan) -> "Run":
        """The same flow run with other settings."""
        return Run(plan, self.record, self.store, self.tracked, self.workers)

    def check_name(self, labels: Collection[str] = ()) -> None:
        if self.config.name and not self.tracked.tracker.outage:
            with suppress(connection.TrackingOutage), connection.reaching():
                naming.check_kind(Registry(self.config.name, self.store), self.recipe, labels)

    def shared_params(self) -> dict[str, Any]:
        groups = self.config.model_dump(mode="json", include={"seed", "refit", "split", "vocabulary"})
        return (
            self.recipe.model_dump(mode="json", exclude={"layout"})
            | self.recipe.layout.model_dump(mode="json")
            | groups
        )


def title() -> str:
    """Names a flow run for its model and its time."""
    config = flow_run.parameters["config"]
    name = name_of(config) if isinstance(config, Config) else Path(config.out).name
    return f"{name} {time.strftime('%Y-%m-%d %H:%M:%S')}"


def quiet_seconds(config: Scheduled) -> float | None:
    return _WORKER_QUIET_SECONDS if config.quiet_seconds is None and is_on_worker() else config.quiet_seconds


@contextmanager
def recorded(name: str, config: Scheduled, keep: int | None = None) -> Iterator[Record]:
    """Waits for any other run of this config, and tidies up after those that were killed."""
    record = Record(flow_run.id, flow_run.name, name, identity_of(config), keep)
    turn = FileLock(home_folder("runs") / f"{record.config}.lock")
    with history.recording(record), obeying_cancellation():
        try:
            turn.acquire(blocking=False)
        except TimeoutError:
            say("Another run of this config is at work. This one waits for it.")
            turn.acquire()
        try:
            recovery.settle_ended()
            digests.recall()
            yield record
        finally:
            turn.release()


@contextmanager
def open_run(config: Config) -> Iterator[Run]:
    with recorded(name_of(config), config, config.keep) as record:
        store = Store(home_folder("artifacts"), config.force, record.pin, config.store)
        plan = make_plan(config.but(quiet_seconds=quiet_seconds(config)), store)
        digests.remember()
        tags = {"prefect.flow_run_id": record.id}
        tags |= {"mlflow.note.content": f"[This run in Prefect]({flow_run.ui_url})"} if flow_run.ui_url else {}
        tracker = Tracker(record, tags, say)
        with tracker.running(record.title) as tracked, open_workers(config, store) as workers:
            run = Run(plan, record, store, tracked, workers)
            run.check_name()
            for note in plan.notes:
                say(note)
            tracked.log_document("config.yaml", config.shown().model_dump(mode="json"))
            prefect_ui.show_link("mlflow", "This run in MLflow", tracked.url())
            yield run
        if outage := tracker.outage:
            paths = "".join(
                f"\n{own.stage.partition(':')[2]}: {own.path / 'model'}"
                for own in store.used
                if own.stage.startswith("train:")
            )
            raise SeqloomError(f"{outage} The models are kept, and the next run records them.{paths}")
        if config.keep:
            record.outcome = "finished"
            record.save()
            cleaning.clean(config.keep, record.name)
