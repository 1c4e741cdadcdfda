"""The commands that read a corpus, as Python functions."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from seqloom.settings.config import Config
from seqloom.settings.data import Reading
from seqloom.settings.loading import load_config

if TYPE_CHECKING:
    from seqloom.predictors.base import Predictor
    from seqloom.predictors.evaluation import Evaluation
    from seqloom.tasks.results import RunResult

Location = str | os.PathLike[str]
Sources = Location | Sequence[Location]


def _config(source: Sources | None, config: Config | Location | None, settings: dict[str, Any]) -> Config:
    given = {key: value for key, value in ({"source": source} | settings).items() if value is not None}
    return load_config(config, given)


def train(source: Sources | None = None, *, config: Config | Location | None = None, **settings: Any) -> "RunResult":
    """Runs the tracked flow. `settings` are a config file's, such as `dev=`, `models=` or `gru={"epochs": 3}`."""
    from seqloom.tasks.home import home_folder
    from seqloom.tasks.plan import make_plan
    from seqloom.tasks.prefect_server import embedded_server

    settled = _config(source, config, settings)
    plan = make_plan(settled)  # most mistakes show here, before anything is started or written
    server = None if os.environ.get("PREFECT_API_URL") else embedded_server(home_folder("prefect"))

    # These imports, and opening MLflow's database, take as long as the server's start.
    from seqloom.flows import training
    from seqloom.tasks.orchestration import one_shot
    from seqloom.tasks.tracking import open_experiment

    open_experiment(plan.name)
    with one_shot(server):
        return training.train(settled)


def inspect(
    source: Sources | None = None, *, config: Config | Location | None = None, **settings: Any
) -> dict[str, Any]:
    """What was read, what looks wrong, and the commonest n-grams. Nothing is started or written."""
    from seqloom.tasks.inspection import inspect_corpus

    return inspect_corpus(_config(source, config, settings))


def evaluate(model: "Predictor[Any] | Location", source: Sources, **reading: Any) -> "Evaluation":
    """Scores a model against gold files, which are read as its training data was unless `reading` says otherwise."""
    from seqloom.predictors import files, registry

    loaded = registry.load(model) if isinstance(model, str | os.PathLike) else model
    return files.evaluate_files(loaded, Config.parse({"source": source}).source, Reading.parse(reading))
