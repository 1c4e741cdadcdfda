"""The commands, as Python functions."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqloom.settings.data import RULES, Reading
from seqloom.settings.errors import InputError
from seqloom.settings.reference import Reference

if TYPE_CHECKING:
    from seqloom.predictors.base import Predictor
    from seqloom.predictors.evaluation import Evaluation
    from seqloom.settings.config import Config
    from seqloom.tasks.results import RunResult
    from seqloom.tasks.servers.prefect_server import PrefectServer

Location = str | os.PathLike[str]
Sources = Location | Sequence[Location]


def _config(
    source: Sources | None, config: "Config | Location | None" = None, settings: dict[str, Any] | None = None
) -> "Config":
    from seqloom.settings.loading import load_config

    given = {key: value for key, value in ({"source": source} | (settings or {})).items() if value is not None}
    return load_config(config, given)


def locate(model: Location) -> str:
    """The folder of `NAME@champion` or `NAME/3` on this machine. A path stays as it is."""
    if not Reference.of(model):
        return os.fspath(model)
    from seqloom.tasks.tracking.registry import path_of

    return path_of(model)


def load(model: Location, functions: Sequence[Callable[..., float]] = (), *, encoding: str = "utf-8") -> Any:
    """Opens a folder, an ARPA file in this encoding, or a registered model: `NAME@champion` or `NAME/3`.

    A model with feature `functions` needs them again.
    """
    from seqloom.predictors import registry

    return registry.load(locate(model), functions, encoding=encoding)


def _local(config: "Config") -> "Config":
    """With downloads in place of addresses. Prefect stores a flow's parameters, and an address may be signed."""
    from seqloom.tasks.downloads import local_sources

    return config.but(**{key: local_sources(getattr(config, key)) for key in ("source", "dev", "test")})


def _server() -> "PrefectServer | None":
    from seqloom.tasks.servers.prefect_server import embedded_server
    from seqloom.tasks.state.home import home_folder

    return None if os.environ.get("PREFECT_API_URL") else embedded_server(home_folder("prefect"))


def train(source: Sources | None = None, *, config: "Config | Location | None" = None, **settings: Any) -> "RunResult":
    """Runs the tracked flow. `settings` are a config file's, such as `dev=`, `models=` or `gru={"epochs": 3}`."""
    from seqloom.tasks.state.home import home_path

    settled = _config(source, config, settings)
    if (home_path() / "prefect").is_dir():  # its start is the longest wait; but a mistake should create no home
        _server()
    from seqloom.tasks.plan import make_plan
    from seqloom.tasks.state import digests

    digests.recall()
    plan, server = make_plan(settled), _server()  # most mistakes show here

    # All this goes on while the server starts.
    from seqloom.flows import training
    from seqloom.tasks.data import read_early
    from seqloom.tasks.orchestration import one_shot
    from seqloom.tasks.tracking import connection

    if not connection.external_uri():
        with connection.reaching():
            connection.connect()
    with read_early(plan), one_shot(server):
        return training.train(settled if settled == settled.shown() else _local(settled))


def apply(model: Location, source: Sources, out: Location, **settings: Any) -> dict[str, Any]:
    """Runs the flow that tags or scores each file of `source` into the folder `out`. `to` is a tagger's format."""
    from seqloom.settings.batch import BatchConfig

    config, server = BatchConfig.parse({"model": model, "source": source, "out": out, **settings}), _server()
    from seqloom.flows import applying
    from seqloom.tasks.orchestration import one_shot

    with one_shot(server):
        return applying.apply(config)


def up(*configs: Location, prefect_port: int | None = None, mlflow_port: int | None = None) -> None:
    """Serves both web UIs and runs the configs on their schedules, until it is interrupted."""
    from seqloom.flows.serving import serve

    serve([*map(Path, configs)], prefect_port, mlflow_port)


def promote(name: str, version: int) -> dict[str, Any]:
    """Makes a version the champion."""
    from seqloom.tasks.tracking import registry

    return registry.promote(name, version)


def clean(keep: int | None = None, *, dry_run: bool = False) -> dict[str, Any]:
    """Frees what the last `keep` runs of each name, its champions and live runs do not need."""
    from seqloom.tasks.state import cleaning

    if keep is not None and keep < 1:
        raise InputError(f"Keep 1 run or more, not {keep}.")
    return cleaning.clean(keep, dry_run=dry_run)


def inspect(
    source: Sources | None = None, *, config: "Config | Location | None" = None, **settings: Any
) -> dict[str, Any]:
    """What was read, what looks wrong, and the commonest n-grams. Nothing is started or written."""
    from seqloom.tasks.inspection import inspect_corpus

    return inspect_corpus(_config(source, config, settings))


def evaluate(model: "Predictor[Any] | Location", source: Sources, **reading: Any) -> "Evaluation":
    """Scores a model against gold files, which are read as its training data was unless `reading` says otherwise."""
    from seqloom.predictors import files

    loaded = load(model) if isinstance(model, str | os.PathLike) else model
    return files.evaluate_files(loaded, _local(_config(source)).source, Reading.parse(reading))


def filter(
    model: Location, source: Sources, out: Location, *, tokenizer: str | None = None, **settings: Any
) -> dict[str, Any]:
    """Writes the documents that the model finds fluent to `out/kept`, and the others to `out/rejected`.

    `settings` are `max_perplexity` or `keep`, `memory`, and how to read the files.
    """
    from seqloom.predictors import registry
    from seqloom.tasks.filtering import FilterSettings, filter_corpus
    from seqloom.tasks.state.digests import content_digest
    from seqloom.tasks.state.store import digest_of

    memory = settings.pop("memory", None)
    asked = FilterSettings.parse(settings)
    model, tokenizer = locate(model), tokenizer and locate(tokenizer)
    loaded = registry.load_for("lm", "filter", model, tokenizer, memory)
    paths = (Path(own).expanduser() for own in (model, tokenizer) if own and own not in RULES)
    identity = digest_of([tokenizer, *map(content_digest, paths)])
    return filter_corpus(loaded, identity, _local(_config(source)).source, Path(out).expanduser(), asked)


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

    sources = _local(_config(dev)).source
    return combine(
        [Path(locate(own)) for own in models],
        Path(out).expanduser(),
        sources,
        Reading.parse(reading),
        max_ngrams,
        weights,
        tokenizer and locate(tokenizer),
    )
