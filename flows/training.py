"""From a corpus to a leaderboard and a champion."""

from dataclasses import replace
from typing import Any

from prefect import flow, unmapped
from prefect.task_runners import ThreadPoolTaskRunner

from seqloom.settings.config import Config
from seqloom.settings.errors import InputError, SeqloomError
from seqloom.tasks import data, scoring, surveying, training
from seqloom.tasks.compare import Entrant, compare
from seqloom.tasks.promotion import promote
from seqloom.tasks.reporting import report
from seqloom.tasks.reports.data import Table
from seqloom.tasks.results import RunResult
from seqloom.tasks.run import Run, open_run, title
from seqloom.tasks.series import ingest_series
from seqloom.tasks.training import Materials


@flow(name="seqloom-train", flow_run_name=title, task_runner=ThreadPoolTaskRunner(max_workers=4), persist_result=False)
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
    parts = data.parts_of(run, data.ingest.map(unmapped(run), run.plan.shards).result())
    if run.recipe.tokenizer == "subword":
        data.learn_subwords(run, parts)
    corpus = data.gather(run, parts, data.tokenize.map(unmapped(run), parts).result())
    surveys = surveying.survey.map(unmapped(run), parts, corpus.shards).result()
    data_report = surveying.report_data(run, corpus, surveys, is_first)
    vocabulary = data.build_vocabulary(run, corpus)
    counted = data.count_ngrams.map(unmapped(run), *corpus.training_parts()).result()
    statistics = data.merge_statistics(run, counted)
    cutter = training.learn_tokenizer(run, corpus) if run.recipe.tokenizer == "learned" else None
    return Materials(corpus, data_report, statistics, vocabulary if run.recipe.task == "lm" else None, cutter)


def _sweep(run: Run, materials: Materials) -> tuple[Run, Materials, Table, dict[str, Any]]:
    """The run goes on with the best trial's settings."""
    from seqloom.tasks.sweep import Sweep, run_trial

    def prepared(own: Run) -> Materials:
        return _prepare(own, is_first=False) if sweep.changes_data or own.recipe.tokenizer == "subword" else materials

    sweep, last = Sweep(run), None
    for trial, plan in sweep.trials():
        last = run_trial(own := run.following(plan), sweep, trial, prepared(own), last)
    chosen, plan = sweep.best()
    return (best := run.following(plan)), prepared(best), sweep.table(), chosen


def _train_all(run: Run, materials: Materials) -> tuple[list[Entrant], dict[str, Exception]]:
    """If one model fails, the others still get their turn."""
    entrants, failures = dict[str, Entrant](), dict[str, Exception]()
    for model in run.plan.models:
        try:
            if all(part in entrants for part in run.plan.parts_of(model)):
                entrants[model] = _train_one(
                    run, model, materials, [entrants[part] for part in run.plan.parts_of(model)]
                )
        except Exception as error:
            failures[f"Training {model} failed: {str(error) or type(error).__name__}"] = error
    return list(entrants.values()), failures


def _train_one(run: Run, model: str, materials: Materials, parts: list[Entrant]) -> Entrant:
    """Tasks are called here, not submitted: only the main thread hears Ctrl-C."""
    with run.tracked.child(model) as tracked:
        scoring.record_datasets(run, materials.corpus, tracked)
        shipped = trained = training.train_model(run, model, materials, [part.trained for part in parts], tracked)
        scores = scoring.evaluate_model(run, model, materials.corpus, trained)
        if run.config.refit:
            shipped = training.refit_model(run, model, materials, [part.shipped for part in parts], trained)
        scoring.record_model(run, model, materials.corpus, tracked, trained, scores, shipped)
    return Entrant(model, trained, scores, shipped, tracked)
