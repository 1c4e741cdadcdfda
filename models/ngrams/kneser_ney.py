"""Interpolated modified Kneser-Ney (Chen and Goodman 1998), with the conventions of Heafield et al. 2013, section 3.

    P(w | h) = (a(hw) − D(a(hw))) / Σ_x a(hx) + backoff(h) · P(w | h without its first word)

The adjusted count a is the number of distinct words before an n-gram; at the top order, or where nothing can come
before, it is the plain count. Unigrams are interpolated with the uniform distribution.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from seqloom.models.kernels import Flags, Floats, Ints, in_parallel, kernel, sentence_ranges
from seqloom.models.ngrams import counting
from seqloom.models.ngrams.backoff import NEVER, Backoff
from seqloom.models.ngrams.trie import Level, index_type
from seqloom.models.simd import prefetch

FALLBACK = (0.5, 1.0, 1.5)


class Estimate(NamedTuple):
    model: Backoff
    discounts: list[tuple[float, ...] | None]  # per order; None where they could not be estimated


def estimate(stream: Ints, start: int, order: int, thresholds: Sequence[int] = ()) -> Estimate:
    """N-grams seen at most `thresholds[n - 1]` times are pruned, and their mass goes to the back-off weight."""
    unigrams = counting.count_unigrams(stream, start).astype(index_type(len(stream)))
    root = Level(np.array([0, start], unigrams.dtype), np.arange(start, dtype=np.int32))
    current = counting.Counted(root, unigrams, np.zeros_like(unigrams))
    longer, lower = counting.count(stream, start, order), np.array([1 / start], np.float32)
    model, kept, discounts = Backoff([], [], []), list[Flags](), []
    for depth in range(order):
        following, (level, counts, suffixes) = next(longer, None), current
        own = counts > threshold(thresholds, depth)
        adjusted = _adjust(counts, following.suffixes) if following else counts
        discounts.append(discounts_of(spectrum_of(adjusted)))
        probs, backoffs = smooth(level.pointers, adjusted, own, suffixes, discounts[-1], lower)
        if depth:
            model.levels.append(level)
            model.log_probs.append(logarithms(lower))
            model.backoffs.append(logarithms(backoffs))
            kept.append(own)
        current, lower = following or current, probs
    model.log_probs.append(logarithms(lower))
    model.log_probs[0][start] = NEVER
    return Estimate(model.select(kept) if any(thresholds) else model, discounts)


def logarithms(values: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log10(values, out=values)


def threshold(thresholds: Sequence[int], depth: int) -> int:
    return thresholds[min(depth, len(thresholds) - 1)] if thresholds and depth else 0


def smooth(
    pointers: Ints, adjusted: Ints, kept: Flags, suffixes: Ints, discounts: tuple[float, ...] | None, lower: Floats
) -> tuple[Floats, Floats]:
    """Each node's probability, and each context's back-off weight."""
    probs, backoffs = np.zeros(len(adjusted), np.float32), np.empty(len(pointers) - 1, np.float32)
    by_count = np.array([0, *(discounts or FALLBACK)])
    solve = partial(_interpolate, pointers, adjusted, kept, suffixes, by_count, lower, probs, backoffs)
    in_parallel(solve, sentence_ranges(pointers, 10))
    return probs, backoffs


def spectrum_of(adjusted: Ints) -> Ints:
    return np.array([0, *(np.count_nonzero(adjusted == k) for k in range(1, 5))])


def discounts_of(spectrum: Ints) -> tuple[float, ...] | None:
    """D_k = k − (k + 1) Y t_{k+1} / t_k, where t_k n-grams have count k, and Y = t_1 / (t_1 + 2 t_2)."""
    t = spectrum.tolist()
    if not all(t[1:4]):
        return None
    found = tuple(float(k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k]) for k in (1, 2, 3))
    return found if min(found) > 0 else None


@kernel
def _adjust(counts: Ints, suffixes: Ints) -> Ints:
    adjusted = np.zeros_like(counts)
    for longer in range(len(suffixes)):
        prefetch(adjusted, suffixes[min(longer + 32, len(suffixes) - 1)])
        adjusted[suffixes[longer]] += 1
    for node in range(len(counts)):
        adjusted[node] = adjusted[node] if adjusted[node] else counts[node]
    return adjusted


@kernel
def _interpolate(
    pointers: Ints,
    adjusted: Ints,
    kept: Flags,
    suffixes: Ints,
    discounts: Floats,
    lower: Floats,
    probs: Floats,
    backoffs: Floats,
    first: int,
    last: int,
) -> None:
    for context in range(first, last):
        total, spare = 0, 0.0
        for node in range(pointers[context], pointers[context + 1]):
            total += adjusted[node]
            spare += discounts[min(adjusted[node], 3)] if kept[node] else adjusted[node]
        scale = 1 / max(total, 1)
        backoffs[context] = spare * scale if total else 1.0
        for node in range(pointers[context], pointers[context + 1]):
            prefetch(lower, suffixes[min(node + 32, len(suffixes) - 1)])
            probs[node] = (adjusted[node] - discounts[min(adjusted[node], 3)] + spare * lower[suffixes[node]]) * scale
