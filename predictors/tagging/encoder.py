"""Turns sentences into the numbers that the BiGRU-CRF reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from seqloom.corpus.sentences import Column, Sentences
from seqloom.models import ragged
from seqloom.models.kernels import Ints
from seqloom.models.keys import KeyIndex
from seqloom.models.neural.tagger import LONGEST_SPELLING, UNKNOWN, WINDOW, Encoded
from seqloom.predictors.saved import Bundle
from seqloom.predictors.tagging.features import Features, are_characters, grams
from seqloom.predictors.tagging.sparse import Observed, attributes_of, count_attributes

_WORD_INPUTS = ["lower[0]", "suffix3[0]", "short_shape[0]"]
_CHARACTER_INPUTS = ["lower[0]", "shape[0]", *grams("lower", 2, -1, 1)]
_EDGE = 1  # the character beyond either end of a word
_ENDS = LONGEST_SPELLING // 2  # characters read at each end of a long word


def input_templates(train: Sentences, columns: list[str]) -> list[str]:
    return [*(_CHARACTER_INPUTS if are_characters(train) else _WORD_INPUTS), *(f"{name}[0]" for name in columns)]


@dataclass
class Encoder:
    features: Features
    index: KeyIndex
    alphabet: str
    vector_words: list[str]

    @classmethod
    def learn(cls, features: Features, train: Sentences, vector_words: list[str]) -> tuple["Encoder", Ints]:
        """Also returns how often each attribute occurs. One seen once teaches nothing, so it counts as unknown."""
        index = KeyIndex()
        attributes = attributes_of(features.templates, Observed(features.columns(train), train.offsets), index.add)
        counts = count_attributes(attributes, len(index))
        letters = Column.of_characters("".join(train.words.values))
        alphabet = "".join(letter for letter, count in zip(letters.values, letters.counts(), strict=True) if count > 1)
        return cls(features, KeyIndex(index.keys[counts > 1]), alphabet, vector_words), np.append(0, counts[counts > 1])

    @property
    def characters(self) -> int:
        return len(self.alphabet) + _EDGE + 1

    @cached_property
    def _letters(self) -> dict[str, int]:
        return {letter: number for number, letter in enumerate(self.alphabet, _EDGE + 1)}

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.vector_words, 1)}

    def encode(self, units: Sentences) -> Encoded[Ints]:
        observed, words = Observed(self.features.columns(units), units.offsets), units.words.values
        attributes = attributes_of(self.features.templates, observed, self.index.find) + 1
        spellings = [(word if len(word) <= 2 * _ENDS else word[:_ENDS] + word[-_ENDS:]) or " " for word in words]
        letters = Column.of_characters("".join(spellings)).lookup(self._letters, UNKNOWN)
        lengths = np.fromiter(map(len, spellings), np.int64, len(words))
        bounds = ragged.offsets_of(lengths)
        around = np.arange(len(letters))[:, None] + np.arange(WINDOW) - WINDOW // 2
        inside = (around >= np.repeat(bounds[:-1], lengths)[:, None]) & (
            around < np.repeat(bounds[1:], lengths)[:, None]
        )
        windows = np.where(inside, letters.take(around, mode="clip"), _EDGE)
        rows = np.array([self._rows.get(word) or self._rows.get(word.lower(), UNKNOWN) for word in words], np.int32)
        return Encoded(attributes, units.offsets, units.words.ids, windows, bounds, rows)

    def to_bundle(self) -> Bundle:
        words = pl.DataFrame({"word": self.vector_words}, {"word": pl.String})
        return self.features.to_bundle() | Bundle(
            {"alphabet": self.alphabet}, {"keys": self.index.keys}, {"vectors": words}
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "Encoder":
        words = bundle.tables["vectors"]["word"].to_list()
        return cls(Features.from_bundle(bundle), KeyIndex(bundle.arrays["keys"]), bundle.facts["alphabet"], words)
