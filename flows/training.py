"""From a corpus to a leaderboard and a champion."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

from prefect import flow

from seqloom.settings.config import Config
from seqloom.settings.errors import InputError, SeqloomError
from seqloom.tasks import data, scoring, statistics, surveying, training
from seqloom.tasks.compare import Entrant, compare
from seqloom.tasks.promotion import promote
from seqloom.tasks.reporting import report
from seqloom.tasks.reports.data import Table
from seqloom.tasks.results import RunResult
from seqloom.tasks.run import Run, open_run, title
from seqloom.tasks.series import ingest_series
from seqloom.tasks.state.store import Artifact
from seqloom.tasks.tracking.runs import TrackedRun
from seqloom.tasks.training import Materials


@flow(name="seqloom-train", flow_run_name=title, persist_result=False)
def train(config: Config) -> RunResult:
    """Trains models on a corpus, compares them, and promotes the best if it beats the champion."""
    with open_run(config) as run:
        materials, trials, chosen = _prepare(run), None, dict[str, Any]()
        if config.sweep.space:
            run, materials, trials, chosen = _sweep(run, materials)
        scoring.record_run(run, materials)
        entrants, failures = _train_all(run, materials)
        if entrants:
            ranking = compare(run, entrants)
            verdict = promote(run, materials, ranking.entrants[0])
            result = report(run, materials, ranking, verdict, trials, [*failures])
        if failures:
            others = [f"The other models are recorded: {result.report}"] if entrants else []
            is_input = all(isinstance(error, InputError) for error in failures.values())
            raise (InputError if is_input else SeqloomError)("\n".join([*failures, *others]))
    return replace(result, chosen=chosen)


def _prepare(run: Run, is_first: bool = True) -> Materials:
    if run.recipe.task == "forecast":
        timeline = ingest_series(run)
        return Materials(timeline, surveying.report_series(run, timeline.sizes))
    parts = data.parts_of(run, run.workers.map_here(data.ingest, run, run.plan.shards))
    if run.recipe.tokenizer == "subword":
        data.learn_subwords(run, parts)
    corpus = data.gather(run, parts, run.workers.map(data.tokenize, run, parts))
    surveys = run.workers.map(surveying.survey, run, parts, corpus.shards)
    data_report = surveying.report_data(run, corpus, surveys, is_first)
    vocabulary = data.build_vocabulary(run, corpus)
    counted = _count(run, corpus)
    cutter = training.learn_tokenizer(run, corpus) if run.recipe.tokenizer == "learned" else None
    return Materials(corpus, data_report, counted, vocabulary if run.recipe.task == "lm" else None, cutter)


def _count(run: Run, corpus: data.Corpus) -> Artifact:
    counted = statistics.Counted(run.workers.map(statistics.count_ngrams, run, *corpus.training_parts()))
    types, count = statistics.join_types(run, counted), counted.partitions
    partitions = run.workers.map(statistics.merge_partition, run, [counted] * count, [types] * count, range(count))
    return statistics.summarize(run, types, partitions)


def _sweep(run: Run, materials: Materials) -> tuple[Run, Materials, Table, dict[str, Any]]:
    """The run goes on with the best trial's settings."""
    from seqloom.tasks.sweep import Sweep, start_trial

    def prepared(own: Run) -> Materials:
        return _prepare(own, is_first=False) if sweep.changes_data or own.recipe.tokenizer == "subword" else materials

    trials = (sweep := Sweep(run)).trials()
    while batch := [(run.following(plan), trial) for trial, plan in islice(trials, run.workers.at_once)]:
        for finish in [start_trial(own, sweep, trial, prepared(own)) for own, trial in batch]:
            finish()
    chosen, plan = sweep.best()
    return (best := run.following(plan)), prepared(best), sweep.table(), chosen


def _train_all(run: Run, materials: Materials) -> tuple[list[Entrant], dict[str, Exception]]:
    """If one model fails, the others still get their turn."""
    entrants, failures = dict[str, Entrant](), dict[str, Exception]()
    plain = [model for model in run.plan.models if not run.plan.parts_of(model)]
    started = {model: training.start_training(run, model, materials, []) for model in plain}
    for model in run.plan.models:
        try:
            if all(part in entrants for part in run.plan.parts_of(model)):
                parts = [entrants[part] for part in run.plan.parts_of(model)]
                pending = started.get(model) or training.start_training(
                    run, model, materials, [own.trained for own in parts]
                )
                entrants[model] = _finish(run, model, materials, parts, pending)
        except Exception as error:
            failures[f"Training {model} failed: {str(error) or type(error).__name__}"] = error
    return list(entrants.values()), failures


def _finish(
    run: Run, model: str, materials: Materials, parts: list[Entrant], pending: Callable[[TrackedRun], Artifact]
) -> Entrant:
    with run.tracked.child(model) as tracked:
        scoring.record_datasets(run, materials.corpus, tracked)
        shipped = trained = pending(tracked)
        scores = scoring.evaluate_model(run, model, materials.corpus, trained)
        if run.config.refit:
            shipped = training.refit_model(run, model, materials, [part.shipped for part in parts], trained)
        scoring.record_model(run, model, materials.corpus, tracked, trained, scores, shipped)
    return Entrant(model, trained, scores, shipped, tracked)
