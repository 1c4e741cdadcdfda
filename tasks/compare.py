"""Ranks a run's models."""

from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from seqloom.predictors import registry
from seqloom.tasks.orchestration import stage
from seqloom.tasks.reports import prefect_ui
from seqloom.tasks.reports.data import Table
from seqloom.tasks.results import ModelResult, leaderboard
from seqloom.tasks.run import Run
from seqloom.tasks.scoring import last_epoch
from seqloom.tasks.state.store import Artifact, Facts
from seqloom.tasks.tracking.runs import TrackedRun, write_table

_VERSION = 1


class Entrant(NamedTuple):
    name: str
    trained: Artifact
    scores: Artifact
    shipped: Artifact  # the trained model, or its refit
    tracked: TrackedRun

    def result(self) -> ModelResult:
        facts = self.scores.facts
        return ModelResult(
            str(self.shipped.path / "model"),
            self.trained.facts["train_seconds"],
            last_epoch(self.trained),
            facts["dev"],
            facts["test"],
            self.tracked.id,
        )


class Ranking(NamedTuple):
    entrants: list[Entrant]  # best first
    headline: str | None
    table: Table


@stage("compare models of {run.plan.name}")
def compare(run: Run, entrants: list[Entrant]) -> Ranking:
    """Dev ranks the models, and without it the usually stronger kind leads. Test is only reported."""
    headline: Any = entrants[0].scores.facts.get("headline")
    entrants = sorted(entrants, key=lambda own: [*registry.MODELS].index(own.name), reverse=True)
    if ranked := all(entrant.scores.facts["dev"] for entrant in entrants):
        sign = -1 if headline in ("accuracy", "f1") else 1
        entrants.sort(key=lambda own: sign * own.scores.facts["dev"][headline])
    table = Table("Leaderboard", *leaderboard({entrant.name: entrant.result() for entrant in entrants}, headline))

    def build(folder: Path) -> Facts:
        (folder / "report").mkdir()
        write_table(pl.DataFrame(table.rows, table.header, orient="row"), folder / "report" / "leaderboard.json")
        return {}

    run.tracked.log_files(
        run.store.get("compare", [_VERSION, [own.scores for own in entrants], table.rows], build).path / "report"
    )
    if ranked:
        facts = entrants[0].scores.facts
        metrics = {f"best_{split}_{headline}": facts[split][headline] for split in ("dev", "test") if facts[split]}
        run.tracked.log(metrics=metrics, tags={"seqloom.best_model": entrants[0].name})
    prefect_ui.show_table("leaderboard", table)
    return Ranking(entrants, headline, table)
