"""Words in order of falling frequency, and the three marks of a language model."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import polars as pl

from seqloom.corpus.lines import read_lines
from seqloom.corpus.sentences import Column, Sentences
from seqloom.corpus.tokenizers import END, START, UNKNOWN, normalize_words
from seqloom.settings.data import Recipe, VocabularySettings
from seqloom.settings.errors import InputError

UNKNOWN_ID, END_ID = 0, 1


class Vocabulary:
    """Row i of `table` (`token`, `count`) is id i: the unknown mark, the end mark, then the words.

    The start mark is never predicted, and takes the first id past the table.
    """

    def __init__(self, table: pl.DataFrame) -> None:
        self.table = table

    @classmethod
    def build(
        cls, counts: pl.DataFrame, sentences: int, settings: VocabularySettings, closed: Sequence[str] | None = None
    ) -> "Vocabulary":
        """`counts` (`token`, `count`) may name a token more than once. Ties are broken by code point."""
        totals = counts.group_by("token").agg(pl.col("count").cast(pl.Int64).sum())
        if closed is None:
            words = totals.filter(pl.col("count") >= settings.min_count)
        else:
            words = (
                pl.DataFrame({"token": closed}, {"token": pl.String})
                .unique()
                .join(totals, "token", how="left")
                .fill_null(0)
            )
        words = words.filter(~pl.col("token").is_in([UNKNOWN, END, START]))
        words = words.sort("count", "token", descending=[True, False])[: settings.max_size]
        unknown = int(totals["count"].sum()) - int(words["count"].sum())
        return cls(pl.concat([pl.DataFrame({"token": [UNKNOWN, END], "count": [unknown, sentences]}), words]))

    @classmethod
    def of(
        cls,
        train: Sentences | Iterable[Sentences],
        settings: VocabularySettings,
        recipe: Recipe,
        closed: Sequence[str] | None = None,
    ) -> "Vocabulary":
        counts, sentences = pl.DataFrame(schema={"token": pl.String, "count": pl.Int64}), 0
        for block in [train] if isinstance(train, Sentences) else train:
            own = pl.DataFrame({"token": pl.Series(block.words.values, dtype=pl.String), "count": block.words.counts()})
            counts, sentences = pl.concat([counts.group_by("token").sum(), own]), sentences + len(block)
        return cls.build(counts, sentences, settings, closed_words(settings, recipe, closed))

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def start_id(self) -> int:
        return len(self.table)

    @cached_property
    def tokens(self) -> list[str]:
        return self.table["token"].to_list()


def closed_words(settings: VocabularySettings, recipe: Recipe, given: Sequence[str] | None = None) -> list[str] | None:
    """The given words or those of the settings' file, normalized as the text is. None leaves the vocabulary open."""
    if given is None and settings.words:
        blocks = read_lines(Path(settings.words).expanduser(), recipe.layout.encoding)
        given = [word for lines in blocks for word in lines["text"].str.extract(r"\S+", 0).drop_nulls()]
    if given is None:
        return None
    if isinstance(given, str) or not given:
        raise InputError("A closed vocabulary is a list of words, or in `vocabulary.words` a file with one a line.")
    if recipe.tokenizer == "subword":
        return [*given]
    return [*normalize_words(Column.of(given), recipe.normalize).values, *" " * (recipe.tokenizer == "char")]
