"""Pruning by relative entropy (Stolcke 1998)."""

import numpy as np

from seqloom.models.kernels import Flags, Floats
from seqloom.models.ngrams import trie
from seqloom.models.ngrams.backoff import Backoff
from seqloom.models.ngrams.frequencies import frequencies


def prune(model: Backoff, size: int, end: int) -> Backoff:
    """Keeps `size` n-grams: every unigram, and those of the others whose loss would change the model most."""
    if sum(model.sizes) <= size:
        return model
    suffixes = [
        np.concatenate(
            [level.pointers[:0], *(trie.find_grams(model.levels, own[:, 1:]) for _, own in model.grams(order))]
        )
        for order, level in enumerate(model.levels, 2)
    ]
    costs = [_costs(model, order, own) for order, own in enumerate(frequencies(model, suffixes, end)[1:], 2)]
    for order in range(model.order, 2, -1):  # an n-gram needs its prefix and its suffix
        own, shorter, listed = costs[order - 2], costs[order - 3], suffixes[order - 2] >= 0
        np.maximum.at(shorter, model.levels[order - 2].parents(), own)
        np.maximum.at(shorter, suffixes[order - 2][listed], own[listed])
    pruned = model.select(_largest(costs, size - model.sizes[0]))
    pruned.normalize()
    return pruned


def _costs(model: Backoff, order: int, frequency: Floats) -> Floats:
    """How much the relative entropy to the whole model grows when each n-gram alone is left out.

    cost(h, w) = frequency(h w) / p · [ p · log(p / (α' q)) + leftover(h) · log(α / α') ]

    p and q are P(w) after h and after its shorter form; α and α' are the back-off weight before and after. The first
    factor stands for Stolcke's P(h). It also counts the uses of h w through longer n-grams, which may be pruned too.
    """
    parents, shorter = model.levels[order - 2].parents(), model.shorter(order)
    own, lower = (mass.astype(np.float32)[parents] for mass in model.leftovers(order, shorter))
    p, q = (np.maximum(10.0**logs, 1e-30) for logs in (model.log_probs[order - 1], shorter))
    change = np.log1p(p / own) - np.log1p(q / lower)  # log(α' / α)
    costs: Floats = frequency.astype(np.float32) * (np.log(p / q) - np.log(own / lower) - change - own * change / p)
    return costs


def _largest(costs: list[Floats], count: int) -> list[Flags]:
    """Of equals the shorter n-grams stay, so that none loses its prefix."""
    every = np.concatenate(costs)
    threshold = np.partition(every, -count)[-count] if count else np.inf
    kept = every > threshold
    kept[np.flatnonzero(every == threshold)[: count - kept.sum()]] = True
    return np.split(kept, np.cumsum([len(own) for own in costs])[:-1])
