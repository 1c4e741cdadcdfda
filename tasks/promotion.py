"""Registers a run's best model, and makes it champion only if it beats the one before."""

import json
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from seqloom.predictors import contest
from seqloom.settings.errors import InputError
from seqloom.tasks import evidence
from seqloom.tasks.compare import Entrant
from seqloom.tasks.data import Corpus
from seqloom.tasks.naming import KIND, check_kind, kind_of
from seqloom.tasks.orchestration import stage
from seqloom.tasks.reports.data import Table
from seqloom.tasks.results import Promotion
from seqloom.tasks.run import Run
from seqloom.tasks.series import FEWEST_DEV_POINTS
from seqloom.tasks.tracking import connection
from seqloom.tasks.tracking.registry import DEMOTED, JUDGING, MODEL, Registry
from seqloom.tasks.training import Materials

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

_DIGEST, _VERDICT, _JUDGED_ON = "seqloom.digest", "seqloom.verdict", "seqloom.judged_on"


@dataclass(frozen=True)
class Verdict:
    reason: str
    promotion: Promotion | None = None
    worse: Table = field(default_factory=lambda: Table("", [], []))


@stage("promote {best.name} as {run.plan.name}")
def promote(run: Run, materials: Materials, best: Entrant) -> Verdict:
    if not run.config.name:
        return Verdict("Nothing was registered, because the run has no --name.")
    if run.tracked.tracker.flush():
        try:
            with connection.reaching(), (models := Registry(run.config.name, run.store)).locked():
                verdict = _promote(run, materials, best, models)
        except connection.TrackingOutage as outage:
            run.tracked.tracker.outage = outage
        else:
            run.say(verdict.reason)
            run.tracked.log(tags={_VERDICT: verdict.reason})
            return verdict
    return Verdict("Nothing was registered, because MLflow is away.")


def _promote(run: Run, materials: Materials, best: Entrant, models: Registry) -> Verdict:
    check_kind(models, run.recipe)
    same = [version for version in models.versions() if version.tags.get(_DIGEST) == best.shipped.facts["digest"]]
    version = same[-1] if same else _register(run, materials, best, models)
    champion, run.record.version = models.champion(), str(version.version)
    title, found = f"{models.name}/{version.version}", None
    occasion = f"{champion and champion.version} {materials.corpus.digest('dev')}"
    if champion is None:
        is_won, reason = True, f"{title} is the first champion."
    elif str(champion.version) == str(version.version):
        is_won, reason = False, f"Nothing has changed: {title} stays champion."
    elif DEMOTED in version.tags or version.tags.get(_JUDGED_ON) == occasion:
        is_won, reason = False, f"Nothing has changed since {title}: {models.name}/{champion.version} stays champion."
    else:
        outcome = _challenge(run, materials, best, models.folder_of(champion))
        found = None if isinstance(outcome, str) else outcome
        is_won, old = bool(found and found.is_won), f"{models.name}/{champion.version}"
        lead = (
            f"{title} is the new champion, after {old}"
            if is_won
            else f"{title} is registered, and {old} stays champion"
        )
        reason = f"{lead}: {_told(found) if found else outcome}."
        models.client.update_model_version(models.name, version.version, reason)
        models.tag(version, {} if is_won else {_JUDGED_ON: occasion})
    if is_won:
        models.crown(version)
    standing = version if is_won or champion is None else champion
    promotion = Promotion(int(version.version), not same, is_won, int(standing.version), reason)
    if not found:
        return Verdict(reason, promotion)
    run.tracked.log(metrics={"gain_low": found.low, "gain_high": found.high})
    heading = "Sentences that became " + ("less likely" if run.recipe.task == "lm" else f"wrong ({len(found.worse):,})")
    run.tracked.log_document("became-wrong.json", {"columns": found.worse.columns, "data": found.worse.rows()})
    return Verdict(reason, promotion, Table(heading, found.worse.columns, [*map(list, found.worse.rows())]))


def _register(run: Run, materials: Materials, best: Entrant, models: Registry) -> "ModelVersion":
    """A version carries what a later contest needs: what it has seen, and of a refit the model that never saw dev."""
    client = models.client
    uri = client.get_run(best.tracked.id).data.tags["seqloom.model_uri"]
    logged = client.get_logged_model(uri.removeprefix("models:/"))
    with tempfile.TemporaryDirectory(dir=run.record.folder) as scratch:
        (folder := Path(scratch, JUDGING)).mkdir()
        evidence.seen_by(run, materials).write_parquet(folder / evidence.SEEN)
        if best.shipped is not best.trained:
            shutil.copytree(best.trained.path / "model", folder / "model")
        client.log_model_artifacts(logged.model_id, scratch)
    if not models.entry():
        client.create_registered_model(models.name, {KIND: json.dumps(kind_of(run.recipe))})
    tags = {_DIGEST: best.shipped.facts["digest"], "seqloom.model": best.name}
    # MLflow would look a `models:/` source up in the process's default store, and not in this client's.
    return client.create_model_version(
        models.name, logged.artifact_location, best.tracked.id, tags, model_id=logged.model_id
    )


def _challenge(run: Run, materials: Materials, best: Entrant, folder: Path) -> contest.Contest | str:
    """The contest, or why there can be none."""
    too_little = "there is too little dev data that neither has trained on"
    if not materials.corpus.selects:
        return too_little
    judging = folder / JUDGING
    try:
        champion: Any = run.load(judging / "model" if (judging / "model").exists() else folder / MODEL)
        seen = pl.read_parquet(judging / evidence.SEEN, glob=False)
    except (InputError, OSError, pl.exceptions.PolarsError) as error:
        return f"the champion cannot be scored ({str(error).rstrip('.')})"
    challenger = run.load(best.trained.path / "model")
    if obstacle := contest.incomparable(champion, challenger):
        return f"{obstacle}, so only `seqloom promote` can choose"
    is_text = isinstance(materials.corpus, Corpus)
    found = evidence.unseen_dev(run, materials, seen, *[evidence.seen_by(run, materials)] * is_text)
    if found.tokens < (max(run.config.split.min_dev_tokens, 1) if is_text else FEWEST_DEV_POINTS):
        return too_little
    return contest.judge(champion, challenger, found.gold, found.fair)


def _told(found: contest.Contest) -> str:
    measure, unit = found.measure.replace("_", " "), "points" if found.measure == "mse_1" else "sentences"
    scores = f"{measure} {found.challenger:.4f} against {found.champion:.4f} on {found.sentences:,} dev {unit}"
    return f"{scores}, a gain of {found.low:+.4f} to {found.high:+.4f} at 95%"
