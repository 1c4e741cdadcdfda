"""How often each n-gram occurs in the text that a back-off model generates.

The chain rule over the model's own lower orders gets this wrong for Kneser-Ney, whose lower orders count contexts and
not occurrences. So the model is run as a Markov chain until it settles. With h⁻ for h without its first word:

    reach(h)       = frequency(h) − Σ_{g⁻ = h} (frequency(g) − backoff(g) reach(g))     what consults h's list
    frequency(h w) = reach(h) P(w | h) + extra(h w)
    extra(h w)     = Σ_{g⁻ = h} (reach(g) (P(w | g) − backoff(g) P(w | h)) + extra(g w))  what longer contexts add
"""

import numpy as np

from seqloom.models.kernels import Floats, Ints, kernel
from seqloom.models.ngrams.backoff import Backoff


def frequencies(model: Backoff, suffixes: list[Ints], end: int, steps: int = 12) -> list[Floats]:
    """Per order, the share of positions at which each n-gram ends. `suffixes` start with order 2, as levels do."""
    probs, backoffs = ([10.0**logs for logs in own] for own in (model.log_probs, model.backoffs))
    by_sentence = model.levels[0].pointers[-1] > model.levels[0].pointers[-2]
    found = [probs[0].astype(np.float64)]
    for level, own in zip(model.levels, probs[1:], strict=True):
        found.append(found[-1][level.parents()] * own)
    for _ in range(steps):
        reach = [own.copy() for own in found[:-1]]
        for order in range(len(reach) - 1, 0, -1):
            _take_out(reach[order - 1], suffixes[order - 1], found[order], reach[order], backoffs[order])
        if by_sentence:  # the end mark is followed by the start mark, which is the last unigram
            reach[0][-1], reach[0][end] = found[0][end], 0
        for own in found:
            own[:] = 0  # gathers `extra` first
        for order in range(len(reach), 0, -1):
            lower = found[order - 1], probs[order - 1], reach[order - 1], backoffs[order - 1]
            _emit(found[order], probs[order], model.levels[order - 1].pointers, suffixes[order - 1], *lower)
        found[0] += (reach[0].clip(0) * backoffs[0]).sum() * probs[0]
    return [own.clip(0) for own in found]


@kernel
def _take_out(shorter: Floats, suffixes: Ints, frequency: Floats, reach: Floats, backoffs: Floats) -> None:
    for node in range(len(suffixes)):
        if suffixes[node] >= 0:  # another program's pruning may have left none
            shorter[suffixes[node]] -= frequency[node] - backoffs[node] * max(reach[node], 0.0)


@kernel
def _emit(
    found: Floats,
    probs: Floats,
    pointers: Ints,
    suffixes: Ints,
    shorter_found: Floats,
    shorter_probs: Floats,
    reach: Floats,
    backoffs: Floats,
) -> None:
    for context in range(len(reach)):
        consulted = max(reach[context], 0.0)
        for node in range(pointers[context], pointers[context + 1]):
            found[node] += consulted * probs[node]
            suffix = suffixes[node]
            if suffix >= 0:
                shorter_found[suffix] += found[node] - consulted * backoffs[context] * shorter_probs[suffix]
