"""The files of a source that are ready to be read."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from seqloom.corpus import layouts, tables
from seqloom.corpus.sources import find_files
from seqloom.settings.errors import InputError, SeqloomError
from seqloom.tasks.downloads import local_sources
from seqloom.tasks.state.home import home_path

_QUIET_SECONDS = 1
_STALL_SECONDS = 3600  # a file older than this is complete, whoever holds it open


def corpus_files(sources: list[str], encoding: str, quiet_seconds: float | None, notes: list[str]) -> list[Path]:
    sources = local_sources(sources, notes)
    files, named = find_files(sources), {Path(source).expanduser() for source in sources}
    if files.skipped:
        notes.append(f"Skipped {listed(files.skipped)}.")
    for path in named.intersection(files.found):
        if tables.format_of(path) != "parquet":
            layouts.sample_lines([path], encoding)  # refuses an empty one
    folders = (f"{home_path() / name}/" for name in ("artifacts", "mlflow", "prefect", "runs", "downloads"))
    state = tuple(folder for folder in folders if not any(source.startswith(folder) for source in sources))
    kept = [path for path in files.found if path in named or not str(path.resolve()).startswith(state)]
    if sources and not kept:
        raise InputError.at(sources[0], None, "there are no corpus files here. Check the path.")
    arriving = _arriving(
        [path for path in kept if path not in named], _QUIET_SECONDS if quiet_seconds is None else quiet_seconds
    )
    if arriving:
        notes.append(f"Still being written, and left for the next run: {listed(sorted(arriving))}.")
        if len(arriving) == len(kept):
            raise SeqloomError(f"{notes[-1]} There is nothing else to read.")
    return [path for path in kept if path not in arriving]


def listed(paths: Sequence[Path]) -> str:
    return ", ".join(map(str, paths[:10])) + f" and {len(paths) - 10:,} more" * (len(paths) > 10)


def _stamp(path: Path) -> tuple[float, int]:
    """Copying may set the modification time back, but not the time of the last change."""
    with suppress(OSError):
        return (status := path.stat()).st_ctime, status.st_size
    return 0, -1


def _arriving(paths: list[Path], quiet_seconds: float) -> set[Path]:
    """Watches new files until they are `quiet_seconds` old. One that changes, or is open for writing, is arriving."""
    now = time.time()
    recent = {path: stamp for path in paths if quiet_seconds and now - (stamp := _stamp(path))[0] < _STALL_SECONDS}
    if not recent:
        return set()
    time.sleep(max(quiet_seconds - max(now - max(recent.values())[0], 0), 0))
    written = _open_for_writing()
    return {
        path for path, stamp in recent.items() if _stamp(path) != stamp or (written and str(path.resolve()) in written)
    }


def _open_for_writing() -> set[str]:
    """As far as the system tells: on Linux, by this user's processes."""
    import psutil

    files = (file for process in psutil.process_iter(["open_files"]) for file in process.info["open_files"] or ())
    return {file.path for file in files if getattr(file, "mode", "r") != "r"}
