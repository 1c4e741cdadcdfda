"""The data report, which every run makes before it trains."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import polars as pl

from seqloom.corpus import shards, splits, tokenizers
from seqloom.corpus.survey import Survey, summarize
from seqloom.tasks.data import Corpus, Part
from seqloom.tasks.orchestration import stage
from seqloom.tasks.reports import data, prefect_ui
from seqloom.tasks.run import Run
from seqloom.tasks.state import history
from seqloom.tasks.state.home import write_json
from seqloom.tasks.state.store import Artifact, Facts

_VERSION = 2


class DataReport:
    def __init__(self, tables: list[data.Table], notes: Sequence[str] = (), surveys: Sequence[Artifact] = ()) -> None:
        self.tables, self.notes = tables, notes
        self.surveys = surveys  # one for each of the corpus's parts


@stage("survey {part.label}")
def survey(run: Run, part: Part, shard: Artifact) -> Artifact:
    def build(folder: Path) -> Facts:
        rows, words = shards.read_shard(shard.path)
        plain = shards.plain_text(part.read()[rows["row"]])
        words = words if run.recipe.task == "lm" else tokenizers.normalize_words(words, run.recipe.normalize)
        Survey.of(rows.with_columns(plain=plain, key=splits.text_keys(plain)), words).write(folder)
        return {}

    # Polars' hashes hold for one of its versions.
    return run.store.get("survey", [_VERSION, shard, run.recipe.normalize, pl.__version__], build)


@stage("data report of {run.plan.name}")
def report_data(run: Run, corpus: Corpus, surveys: list[Artifact], shown: bool = True) -> DataReport:
    files = [str(source.path) for shard in run.plan.shards for source in shard.sources]

    def build(folder: Path) -> Facts:
        firsts = [0, *accumulate(len(shard.sources) for shard in run.plan.shards)]
        parts = zip(corpus.parts, surveys, strict=True)
        joined = Survey.joined([Survey.read(own.path).from_source(firsts[part.shard]) for part, own in parts])
        ingested = {part.shard: part.ingested.facts for part in corpus.parts}.values()
        skipped = sum((Counter(own["skipped"]) for own in ingested), Counter[str]())
        kept = sum(size["sentences"] for shard in corpus.shards for size in shard.facts.values())
        skipped[data.NO_TOKENS] = sum(own["sentences"] for own in ingested) - kept
        return summarize(joined, files, run.plan.held_out) | {"skipped": +skipped}

    summary: dict[str, Any] = run.store.get("data-report", [_VERSION, surveys, files], build).facts
    change = data.drift(summary, history.last_summary(run.plan.name, run.record.config))
    report = DataReport(data.tables(summary), [*data.findings(summary), *data.tell_drift(change)], surveys)
    if not shown:
        return report
    run.check_name(summary["splits"]["train"]["labels"])
    write_json(run.record.folder / "data.json", summary)
    for note in report.notes:
        run.say(note)
    run.tracked.log_document(
        "data-report.json",
        {"splits": summary["splits"], "scheme": summary["scheme"], "skipped": summary["skipped"], "drift": change},
    )
    prefect_ui.show_text(
        "data-report",
        report.notes[0] if report.notes else "The splits and labels.",
        [*run.plan.notes, *report.notes],
        report.tables,
    )
    return report


def report_series(run: Run, sizes: dict[str, int]) -> DataReport:
    report = DataReport([data.Table("Splits", ["split", "points"], [*map(list, sizes.items())])])
    prefect_ui.show_text("data-report", "The splits.", run.plan.notes, report.tables)
    return report
