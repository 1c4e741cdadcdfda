"""Which words a neural language model predicts itself.

Words seen once, words past the size limit and the unknown mark share one class, so the network learns from rare
words where unknown ones occur. Within that class, P(word | class) follows the counts.
"""

from typing import NamedTuple

import numpy as np

from seqloom.models.kernels import Floats, Ints


class Shortlist(NamedTuple):
    classes: Ints  # (vocabulary,): the class of each id; classes are in order of falling frequency
    log_shares: Floats  # (vocabulary,): log P(id | its class)


def make_shortlist(counts: Ints, size: int, unknown: int, end: int) -> Shortlist:
    is_word = ~np.isin(np.arange(len(counts)), [unknown, end])
    listed = is_word & (counts > 1)
    listed &= np.cumsum(listed) <= size
    listed[end] = True
    # Good-Turing: in new text, the words seen once keep 2 N2 of their N1 tokens, and unseen words get N1.
    once, twice = (int((counts[is_word] == count).sum()) for count in (1, 2))
    weights = np.where(is_word & (counts == 1), min(1.0, (2 * twice + 1) / (once + 1)), np.maximum(counts, 0.5))
    weights[unknown] = counts[unknown] + once + 1
    groups = np.where(listed, np.cumsum(listed), 0)
    ranks = np.argsort(np.argsort(-np.bincount(groups, counts), kind="stable"))
    return Shortlist(ranks[groups].astype(np.int32), np.log(weights / np.bincount(groups, weights)[groups]))
