"""The words of a segmenter's corpus, as columns that say which of them begin, end or run on at each character."""

from dataclasses import dataclass

import numpy as np

from seqloom.corpus.sentences import Column
from seqloom.models.kernels import Ints
from seqloom.models.keys import KeyIndex
from seqloom.predictors.tagging.templates import WORDS, Templates

_LENGTHS = range(2, 7)
_RUNS = Templates(" ".join(f"lower[{at}]" for at in range(length)) for length in _LENGTHS)
_NAMES = ["0", "1", *map(str, _LENGTHS)]
LEXICON_TEMPLATES = [
    *("begins[0] ends[0] inside[0]", "ends[-1] begins[0]", "ends[0] begins[1]", "begins[-1] begins[0] begins[1]"),
    *("begins[0] lower[0]", "ends[0] lower[0]", "inside[0] lower[0]", "ends[-1] ends[0] ends[1]"),
]


@dataclass
class Lexicon:
    index: KeyIndex

    @classmethod
    def learn(
        cls, characters: Column, offsets: Ints, starts: Ints, ends: Ints, earlier: "Lexicon | None" = None
    ) -> tuple["Lexicon", "Lexicon"]:
        """All the words, and those to train with.

        A word that is seen once is left out of training. Otherwise every training word would be known, and the model
        would never learn to doubt the lexicon.
        """
        lengths = np.zeros(offsets[-1], np.int64)
        found = [earlier.index.keys] * 2 if earlier else []
        lengths[starts] = ends - starts
        for tokens, keys in _RUNS.bind({WORDS: characters}, offsets).blocks():
            found.append(keys.T[lengths[tokens, None] == _LENGTHS])
        words, counts = np.unique(np.concatenate(found), return_counts=True)
        return cls(KeyIndex(words)), cls(KeyIndex(words[counts > 1]))

    def columns(self, characters: Column, offsets: Ints) -> dict[str, Column]:
        """The length of the longest word that `begins` at, `ends` at, or has `inside` it, each character."""
        size = offsets[-1]
        known = np.empty((size, len(_LENGTHS)), np.bool_)
        for tokens, keys in _RUNS.bind({WORDS: characters}, offsets).blocks():
            known[tokens] = self.index.find(keys).T >= 0
        begins, ends, inside = longest = np.zeros((3, size), np.int32)
        for length, flags in zip(_LENGTHS, known.T, strict=True):
            if len(starts := np.flatnonzero(flags)):
                begins[starts] = ends[starts + length - 1] = inside[starts[:, None] + np.arange(1, length - 1)] = length
        return {name: Column(_NAMES, own) for name, own in zip(("begins", "ends", "inside"), longest, strict=True)}
