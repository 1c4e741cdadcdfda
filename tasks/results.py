"""What a run returns."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from seqloom.tasks.store import Artifact


@dataclass(frozen=True)
class StageResult:
    name: str
    cached: bool
    seconds: float


@dataclass(frozen=True)
class ModelResult:
    path: str
    train_seconds: float
    dev: dict[str, Any] | None
    test: dict[str, Any] | None
    run_id: str


@dataclass(frozen=True)
class RunResult:
    run_id: str  # of the parent run in MLflow
    name: str
    headline: str | None  # the score that ranks the models
    stages: list[StageResult]
    models: dict[str, ModelResult]  # best on dev first

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def stages_of(used: Iterable[Artifact]) -> list[StageResult]:
    """A stage with many shards is cached if all of them were."""
    groups: dict[str, list[Artifact]] = {}
    for artifact in used:
        groups.setdefault(artifact.stage, []).append(artifact)
    return [
        StageResult(name, all(one.cached for one in own), sum(one.seconds for one in own))
        for name, own in groups.items()
    ]


def leaderboard(models: dict[str, ModelResult], headline: str | None) -> tuple[list[str], list[list[Any]]]:
    """A header, and a row per model."""

    def score(scores: dict[str, Any] | None, key: str) -> Any:
        return (scores or {}).get(key)

    def interval(scores: dict[str, Any] | None) -> str:
        digits = 2 if headline == "perplexity" else 4
        return (
            "{:.{n}f} to {:.{n}f}".format(scores[f"{headline}_low"], scores[f"{headline}_high"], n=digits)
            if scores
            else ""
        )

    if headline is None:
        return ["model", "seconds"], [[name, round(own.train_seconds, 2)] for name, own in models.items()]
    header = ["model", f"dev {headline}", f"test {headline}", "95% interval", "test tokens", "unknown", "seconds"]
    return header, [
        [
            name,
            score(own.dev, headline),
            score(own.test, headline),
            interval(own.test),
            score(own.test, "tokens"),
            score(own.test, "oov_rate"),
            round(own.train_seconds, 2),
        ]
        for name, own in models.items()
    ]
