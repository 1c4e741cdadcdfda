"""Looks words up in a vocabulary: by 64-bit keys, whose fetches from memory overlap as a dict's cannot."""

import numpy as np

from seqloom.corpus.sentences import Column
from seqloom.corpus.vocabulary import END_ID, UNKNOWN_ID, Vocabulary
from seqloom.models.kernels import Ints
from seqloom.models.keys import KeyIndex, string_keys


class WordIndex:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._index = KeyIndex(string_keys(vocabulary.tokens))

    def ids_of(self, words: list[str]) -> Ints:
        """A mark that is spelt out in the text is an unknown word, so it can never end or start a sentence."""
        keys = string_keys(words)
        ids = self._index.find(keys)
        return np.where((ids > END_ID) & (self._index.keys[ids] == keys), ids, np.int32(UNKNOWN_ID))

    def encode(self, words: Column) -> Ints:
        return self.ids_of(words.values).take(words.ids)
