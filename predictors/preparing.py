"""Read sentences as the tokens of a task."""

from typing import Any

import numpy as np
import polars as pl

from seqloom.corpus import shards, tokenizers, vocabulary
from seqloom.corpus.sentences import Column
from seqloom.predictors.language.text import prepare
from seqloom.settings.data import Normalization, Recipe, VocabularySettings

_AS_WRITTEN = Recipe(tokenizer="whitespace", normalize=Normalization(unicode="none"))


def cut(
    sentences: pl.DataFrame, recipe: Recipe, segment: tokenizers.Segment | None = None
) -> tuple[pl.DataFrame, Column]:
    """A row per sentence with its `length`, and all their words. A tagger's stay as they are written."""
    found = prepare(sentences, recipe, segment) if recipe.task == "lm" else prepare(sentences, _AS_WRITTEN)
    rows = sentences.drop("tokens") if recipe.task == "tag" else sentences.select("^(line|source|row)$")
    rows = rows.with_columns(length=np.diff(found.offsets), plain=shards.plain_text(sentences))
    return rows if recipe.layout.keep_blank_lines else rows.filter(pl.col("length") > 0), found.words


def closed_words(settings: VocabularySettings, recipe: Recipe, cutter: Any) -> list[str] | None:
    """By default every subword is a word, also one that training met only inside longer ones."""
    if recipe.tokenizer == "subword" and settings == VocabularySettings():
        return [*cutter.pieces]
    return vocabulary.closed_words(settings, recipe)
