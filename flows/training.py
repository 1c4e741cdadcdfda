"""From a corpus to a leaderboard."""

from prefect import flow, unmapped
from prefect.task_runners import ThreadPoolTaskRunner

from seqloom.settings.config import Config
from seqloom.settings.errors import InputError, SeqloomError
from seqloom.tasks import data, training
from seqloom.tasks.compare import Entrant, compare
from seqloom.tasks.results import RunResult
from seqloom.tasks.run import Run, open_run
from seqloom.tasks.training import Materials


@flow(name="seqloom-train", task_runner=ThreadPoolTaskRunner(max_workers=4), persist_result=False)
def train(config: Config) -> RunResult:
    """Ingests, tokenizes and counts a corpus, trains each model on it, and compares them."""
    with open_run(config) as run:
        materials, entrants, failures = _prepare(run), [], []
        for model in run.plan.models:
            try:
                entrants.append(_train_and_evaluate(run, model, materials))
            except InputError:
                raise
            except Exception as error:  # the other models still get their turn
                failures.append(f"Training {model} failed: {error or type(error).__name__}")
        result = compare(run, entrants) if entrants else None
        if failures or result is None:
            raise SeqloomError("\n".join(failures))
        return result


def _prepare(run: Run) -> Materials:
    ingested = data.ingest.map(unmapped(run), run.plan.shards).result()
    corpus = data.gather(run, data.tokenize.map(unmapped(run), data.parts_of(run, ingested)).result())
    vocabulary = data.build_vocabulary(run, corpus)
    data.merge_statistics(run, data.count_ngrams.map(unmapped(run), corpus.holding("train")).result())
    training.record_datasets(run, corpus, run.tracked)
    return Materials(
        corpus, vocabulary, training.learn_tokenizer(run, corpus) if run.recipe.tokenizer == "learned" else None
    )


def _train_and_evaluate(run: Run, model: str, materials: Materials) -> Entrant:
    """Tasks are called here, not submitted: only the main thread hears Ctrl-C."""
    with run.tracked.child(model) as tracked:
        training.record_datasets(run, materials.corpus, tracked)
        trained = training.train_model(run, model, materials, tracked)
        scores = training.evaluate_model(run, model, materials.corpus, trained)
        shipped = training.refit_model(run, model, materials, trained) if run.config.refit else trained
        training.record_model(run, model, tracked, trained, scores, shipped)
    return Entrant(model, trained, scores, shipped, tracked.id)
