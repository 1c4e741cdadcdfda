"""The last stage: the run's report, for a browser, the Prefect UI and MLflow."""

from pathlib import Path

from prefect.runtime import flow_run

from seqloom.tasks.compare import Entrant, Ranking
from seqloom.tasks.orchestration import stage
from seqloom.tasks.promotion import Verdict
from seqloom.tasks.reports import prefect_ui
from seqloom.tasks.reports.data import Table
from seqloom.tasks.reports.page import Section, write_page
from seqloom.tasks.results import RunResult, stages_of
from seqloom.tasks.run import Run
from seqloom.tasks.state.home import read_json
from seqloom.tasks.state.store import Facts
from seqloom.tasks.training import Materials

_MOST_ROWS = 2000


@stage("report on {run.plan.name}")
def report(
    run: Run, materials: Materials, ranking: Ranking, verdict: Verdict, trials: Table | None, failures: list[str]
) -> RunResult:
    stages = stages_of(run.store.used)  # the report is new each time, so it is no stage
    worse = verdict.worse._replace(rows=verdict.worse.rows[:_MOST_ROWS])
    zipf = [materials.statistics.path / "report" / "zipf.png"] if materials.statistics else []
    sections = [
        Section("Results", [*failures, verdict.reason], [ranking.table, *[trials] * bool(trials), worse]),  # type: ignore[list-item]
        *map(_about, ranking.entrants),
        Section("Data", [*run.plan.notes, *materials.report.notes], materials.report.tables, zipf),
    ]

    def build(folder: Path) -> Facts:
        (folder / "report").mkdir()
        links = {"Prefect": flow_run.ui_url, "MLflow": run.tracked.url()}
        write_page(folder / "report" / "report.html", run.record.title, sections, links)
        return {}

    folder = run.store.get("report", [run.record.id, run.record.started], build).path / "report"
    run.tracked.log_files(folder)
    links = {"The full report": run.tracked.url("/artifacts/report.html")}
    links |= {f"{own.name} in MLflow": own.tracked.url() for own in ranking.entrants}
    prefect_ui.show_text(
        "results", verdict.reason, sections[0].notes, [table for table in sections[0].tables if table.rows], links
    )
    for section in (sections[1], sections[-1]):
        for path in section.images:
            prefect_ui.show_image(path.stem.removeprefix("dev-").removeprefix("test-"), section.title, path)
    run.record.summary = verdict.reason
    models = {own.name: own.result() for own in ranking.entrants}
    return RunResult(
        run.tracked.id, run.plan.name, ranking.headline, stages, models, verdict.promotion, str(folder / "report.html")
    )


def _about(entrant: Entrant) -> Section:
    """Errors are shown from dev, so that looking at them does not tune on test."""
    split, scored = "dev" if entrant.scores.facts["dev"] else "test", entrant.scores.path / "report"
    tables = [
        Table(f"{title} on {split}", found["columns"], found["data"])
        for name, title in (("labels", "Labels"), ("errors", "Commonest errors"))
        if (found := read_json(scored / f"{split}-{name}.json"))
    ]
    images = [
        entrant.trained.path / "report" / "curves.png",
        *(scored / f"{split}-{name}" for name in ("confusion.svg", "forecasts.png")),
    ]
    return Section(entrant.name, entrant.trained.facts["notes"], tables, [path for path in images if path.exists()])
