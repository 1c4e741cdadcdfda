"""Linear interpolation: its weights, and one back-off model that stands for several."""

from typing import NamedTuple

import numpy as np

from seqloom.models.kernels import Floats, Ints
from seqloom.models.ngrams import trie
from seqloom.models.ngrams.backoff import NEVER, Backoff

_ROUNDS, _CONVERGED = 500, 1e-6


def fit_weights(log_probs: Floats) -> Floats:
    """Expectation-maximization, for natural log-probabilities (models, tokens)."""
    probs = np.exp(log_probs - log_probs.max(axis=0))
    weights = np.full(len(log_probs), 1 / len(log_probs))
    for _ in range(_ROUNDS):
        before = weights
        weights = weights * (probs / np.einsum("m,mt->t", weights, probs)).mean(axis=1)
        if np.abs(weights - before).max() < _CONVERGED:
            break
    return weights


class Mapping(NamedTuple):
    """How a model's vocabulary lies in a larger one. Both sides include the start mark.

    The words that it lacks share the probability of its unknown mark with that mark.
    """

    ids: Ints  # its id for each id of the larger vocabulary
    log_shares: Floats  # natural logarithm of the share that each gets of that id's probability

    @classmethod
    def by_frequency(cls, ids: Ints, frequency: Floats) -> "Mapping":
        return cls(ids, np.log(frequency / np.bincount(ids, frequency)[ids]))

    def inverse(self, unknown: int) -> Ints:
        larger = np.empty(self.ids.max() + 1, np.int32)
        larger[self.ids] = np.arange(len(self.ids))
        larger[unknown] = unknown
        return larger


def merge(models: list[Backoff], mappings: list[Mapping], weights: list[float], unknown: int) -> Backoff:
    """Each n-gram that any model lists gets the exact mixed probability. All others get it nearly, by backing off."""
    size, order = len(mappings[0].ids), max(model.order for model in models)
    inverses = [mapping.inverse(unknown) for mapping in mappings]
    tables = [
        np.concatenate(
            [
                np.empty((0, n), np.int32),
                *(
                    larger[grams]
                    for model, larger in zip(models, inverses, strict=True)
                    if n <= model.order
                    for _, grams in model.grams(n)
                ),
            ]
        )
        for n in range(2, order + 1)
    ]
    levels = trie.from_grams(tables, size)[0]
    log_probs: list[Floats] = [np.zeros(count, np.float32) for count in (size, *(len(level.words) for level in levels))]
    merged = Backoff(levels, log_probs, [np.zeros_like(own) for own in log_probs[:-1]])
    for n in range(1, order + 1):
        for nodes, grams in merged.grams(n):
            mixed = np.zeros(len(grams))
            for model, (ids, log_shares), weight in zip(models, mappings, weights, strict=True):
                mixed += weight * np.exp(np.log(10) * model.score_grams(ids[grams]) + log_shares[grams[:, -1]])
            log_probs[n - 1][nodes] = np.log10(np.maximum(mixed, 1e-300))
    log_probs[0][-1] = NEVER
    merged.normalize()
    return merged
