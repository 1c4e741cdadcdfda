"""The stages that tag or score a folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from seqloom.corpus.lines import compression, writing
from seqloom.predictors import files, registry
from seqloom.settings.batch import BatchConfig
from seqloom.settings.data import Reading
from seqloom.settings.errors import InputError
from seqloom.tasks.arrivals import corpus_files
from seqloom.tasks.downloads import local_sources
from seqloom.tasks.orchestration import stage
from seqloom.tasks.plan import SHARD_BYTES
from seqloom.tasks.reports import prefect_ui
from seqloom.tasks.run import quiet_seconds, recorded, say
from seqloom.tasks.state import digests
from seqloom.tasks.state.history import Record
from seqloom.tasks.state.home import home_folder
from seqloom.tasks.state.store import Store, digest_of
from seqloom.tasks.tracking.registry import path_of

_RECEIPTS = ".receipts"  # a file per output, which says what it was made from
_SUFFIXES = {"slash": "txt", "segmented": "txt"}


class Group(NamedTuple):
    label: str
    paths: list[Path]


class Batch:
    def __init__(self, config: BatchConfig, record: Record) -> None:
        self.config, self.record, self.out = config, record, Path(config.out).expanduser().resolve()
        folder = Path(path_of(config.model, Store(home_folder("artifacts"), pin=record.pin))).expanduser()
        self.model = registry.load(folder)
        if self.model.recipe.task == "forecast" or (self.model.recipe.task == "lm" and config.to != "jsonl"):
            raise InputError("This flow takes a tagger or a segmenter, or a language model with 'to: jsonl'.")
        self.identity = [digests.content_digest(folder), config.subset(Reading), config.to]
        self.notes: list[str] = []
        found = corpus_files(config.source, config.encoding, quiet_seconds(config), self.notes)
        self.paths = [path for path in found if not path.resolve().is_relative_to(self.out)]
        if not self.paths or self.out.is_file():
            raise InputError.at(self.out, None, "this is a file, or holds the source. Choose another folder for 'out'.")
        # By what was asked for and not by what is there now, so that an output keeps its place as folders come and go.
        self.root = Path(os.path.commonpath([_fixed_part(source) for source in local_sources(config.source)]))
        self.waiting = [path for path in self.paths if not self.is_answered(path)]

    def output_of(self, path: Path) -> Path:
        name = path.absolute().relative_to(self.root).as_posix()
        return self.out / f"{name}.{_SUFFIXES.get(self.config.to, self.config.to)}{compression(path)}"

    def receipt_of(self, path: Path) -> Path:
        return self.out / _RECEIPTS / digest_of(self.output_of(path).relative_to(self.out).as_posix())

    def stamp(self, path: Path, digest: str) -> str:
        return f"{digests.content_digest(self.output_of(path))} {digest_of([self.identity, digest])}"

    def is_answered(self, path: Path) -> bool:
        output, receipt = self.output_of(path), self.receipt_of(path)
        if output.exists() and not receipt.exists():
            raise InputError.at(output, None, "the answers would replace this file. Move it, or choose another 'out'.")
        return output.exists() and receipt.read_text() == self.stamp(path, digests.content_digest(path))

    def groups(self) -> Iterator[Group]:
        """Small files share a task."""
        paths, size = list[Path](), 0
        for path in self.waiting:
            paths, size = [*paths, path] if size else [path], size + path.stat().st_size + 1
            if size >= SHARD_BYTES or path == self.waiting[-1]:
                yield Group(paths[0].name + f" and {len(paths) - 1} more" * (len(paths) > 1), paths)
                size = 0


def _fixed_part(source: str) -> Path:
    path = Path(source).expanduser().absolute()
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


@contextmanager
def open_batch(config: BatchConfig) -> Iterator[Batch]:
    with recorded(f"apply:{Path(config.out).absolute()}", config) as record:
        batch = Batch(config, record)
        for note in batch.notes:
            say(note)
        yield batch


@stage("answer {group.label}")
def answer_files(batch: Batch, group: Group) -> list[str]:
    """Returns what was wrong with the files that could not be read. They do not stop the others."""
    faults, asked = [], Reading.parse(batch.config.subset(Reading))
    for path in group.paths:
        try:
            digest = digests.content_digest(path)
            if batch.model.recipe.task == "lm":
                pieces = files.score_lines(batch.model, path, asked)
            else:
                pieces = files.tag_file(batch.model, path, asked, files.TagOptions(batch.config.to))
            (receipt := batch.receipt_of(path)).parent.mkdir(parents=True, exist_ok=True)
            receipt.write_text("")
            with writing(batch.output_of(path)) as stream:
                for piece in pieces:
                    stream.write(piece.encode())
            receipt.write_text(batch.stamp(path, digest))
        except InputError as error:
            faults.append(str(error))
    return faults


def conclude(batch: Batch, faults: list[str]) -> dict[str, Any]:
    digests.remember()
    written, unchanged = len(batch.waiting) - len(faults), len(batch.paths) - len(batch.waiting)
    batch.record.summary = f"Files answered by {batch.config.model}: {written:,}; unchanged: {unchanged:,}."
    say(batch.record.summary)
    prefect_ui.show_text("answers", batch.record.summary, [batch.record.summary, *batch.notes, *faults[:100]], [])
    if faults:
        raise InputError("\n".join([*faults[:10], f"Files that could not be answered: {len(faults):,}."]))
    return {"out": str(batch.out), "written": written, "unchanged": unchanged}
