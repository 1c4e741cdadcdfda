"""Frees what no kept run, kept model or live run needs."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from seqloom.tasks.state import history
from seqloom.tasks.state.history import Record
from seqloom.tasks.state.home import home_path
from seqloom.tasks.tracking import connection

DEFAULT_KEEP = 10
_RESULTS = ("train/", "refit/", "report/")  # the artifacts whose paths a run prints


def clean(keep: int | None = None, name: str | None = None, dry_run: bool = False) -> dict[str, Any]:
    """Keeps the last `keep` finished runs of each name. With `name`, only what that name's runs have used is freed."""
    freed: dict[str, Any] = {"runs": 0, "versions": [], "artifacts": 0, "bytes": 0}
    if not home_path().is_dir():
        return freed
    with history.pinning(), ExitStack() as claims:
        every = [record for record in history.records() if not record.is_dropped]
        busy = [
            record
            for record in every
            if record.unsettled.exists() and (not claims.enter_context(record.claimed()) or record.outbox)
        ]
        needed, used = set[str]().union(*(record.pins() for record in busy)), set[str]()
        groups = list[tuple[list[Record], list[Record], int]]()
        for own_name in dict.fromkeys(record.name for record in every):
            own = [record for record in every if record.name == own_name]
            if name not in (None, own_name):
                needed.update(*(record.pins() for record in own))
                continue
            count = keep or own[-1].keep or DEFAULT_KEEP
            kept = [*[record for record in own if record.outcome == "finished"][-count:], own[-1]]
            needed |= _needed_by(kept)
            used.update(*(record.pins() for record in own))
            groups.append((own, [*kept, *busy], count))
        _free_artifacts(needed, used if name else None, freed, dry_run)  # first, since on a full disk MLflow needs room
        with connection.reaching():
            dropped = [record for group in groups for record in _drop(*group, freed, dry_run)]
            _free_tracked_files(dropped, [record for record in every if record not in dropped], freed, dry_run)
        for record in () if dry_run else dropped:
            record.is_dropped = True
            record.save()
            record.unsettled.touch()
    return freed | {"runs": len(dropped)}


def _needed_by(kept: list[Record]) -> set[str]:
    """Their models and reports, and all that the next run of each config can reuse."""
    latest = {(record.config, record.outcome == "finished"): record for record in kept}
    results = {pin for record in kept for pin in record.pins() if pin.startswith(_RESULTS)}
    return results.union(*(record.pins() for record in latest.values()))


def _drop(own: list[Record], kept: list[Record], count: int, freed: dict[str, Any], dry_run: bool) -> list[Record]:
    """Of one name's runs, those that go, with their versions. A run stays while a version that it registered does."""
    old = [record for record in own if record not in kept and record.tracking in ("", connection.identity())]
    if not any(record.version for record in old):
        return old
    from seqloom.tasks.tracking.registry import Registry

    registry, wanted = Registry(own[0].name), {record.version for record in own if record in kept}
    wanted |= registry.protected(count)
    makers = {run_id: record for record in old for run_id in record.run_ids.values()}
    for version in registry.versions():
        if version.run_id in makers and str(version.version) in wanted:
            old = [record for record in old if record is not makers[version.run_id]]
        elif version.run_id in makers:
            freed["versions"].append(f"{version.name}/{version.version}")
            if not dry_run:
                registry.client.delete_model_version(version.name, version.version)
    return old


def _free_tracked_files(dropped: list[Record], kept: list[Record], freed: dict[str, Any], dry_run: bool) -> None:
    """MLflow keeps these runs' settings and scores, and loses their plots, reports and models."""
    if any(record.run_ids for record in dropped):
        from seqloom.tasks.tracking.discarding import discard_files

        run_ids = [run_id for record in dropped for run_id in record.run_ids.values()]
        models = {own for record in dropped for own in record.model_ids}
        models -= {own for record in kept for own in record.model_ids}
        freed["bytes"] += discard_files(run_ids, models, freed["versions"], dry_run)


def _free_artifacts(needed: set[str], among: set[str] | None, freed: dict[str, Any], dry_run: bool) -> None:
    """An artifact's lock, unfinished folder and checkpoint, `.KEY.*`, go with it."""
    for path in [*(home_path() / "artifacts").glob("*/*")]:
        artifact = f"{path.parent.name}/{path.name.lstrip('.').partition('.')[0]}"
        if artifact not in needed and (among is None or artifact in among):
            freed["artifacts"] += not path.name.startswith(".")
            freed["bytes"] += _size(path)
            if not dry_run:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _size(path: Path) -> int:
    return sum(own.stat().st_size for own in path.rglob("*") if own.is_file())
