"""What a run returns."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from seqloom.tasks.state.store import Artifact

_BESIDE = {
    "perplexity": [("bits per character", "bits_per_character"), ("tokens", "tokens"), ("unknown", "oov_rate")],
    "mse_1": [(f"mse_{steps}", f"mse_{steps}") for steps in (4, 16, 64)],
}


@dataclass(frozen=True)
class StageResult:
    name: str
    cached: bool
    seconds: float


@dataclass(frozen=True)
class ModelResult:
    path: str
    train_seconds: float
    train: dict[str, float]  # of the last pass, for models that make passes
    dev: dict[str, Any] | None
    test: dict[str, Any] | None
    run_id: str


@dataclass(frozen=True)
class Promotion:
    version: int  # of the run's best model
    is_new: bool  # false if an earlier run registered the same model
    promoted: bool
    champion: int  # the version that is champion now
    reason: str


@dataclass(frozen=True)
class RunResult:
    run_id: str  # of the parent run in MLflow
    name: str
    headline: str | None  # the score that ranks the models
    stages: list[StageResult]
    models: dict[str, ModelResult]  # best on dev first
    promotion: Promotion | None  # None without a name
    report: str  # the path of the HTML report
    chosen: dict[str, Any] = field(default_factory=dict)  # the settings that a sweep found best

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

    columns: dict[str, Callable[[ModelResult], Any]] = {}
    has_test = any(own.test for own in models.values())
    if headline is None and any("perplexity" in own.train for own in models.values()):
        columns["train perplexity"] = lambda own: own.train.get("perplexity")
    if headline:
        columns[f"dev {headline}"] = lambda own: score(own.dev, headline)
        if has_test:
            columns[f"test {headline}"] = lambda own: score(own.test, headline)
        columns["95% interval"] = lambda own: interval(own.test or own.dev)
        for title, key in _BESIDE.get(headline, _BESIDE["perplexity"][1:]):
            columns[title] = partial(lambda name, own: score(own.test or own.dev, name), key)
    rows = [
        [name, *(column(own) for column in columns.values()), round(own.train_seconds, 2)]
        for name, own in models.items()
    ]
    if headline == "mse_1":
        first = next(iter(models.values()))
        baseline = [score(first.test or first.dev, f"baseline_{key}") for _, key in _BESIDE[headline]]
        rows.append(
            [
                "repeat last value",
                score(first.dev, "baseline_mse_1"),
                *[score(first.test, "baseline_mse_1")] * has_test,
                "",
                *baseline,
                None,
            ]
        )
    return ["model", *columns, "seconds"], rows
