"""What the tasks of one run share."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from prefect import get_run_logger
from prefect.runtime import flow_run

from seqloom.predictors import registry
from seqloom.settings.config import Config
from seqloom.tasks import display, tracking
from seqloom.tasks.home import home_folder
from seqloom.tasks.plan import Plan, make_plan
from seqloom.tasks.store import Store
from seqloom.tasks.tracking import TrackedRun


class Run:
    """Not a dataclass, so that Prefect does not search it for futures at every call."""

    def __init__(self, plan: Plan, tracked: TrackedRun) -> None:
        self.plan, self.config, self.recipe, self.tracked = plan, plan.config, plan.recipe, tracked
        self.store = Store(home_folder("artifacts"), plan.config.force)

    def say(self, message: str) -> None:
        get_run_logger().info("%s", message)
        display.say(message)

    @cached_property
    def segmenter(self) -> Any:
        return registry.load_segmenter(str(self.config.tokenizer)) if self.recipe.tokenizer == "segmenter" else None

    def shared_params(self) -> dict[str, Any]:
        groups = self.config.model_dump(mode="json", include={"seed", "refit", "split", "vocabulary"})
        return (
            self.recipe.model_dump(mode="json", exclude={"layout"})
            | self.recipe.layout.model_dump(mode="json")
            | groups
        )


@contextmanager
def open_run(config: Config) -> Iterator[Run]:
    plan = make_plan(config)
    with tracking.parent_run(plan.name, flow_run.name, {"prefect.flow_run_id": flow_run.id}) as tracked:
        run = Run(plan, tracked)
        for note in plan.notes:
            run.say(note)
        tracked.log(run.shared_params() | {"models": ",".join(plan.models), "source": ", ".join(config.source)})
        tracked.client.log_dict(tracked.id, config.model_dump(mode="json"), "config.yaml")
        yield run
