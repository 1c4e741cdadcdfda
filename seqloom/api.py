"""The commands that read a corpus, as Python functions."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqloom.settings.config import Config
from seqloom.settings.data import RULES, Reading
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


def filter(
    model: Location, source: Sources, out: Location, *, tokenizer: str | None = None, **settings: Any
) -> dict[str, Any]:
    """Writes the documents that the model finds fluent to `out/kept`, and the others to `out/rejected`.

    `settings` are `max_perplexity` or `keep`, and how to read the files.
    """
    from seqloom.predictors import registry
    from seqloom.tasks.filtering import FilterSettings, filter_corpus
    from seqloom.tasks.store import content_digest, digest_of

    asked = FilterSettings.parse(settings)
    loaded = registry.load_for("lm", "filter", model, tokenizer)
    paths = (Path(own).expanduser() for own in (model, tokenizer) if own and own not in RULES)
    identity = digest_of([tokenizer, *map(content_digest, paths)])
    return filter_corpus(loaded, identity, Config.parse({"source": source}).source, Path(out).expanduser(), asked)


def mix(
    models: Sequence[Location],
    out: Location,
    *,
    dev: Sources | None = None,
    max_ngrams: int | None = None,
    weights: Sequence[float] | str | None = None,
    tokenizer: str | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Interpolates saved models or ARPA files, then prunes, and writes a folder or an ARPA file."""
    from seqloom.predictors.language.combining import combine

    sources = Config.parse({"source": dev}).source
    return combine(
        [Path(own) for own in models],
        Path(out).expanduser(),
        sources,
        Reading.parse(reading),
        max_ngrams,
        weights,
        tokenizer,
    )
