"""Best paths on the CPU."""

import numpy as np

from seqloom.models import simd
from seqloom.models.kernels import Floats, Ints, kernel
from seqloom.models.simd import load, load_first, maximum, splat, store

_RECENTRE_EVERY = 8  # steps; keeps the running scores small, so that float32 serves any length


@kernel
def _best_source(best: Floats, row: int, arrivals: Floats, target: int) -> tuple[float, int]:
    """The maximum over i of best[row, i] + arrivals[target, i], and the first i that reaches it."""
    width, lanes = best.shape[1], 64 // best.itemsize
    top, source = simd.argmax(load(best, row * width) + load(arrivals, target * width))
    for i in range(lanes, width, lanes):
        value, lane = simd.argmax(load(best, row * width + i) + load(arrivals, target * width + i))
        if value > top:
            top, source = value, i + lane
    return top, source


@kernel
def viterbi(emissions: Floats, offsets: Ints, transitions: Floats, paths: Ints, totals: Floats) -> None:
    """best[t, j] = emissions[t, j] + max_i (best[t-1, i] + transitions[i, j]).

    No back pointers are kept: the way back recomputes the one maximum per step that it needs.
    """
    tags, lanes = emissions.shape[1], 64 // emissions.itemsize
    width, longest = (tags + lanes - 1) // lanes * lanes, 1
    for s in range(len(offsets) - 1):
        longest = max(longest, offsets[s + 1] - offsets[s])
    departures = np.empty((tags + 1, width), emissions.dtype)  # [from, to]; row `tags` is the start
    arrivals = np.zeros((tags + 2, width), emissions.dtype)  # [to, from]; row `tags` is the end, and the next is 0
    for i in range(tags + 1):
        for j in range(width):
            departures[i, j] = transitions[i, j] if j < tags else -np.inf
            arrivals[i, j] = transitions[j, i] if j < tags else -np.inf
    best = np.empty((longest, width), emissions.dtype)

    for s in range(len(offsets) - 1):
        first, length, removed = offsets[s], offsets[s + 1] - offsets[s], 0.0
        for t in range(length):
            for j in range(0, width, lanes):
                if t == 0:
                    even = odd = load(departures, tags * width + j)
                else:
                    even = odd = splat(best[t - 1, tags - 1]) + load(departures, (tags - 1) * width + j)
                    for i in range(0, tags - 1, 2):
                        even = maximum(even, splat(best[t - 1, i]) + load(departures, i * width + j))
                        odd = maximum(odd, splat(best[t - 1, i + 1]) + load(departures, (i + 1) * width + j))
                store(best, t * width + j, maximum(even, odd) + load_first(emissions, (first + t) * tags + j, tags - j))
            if t % _RECENTRE_EVERY == _RECENTRE_EVERY - 1:
                top, _ = _best_source(best, t, arrivals, tags + 1)
                if top > -np.inf:
                    removed += top
                    for j in range(t * width, (t + 1) * width, lanes):
                        store(best, j, load(best, j) - splat(top))
        target = tags
        for t in range(length - 1, -1, -1):
            top, target = _best_source(best, t, arrivals, target)
            paths[first + t] = target
            if t == length - 1:
                totals[s] = removed + top


@kernel
def n_best(
    emissions: Floats,
    offsets: Ints,
    first_sentence: int,
    last_sentence: int,
    transitions: Floats,
    edge_tokens: Ints,
    edge_sources: Ints,
    edge_targets: Ints,
    edge_scores: Floats,
    paths: Ints,
    totals: Floats,
) -> None:
    """Keeps the n best paths into each tag, by merging the sorted lists of the step before."""
    count, tags, edge = len(paths), emissions.shape[1], 0
    for s in range(first_sentence, last_sentence):
        first, length = offsets[s], offsets[s + 1] - offsets[s]
        if length == 0:
            totals[0, s] = 0.0
            continue
        best = np.full((length + 1, tags + 1, count), -np.inf)  # step `length` arrives at the end, tag `tags`
        back = np.zeros((length + 1, tags + 1, count), np.int32)  # source tag * count + its rank
        for j in range(tags):
            best[0, j, 0] = transitions[tags, j] + emissions[first, j]
        for t in range(1, length + 1):
            step = transitions.copy()
            while t < length and edge < len(edge_tokens) and edge_tokens[edge] <= first + t:
                if edge_tokens[edge] == first + t:
                    step[edge_sources[edge], edge_targets[edge]] += edge_scores[edge]
                edge += 1
            for j in range(tags) if t < length else range(tags, tags + 1):
                used = np.zeros(tags, np.int64)
                for rank in range(count):
                    top, source = -np.inf, 0
                    for i in range(tags):
                        if best[t - 1, i, used[i]] + step[i, j] > top:
                            top, source = best[t - 1, i, used[i]] + step[i, j], i
                    best[t, j, rank] = top + (emissions[first + t, j] if t < length else 0.0)
                    back[t, j, rank] = source * count + used[source]
                    used[source] += 1
        for path in range(count):
            totals[path, s], tag, rank = best[length, tags, path], tags, path
            for t in range(length, 0, -1):
                tag, rank = divmod(back[t, tag, rank], count)
                paths[path, first + t - 1] = tag
