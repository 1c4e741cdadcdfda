"""What a corpus holds, found without a server and without writing anything."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from seqloom.corpus import counts, reading, tokenizers
from seqloom.corpus.schemes import UNLABELLED, forms_spans, ill_formed
from seqloom.corpus.sentences import Sentences
from seqloom.corpus.series import read_series
from seqloom.predictors import preparing, registry
from seqloom.settings.config import Config
from seqloom.settings.data import Layout
from seqloom.settings.errors import InputError
from seqloom.tasks.arrivals import corpus_files
from seqloom.tasks.plan import make_recipe, settle_task

_LISTED = 5  # places named for each kind of fault


def inspect_corpus(config: Config) -> dict[str, Any]:
    if not config.source:
        raise InputError("There is nothing to inspect. Give a file, folder or glob, or a config with 'source:'.")
    notes: list[str] = []
    task, layouts = settle_task(config, corpus_files(config.source, config.encoding, 0, notes))
    if task == "forecast":
        return _inspect_series(layouts, notes)
    recipe = make_recipe(config, task, layouts)
    segment = registry.load_segmenter(str(config.tokenizer)).segment if recipe.tokenizer == "segmenter" else None
    labels, rows, broken = Counter[str](), list[pl.DataFrame](), list[str]()

    def counted() -> Iterator[counts.Counts]:
        for path, layout in layouts.items():
            for block in reading.read_sentences(path, layout):
                found, words = preparing.cut(block, recipe, segment)
                words = words if task == "lm" else tokenizers.normalize_words(words, config.normalize)
                rows.append(found.select("length", text=pl.col("plain").hash()))
                if "labels" in block:
                    labels.update(dict(block["labels"].explode().value_counts().iter_rows()))
                    broken.extend(f"{path}, line {line}" for line in _ill_formed_lines(block))
                types = pl.Series(words.values, dtype=pl.String)
                yield counts.count_ngrams(
                    words.ids, found["length"].to_numpy(), types, config.statistics.order, config.context
                )

    merged, sentences = counts.merge(counted()), pl.concat(rows)
    if repeated := len(sentences) - sentences["text"].n_unique():
        notes.append(f"Sentences that repeat an earlier one: {repeated:,}.")
    if missing := labels.pop(UNLABELLED, 0):
        notes.append(f"Tokens without a label: {missing:,}.")
    if broken and not missing:
        places = "; ".join(broken[:_LISTED])
        notes.append(f"Sentences with ill-formed spans, read as conlleval reads them: {len(broken):,} ({places}).")
    return {
        "format": recipe.layout.format,
        "task": task,
        "tokenizer": recipe.tokenizer,
        "label_column": recipe.layout.label_column,
        "files": len(layouts),
        "sentences": len(sentences),
        "tokens": int(sentences["length"].cast(pl.Int64).sum()),
        "types": len(merged.tables[0]),
        "longest_sentence": sentences["length"].max() or 0,
        "labels": dict(sorted(labels.items(), key=lambda item: (-item[1], item[0]))),
        "top": merged.top(config.statistics.top),
        "notes": notes,
    }


def _inspect_series(layouts: dict[Path, Layout], notes: list[str]) -> dict[str, Any]:
    values = pl.concat(pl.Series(read_series(*own).values) for own in layouts.items())
    layout = next(iter(layouts.values()))
    found = {"format": layout.format, "task": "forecast", "label_column": layout.label_column, "points": len(values)}
    return {
        **found,
        "mean": values.mean(),
        "min": values.min(),
        "max": values.max(),
        "labels": {},
        "top": {},
        "notes": notes,
    }


def _ill_formed_lines(block: pl.DataFrame) -> list[int]:
    sentences = Sentences.from_frame(block.select("tokens", "labels"))
    if sentences.labels is None or not forms_spans(sentences.labels.values):
        return []
    return block["line"].gather(ill_formed(sentences.labels, sentences.offsets)).to_list()
