"""The data report of a corpus, made without a server and without storing anything."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from seqloom.corpus import counts, reading, splits, tokenizers
from seqloom.corpus.schemes import UNLABELLED
from seqloom.corpus.sentences import Column
from seqloom.corpus.series import read_series
from seqloom.corpus.survey import Survey, summarize
from seqloom.predictors import preparing, registry
from seqloom.settings.config import NO_SPLIT, Config
from seqloom.settings.errors import InputError
from seqloom.tasks.plan import NothingToTrainOn, Plan, make_plan
from seqloom.tasks.reports import data
from seqloom.tasks.state import history


class _Block(NamedTuple):
    split: str
    rows: pl.DataFrame
    words: Column


def inspect_corpus(config: Config) -> dict[str, Any]:
    """The totals are the source's, before any split. `splits` are what `train` would make."""
    if not config.source:
        raise InputError("There is nothing to inspect. Give a file, folder or glob, or a config with 'source:'.")
    try:
        plan = make_plan(config := config.but(quiet_seconds=0, device="cpu", ray=None))
    except NothingToTrainOn:
        plan = make_plan(config := config.but(dev=NO_SPLIT, test=NO_SPLIT))
    if plan.recipe.task == "forecast":
        return _inspect_series(plan)
    skipped = Counter[str]()
    blocks = list(_read(plan, skipped))
    characters = sum(int(own.rows["plain"].str.len_chars().sum()) for own in blocks if own.split == "train")
    surveys = [_survey(own, plan.holdout(characters) if own.split == "train" else splits.Holdout()) for own in blocks]
    files = [str(source.path) for shard in plan.shards for source in shard.sources]
    summary = summarize(Survey.joined(surveys), files, plan.held_out) | {"skipped": dict(+skipped)}
    change = data.drift(summary, history.last_summary(plan.name))
    own = [block for block in blocks if block.split == "train" or getattr(config, block.split) in ([], NO_SPLIT)]
    recipe = plan.recipe
    return {
        "format": recipe.layout.format,
        "task": recipe.task,
        "tokenizer": recipe.tokenizer,
        "text_column": recipe.layout.text_column,
        "label_column": recipe.layout.label_column,
        "scheme": summary["scheme"],
        "files": len(files),
        **_totals(own, config),
        "splits": summary["splits"],
        "skipped": summary["skipped"],
        "drift": change,
        "notes": [*data.findings(summary), *plan.notes[1:], *data.tell_drift(change)],
    }


def _read(plan: Plan, skipped: Counter[str]) -> Iterator[_Block]:
    """Subwords are not learnt here, so their words are counted."""
    recipe = plan.recipe.but(tokenizer="whitespace") if plan.recipe.tokenizer == "subword" else plan.recipe
    segment = registry.load_segmenter(str(plan.config.tokenizer)).segment if recipe.tokenizer == "segmenter" else None
    first = 0
    for shard in plan.shards:
        for block in reading.read_together([own[:2] for own in shard.sources], skipped):
            rows, words = preparing.cut(block.with_columns(pl.col("source") + first), recipe, segment)
            skipped[data.NO_TOKENS] += len(block) - len(rows)
            yield _Block(
                shard.split, rows, words if recipe.task == "lm" else tokenizers.normalize_words(words, recipe.normalize)
            )
        first += len(shard.sources)


def _survey(block: _Block, holdout: splits.Holdout) -> Survey:
    assigned = splits.assign(block.rows["plain"], holdout)
    return Survey.of(
        block.rows.hstack(assigned if block.split == "train" else assigned.with_columns(split=pl.lit(block.split))),
        block.words,
    )


def _totals(blocks: list[_Block], config: Config) -> dict[str, Any]:
    merged = counts.merge(
        counts.count_ngrams(
            words.ids,
            rows["length"].to_numpy(),
            pl.Series(words.values, dtype=pl.String),
            config.statistics.order,
            config.context,
        )
        for _, rows, words in blocks
    )
    lengths, labels = pl.concat(own.rows["length"] for own in blocks), Counter[str]()
    for rows in (own.rows for own in blocks if "labels" in own.rows):
        labels.update(dict(rows["labels"].explode().value_counts().iter_rows()))
    del labels[UNLABELLED]
    return {
        "sentences": len(lengths),
        "tokens": int(lengths.cast(pl.Int64).sum()),
        "types": len(merged.tables[0]),
        "longest_sentence": lengths.max() or 0,
        "labels": dict(sorted(labels.items(), key=lambda item: (-item[1], item[0]))),
        "top": merged.top(config.statistics.top),
    }


def _inspect_series(plan: Plan) -> dict[str, Any]:
    sources = [source for shard in plan.shards for source in shard.sources]
    values, layout = (
        pl.concat(pl.Series(read_series(own.path, own.layout).values) for own in sources),
        plan.recipe.layout,
    )
    found: dict[str, Any] = {
        "format": layout.format,
        "task": "forecast",
        "label_column": layout.label_column,
        "points": len(values),
    }
    found |= {"first": values[0], "last": values[-1], "mean": values.mean(), "min": values.min(), "max": values.max()}
    return found | {"labels": {}, "top": {}, "splits": {}, "notes": plan.notes[1:]}
