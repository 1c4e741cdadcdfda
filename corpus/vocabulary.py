"""Words in order of falling frequency, and the three marks of a language model."""

from functools import cached_property

import numpy as np
import polars as pl

from seqloom.corpus.sentences import Column, Ints
from seqloom.corpus.tokenizers import END, START, UNKNOWN
from seqloom.settings.data import VocabularySettings

UNKNOWN_ID, END_ID = 0, 1


class Vocabulary:
    """Row i of `table` (`token`, `count`) is id i: the unknown mark, the end mark, then the words.

    The start mark is never predicted, and takes the first id past the table.
    """

    def __init__(self, table: pl.DataFrame) -> None:
        self.table = table

    @classmethod
    def build(cls, counts: pl.DataFrame, sentences: int, settings: VocabularySettings) -> "Vocabulary":
        """`counts` (`token`, `count`) may name a token more than once. Ties are broken by code point."""
        totals = counts.group_by("token").agg(pl.col("count").cast(pl.Int64).sum())
        words = totals.filter(~pl.col("token").is_in([UNKNOWN, END, START]), pl.col("count") >= settings.min_count)
        words = words.sort("count", "token", descending=[True, False])[: settings.max_size]
        unknown = int(totals["count"].sum()) - int(words["count"].sum())
        return cls(pl.concat([pl.DataFrame({"token": [UNKNOWN, END], "count": [unknown, sentences]}), words]))

    def __len__(self) -> int:
        return len(self.table)

    @property
    def start_id(self) -> int:
        return len(self.table)

    @cached_property
    def tokens(self) -> list[str]:
        return self.table["token"].to_list()

    @cached_property
    def _index(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.tokens) if number != END_ID}

    def encode(self, words: Column) -> Ints:
        """A mark that is spelt out in the text is an unknown word, so it can never end or start a sentence."""
        return words.lookup(self._index, UNKNOWN_ID)

    def counts(self) -> Ints:
        return np.asarray(self.table["count"])
