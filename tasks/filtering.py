"""Keeps the documents that a language model finds fluent. Each shard is scored once, so a run can resume."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from seqloom.corpus import documents, tables
from seqloom.corpus.lines import compression, writing
from seqloom.corpus.sources import find_files
from seqloom.models.progress import Progress
from seqloom.settings.data import TABLES, Reading
from seqloom.settings.errors import InputError
from seqloom.tasks.reports import display
from seqloom.tasks.state.digests import content_digest
from seqloom.tasks.state.store import Artifact, Facts, Store, digest_of

if TYPE_CHECKING:
    from seqloom.predictors.language.base import LanguageModel

_VERSION = 2
_SIDES, _STATE = ("kept", "rejected"), ".state"


class FilterSettings(Reading):
    max_perplexity: float | None = Field(None, gt=0, description="Keep the documents at or below this.")
    keep: float | None = Field(None, gt=0, le=1, description="Keep this share of all documents. Unset: a half.")

    @model_validator(mode="after")
    def _one_cut(self) -> Self:
        if self.max_perplexity and self.keep:
            raise ValueError("Give --max-perplexity or --keep, not both")
        if self.format not in (None, "text", *TABLES):
            raise ValueError("Documents are filtered in text, jsonl, csv, tsv or parquet files")
        return self


@dataclass
class _Shard:
    path: Path
    name: str  # of its two outputs
    settings: FilterSettings

    @property
    def kind(self) -> str:
        return self.settings.format or tables.format_of(self.path)

    def read(self) -> Iterator[documents.Documents]:
        return documents.read_documents(self.path, self.kind, self.settings)


def filter_corpus(
    model: "LanguageModel[Any]", identity: str, sources: list[str], out: Path, settings: FilterSettings
) -> dict[str, Any]:
    """`identity` names the model's content. Returns the summary that is also written to `out`."""
    shards = _find_shards(sources, out, settings)
    store, scored = Store(out / _STATE), list[Artifact]()
    with display.progress_bar("scoring") as show:
        for shard in shards:
            scored.append(_score(store, model, identity, shard))
            show(Progress(len(scored) / len(shards)))
    scores = [pl.read_parquet(own.path / "scores.parquet", glob=False)["perplexity"] for own in scored]
    every = pl.concat(scores)
    kept = (
        every <= settings.max_perplexity
        if settings.max_perplexity
        else every.rank("ordinal") <= round((settings.keep or 0.5) * len(every))
    )
    kept, first = kept.fill_null(False), 0
    score_name, taken = "perplexity", {name for own in scored for name in own.facts["columns"]}
    while score_name in taken:
        score_name = f"seqloom_{score_name}"
    for shard, artifact, own in zip(shards, scored, scores, strict=True):
        _write(shard, artifact, own, kept[first : first + len(own)], out, score_name)
        first += len(own)
    tokens, unknown = (sum(own.facts[key] for own in scored) for key in ("tokens", "oov"))
    summary = {
        "documents": len(every),
        "kept": kept.sum(),
        "rejected": (~kept).sum(),
        "threshold": settings.max_perplexity or every.filter(kept).max(),
    }
    summary |= {"tokens": tokens, "oov_rate": unknown / max(tokens, 1), "score_column": score_name}
    summary |= {"shards": len(shards), "shards_reused": sum(own.cached for own in scored)}
    _report(summary, every, out)
    return summary


def _find_shards(sources: list[str], out: Path, settings: FilterSettings) -> list[_Shard]:
    """Outputs mirror the inputs' folders. They are never read as input, and never replace files of the user's."""
    results = [out.resolve() / name for name in (*_SIDES, _STATE, "summary.json", "histogram.png")]
    paths = [path for path in find_files(sources).found if not any(map(path.resolve().is_relative_to, results))]
    if not paths:
        raise InputError.at(out, None, "the source lies among the results in this folder. Choose another --out.")
    if out.is_file() or (not (out / _STATE).is_dir() and any(path.exists() for path in results)):
        raise InputError.at(out, None, "this holds files that the results would replace. Choose another --out.")
    root = os.path.commonpath([path.absolute().parent for path in paths])
    shards = dict[str, _Shard]()
    for path in paths:
        shard = _Shard(path, path.absolute().relative_to(root).as_posix(), settings)
        if shard.kind not in (
            "jsonl",
            "parquet",
        ):  # lines have no place for a score, and a spreadsheet would run formulas
            shard.name = shard.name.removesuffix(compression(path)) + ".jsonl" + compression(path)
        if shards.setdefault(shard.name, shard) is not shard:
            raise InputError.at(
                path, None, f"its results would have the name of another file's, {shard.name}. Rename one."
            )
    earlier = {
        path.relative_to(out / side).as_posix()
        for side in _SIDES
        for path in (out / side).rglob("[!.]*")
        if path.is_file()
    }
    if others := sorted(earlier - shards.keys()):
        raise InputError.at(
            out,
            None,
            f"this holds results of another source, such as {others[0]}. Remove them, or choose another --out.",
        )
    try:
        (out / _STATE).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError.at(out, None, f"{error.strerror}. Choose another --out.") from None
    return list(shards.values())


def _score(store: Store, model: "LanguageModel[Any]", identity: str, shard: _Shard) -> Artifact:
    def build(folder: Path) -> Facts:
        tables, columns = [model.fluency([])], set[str]()
        for block in shard.read():
            tables.append(model.fluency(block.texts))
            columns |= {name for name in block.columns if name.endswith("perplexity")}
        (table := pl.concat(tables)).write_parquet(folder / "scores.parquet")
        return {"columns": sorted(columns), "tokens": table["tokens"].sum(), "oov": table["oov"].sum()}

    return store.get(
        "scores", [_VERSION, identity, content_digest(shard.path), shard.kind, shard.settings.subset(Reading)], build
    )


def _write(shard: _Shard, scored: Artifact, scores: pl.Series, kept: pl.Series, out: Path, score_name: str) -> None:
    paths = [out / side / shard.name for side in _SIDES]
    receipt = out / _STATE / f"{digest_of(shard.name)}.written"

    def state() -> str:
        return digest_of(
            [
                scored,
                score_name,
                np.packbits(kept.to_numpy()).tobytes().hex(),
                [path.exists() and path.stat().st_size for path in paths],
            ]
        )

    if receipt.exists() and receipt.read_text() == state():
        return
    receipt.unlink(missing_ok=True)
    with (
        documents.document_writer(paths[0], shard.kind, score_name) as keep,
        documents.document_writer(paths[1], shard.kind, score_name) as reject,
    ):
        first = 0
        for block in shard.read():
            own, first = slice(first, first + len(block.texts)), first + len(block.texts)
            if first > len(scores):
                break
            keep(block, scores[own], kept[own])
            reject(block, scores[own], ~kept[own])
        if first != len(scores):
            raise InputError.at(
                shard.path, None, "the file changed while it was being read. Run again when it is complete."
            )
    receipt.write_text(state())


def _report(summary: dict[str, Any], scores: pl.Series, out: Path) -> None:
    from seqloom.tasks.reports import plots

    plots.histogram(scores.drop_nulls(), summary["threshold"], out / "histogram.png")
    with writing(out / "summary.json") as stream:
        stream.write(json.dumps(summary, indent=1).encode())
