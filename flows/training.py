"""From a corpus to a leaderboard."""

from prefect import flow, unmapped
from prefect.task_runners import ThreadPoolTaskRunner

from seqloom.settings.config import Config
from seqloom.settings.errors import InputError, SeqloomError
from seqloom.tasks import data, scoring, training
from seqloom.tasks.compare import Entrant, compare
from seqloom.tasks.results import RunResult
from seqloom.tasks.run import Run, open_run
from seqloom.tasks.series import ingest_series
from seqloom.tasks.training import Materials


@flow(name="seqloom-train", task_runner=ThreadPoolTaskRunner(max_workers=4), persist_result=False)
def train(config: Config) -> RunResult:
    """Ingests, tokenizes and counts a corpus, trains each model on it, and compares them."""
    with open_run(config) as run:
        materials, entrants, failures = _prepare(run), dict[str, Entrant](), []
        for model in run.plan.models:
            parts = (config.mix.models or run.plan.models[:-1]) if model == "mix" else []
            try:
                if all(part in entrants for part in parts):
                    entrants[model] = _train_and_evaluate(run, model, materials, [entrants[part] for part in parts])
            except InputError:
                raise
            except Exception as error:  # the other models still get their turn
                failures.append(f"Training {model} failed: {error or type(error).__name__}")
        result = compare(run, list(entrants.values())) if entrants else None
        if failures or result is None:
            raise SeqloomError("\n".join(failures))
        return result


def _prepare(run: Run) -> Materials:
    materials = Materials(ingest_series(run)) if run.recipe.task == "forecast" else _prepare_text(run)
    scoring.record_datasets(run, materials.corpus, run.tracked)
    return materials


def _prepare_text(run: Run) -> Materials:
    ingested = data.ingest.map(unmapped(run), run.plan.shards).result()
    corpus = data.gather(run, data.tokenize.map(unmapped(run), data.parts_of(run, ingested)).result())
    vocabulary = data.build_vocabulary(run, corpus)
    data.merge_statistics(run, data.count_ngrams.map(unmapped(run), corpus.holding("train")).result())
    cutter = training.learn_tokenizer(run, corpus) if run.recipe.tokenizer == "learned" else None
    return Materials(corpus, vocabulary if run.recipe.task == "lm" else None, cutter)


def _train_and_evaluate(run: Run, model: str, materials: Materials, parts: list[Entrant]) -> Entrant:
    """Tasks are called here, not submitted: only the main thread hears Ctrl-C."""
    with run.tracked.child(model) as tracked:
        scoring.record_datasets(run, materials.corpus, tracked)
        shipped = trained = training.train_model(run, model, materials, [part.trained for part in parts], tracked)
        scores = scoring.evaluate_model(run, model, materials.corpus, trained)
        if run.config.refit:
            shipped = training.refit_model(run, model, materials, [part.shipped for part in parts], trained)
        scoring.record_model(run, model, tracked, trained, scores, shipped)
    return Entrant(model, trained, scores, shipped, tracked.id)
