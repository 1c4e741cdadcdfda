"""Looks words up in a vocabulary: by 64-bit keys, whose fetches from memory overlap as a dict's cannot."""

from seqloom.corpus.sentences import Column
from seqloom.corpus.vocabulary import END_ID, UNKNOWN_ID, Vocabulary
from seqloom.models.kernels import Ints, kernel
from seqloom.models.keys import KeyIndex, Keys, string_keys


class WordIndex:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._index = KeyIndex(string_keys(vocabulary.tokens))

    def ids_of(self, words: list[str]) -> Ints:
        """A mark that is spelt out in the text is an unknown word, so it can never end or start a sentence."""
        keys = string_keys(words)
        return _confirmed(self._index.find(keys), keys, self._index.keys)

    def encode(self, words: Column) -> Ints:
        return self.ids_of(words.values).take(words.ids)


@kernel
def _confirmed(ids: Ints, keys: Keys, known: Keys) -> Ints:
    """The index compares only part of a key."""
    for i in range(len(ids)):
        if ids[i] <= END_ID or known[ids[i]] != keys[i]:
            ids[i] = UNKNOWN_ID
    return ids
