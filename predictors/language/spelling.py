"""What an unknown word costs beyond the unknown mark, so that a small vocabulary gains nothing by being small."""

import numpy as np

from seqloom.corpus.sentences import Column
from seqloom.models import ragged
from seqloom.models.kernels import Floats

_CODE_POINTS = 0x110000


class Spelling:
    """Characters drawn one by one, as often as the vocabulary's words use them, until an end of word is drawn."""

    def __init__(self, words: list[str]) -> None:
        letters = Column.of_characters("".join(words))
        counts, ends, escapes = letters.counts(), len(words) + 1, len(letters.values) + 1
        total = counts.sum() + ends + escapes
        self._letters = dict(zip(letters.values, np.log(counts / total).tolist(), strict=True))
        self._end, self._unseen = np.log(ends / total), np.log(escapes / total / _CODE_POINTS)

    def log_probs(self, words: list[str]) -> Floats:
        letters = Column.of_characters("".join(words))
        each = np.array([self._letters.get(letter, self._unseen) for letter in letters.values])[letters.ids]
        return np.asarray(ragged.row_sums(each, ragged.offsets_of(np.fromiter(map(len, words), np.int64))) + self._end)
