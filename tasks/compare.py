"""The last stage: one leaderboard for MLflow, the Prefect UI and the caller."""

from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from prefect.artifacts import create_table_artifact

from seqloom.tasks.orchestration import stage
from seqloom.tasks.results import ModelResult, RunResult, leaderboard, stages_of
from seqloom.tasks.run import Run
from seqloom.tasks.scoring import last_epoch
from seqloom.tasks.store import Artifact, Facts
from seqloom.tasks.tracking import write_table

_VERSION = 1


class Entrant(NamedTuple):
    name: str
    trained: Artifact
    scores: Artifact
    shipped: Artifact  # the trained model, or its refit
    run_id: str

    def result(self) -> ModelResult:
        facts = self.scores.facts
        return ModelResult(
            str(self.shipped.path / "model"),
            self.trained.facts["train_seconds"],
            last_epoch(self.trained),
            facts["dev"],
            facts["test"],
            self.run_id,
        )


@stage("compare")
def compare(run: Run, entrants: list[Entrant]) -> RunResult:
    """Dev ranks the models. Test is only reported."""
    headline: Any = entrants[0].scores.facts.get("headline")
    if ranked := all(entrant.scores.facts["dev"] for entrant in entrants):
        entrants = sorted(
            entrants, key=lambda own: own.scores.facts["dev"][headline], reverse=headline in ("accuracy", "f1")
        )
    models = {entrant.name: entrant.result() for entrant in entrants}
    header, rows = leaderboard(models, headline)
    table = pl.DataFrame(rows, header, orient="row")

    def build(folder: Path) -> Facts:
        (folder / "report").mkdir()
        write_table(table, folder / "report" / "leaderboard.json")
        return {}

    run.tracked.log_files(
        run.store.get("compare", [_VERSION, [entrant.scores for entrant in entrants], rows], build).path / "report"
    )
    if ranked:
        best = models[entrants[0].name]
        metrics = {
            f"best_{split}_{headline}": own[headline] for split, own in (("dev", best.dev), ("test", best.test)) if own
        }
        run.tracked.log(metrics=metrics, tags={"seqloom.best_model": entrants[0].name})
    create_table_artifact(table.to_dicts(), key="leaderboard", description="Models, best on dev first.")
    return RunResult(run.tracked.id, run.plan.name, headline, stages_of(run.store.used), models)
