"""Forward-backward on the CPU: a fast pass with scaled probabilities, and an exact one for what it declines."""

import numpy as np

from seqloom.models import simd
from seqloom.models.kernels import Flags, Floats, Ints, kernel
from seqloom.models.simd import LANES_64 as LANES
from seqloom.models.simd import load, splat, store

# The scaled pass is exact to rounding while no factor nears the ends of float64.
_WIDEST_GAP = 200.0
_SMALLEST_SCALE = 1e-100


@kernel
def _exponentiate(scores: Floats, first: int, rows: int, out: Floats) -> float:
    """out[t] = exp(scores[first + t] - its maximum). Returns the sum of the maxima, or NaN if a gap is too wide."""
    tags, width = scores.shape[1], out.shape[1]
    shift = 0.0
    for t in range(rows):
        top = -np.inf
        for j in range(tags):
            top = scores[first + t, j] if scores[first + t, j] > top else top
        for j in range(width):
            out[t, j] = scores[first + t, j] - top if j < tags else -np.inf
        shift += top
    flat, too_wide = out.ravel(), False
    for i in range(rows * width):
        # exp(x) = exp(x / 2048) squared 11 times. Good to 1e-11, and unlike libm's exp it vectorizes.
        x = flat[i]
        y = x * (1 / 2048)
        y = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720 + y * (1 / 5040)))))))
        for _ in range(11):
            y *= y
        flat[i] = y if x >= -_WIDEST_GAP else 0.0
        too_wide |= (x < -_WIDEST_GAP) & (x > -np.inf)
    return np.nan if too_wide else shift


@kernel
def _times_matrix(vectors: Floats, row: int, matrix: Floats, tags: int, out: Floats, out_row: int) -> None:
    """out[out_row] = vectors[row, :tags] @ matrix[:tags]. Two sums hide the latency of each multiply-add."""
    width = matrix.shape[1]
    for j in range(0, width, LANES):
        even, odd = splat(0.0), splat(0.0)
        for i in range(0, tags - 1, 2):
            even = even + splat(vectors[row, i]) * load(matrix, i * width + j)
            odd = odd + splat(vectors[row, i + 1]) * load(matrix, (i + 1) * width + j)
        if tags % 2:
            even = even + splat(vectors[row, tags - 1]) * load(matrix, (tags - 1) * width + j)
        store(out, out_row * width + j, even + odd)


@kernel
def _with_edges(matrix: Floats, rows: Ints, columns: Ints, scores: Floats, first: int, last: int) -> Floats:
    changed = matrix.copy()
    for e in range(first, last):
        changed[rows[e], columns[e]] *= np.exp(scores[e])
    return changed


@kernel
def scaled(
    emissions: Floats,
    offsets: Ints,
    transitions: Floats,
    edge_tokens: Ints,
    edge_sources: Ints,
    edge_targets: Ints,
    edge_scores: Floats,
    solved: Flags,
    log_partition: Floats,
    marginals: Floats,
    counts: Floats,
    edge_marginals: Floats,
) -> None:
    """Exponentiates once and rescales each step (Rabiner 1989, section V.A), leaving only multiply-adds inside.

    Sentences with extreme scores stay unsolved.
    """
    tags = emissions.shape[1]
    width, longest = (tags + LANES - 1) // LANES * LANES, 1
    for s in range(len(offsets) - 1):
        longest = max(longest, offsets[s + 1] - offsets[s])
    forward = np.zeros((tags + 1, width))
    backward = np.zeros((tags + 1, width))
    pairs = np.zeros((tags, width))
    for i in range(tags + 1):
        for j in range(tags + 1):
            if abs(transitions[i, j]) > _WIDEST_GAP / 2 and transitions[i, j] > -np.inf:
                return
            if j < tags:
                forward[i, j] = np.exp(transitions[i, j])  # row `tags` is the start
                backward[i, j] = np.exp(transitions[j, i])  # row `tags` is the end
    weights = np.empty((longest, width))
    alpha = np.empty((longest, width))
    beta = np.empty((longest, width))
    inverse_scale, edge = np.empty(longest), 0
    edges_at, edge_weight = np.empty(longest + 1, np.int64), np.empty(longest)  # per token: first edge, Σ|score|

    for s in range(len(offsets) - 1):
        first, length = offsets[s], offsets[s + 1] - offsets[s]
        solved[s] = length == 0
        log_z = _exponentiate(emissions, first, length, weights)
        while edge < len(edge_tokens) and edge_tokens[edge] < first:
            edge += 1
        for t in range(length):
            edges_at[t], edge_weight[t] = edge, 0.0
            while edge < len(edge_tokens) and edge_tokens[edge] == first + t:
                edge_weight[t] += abs(edge_scores[edge])
                edge += 1
            log_z = log_z if edge_weight[t] < _WIDEST_GAP / 2 else np.nan
        edges_at[length] = edge
        if length == 0 or not abs(log_z) < np.inf:
            continue

        # alpha[t] ∝ (alpha[t-1] @ forward) ⊙ weights[t], and sums to 1.
        product, smallest = 1.0, 1.0
        for t in range(length):
            if edge_weight[t] > 0:
                step = _with_edges(forward, edge_sources, edge_targets, edge_scores, edges_at[t], edges_at[t + 1])
                _times_matrix(alpha, t - 1, step, tags, alpha, t)
            elif t > 0:
                _times_matrix(alpha, t - 1, forward, tags, alpha, t)
            mass = splat(0.0)
            for j in range(0, width, LANES):
                arriving = load(alpha, t * width + j) if t > 0 else load(forward, tags * width + j)
                value = arriving * load(weights, t * width + j)
                store(alpha, t * width + j, value)
                mass = mass + value
            scale = simd.total(mass)
            inverse_scale[t], smallest, product = 1 / scale, min(smallest, scale), product * scale
            for j in range(0, width, LANES):
                store(alpha, t * width + j, load(alpha, t * width + j) * splat(inverse_scale[t]))
            if not _SMALLEST_SCALE < product < 1 / _SMALLEST_SCALE:
                log_z, product = log_z + np.log(product), 1.0
        last, closing = length - 1, 0.0
        for j in range(tags):
            closing += alpha[last, j] * backward[tags, j]
        if not min(smallest, closing) > _SMALLEST_SCALE:
            continue

        # beta[t-1] = forward @ (weights[t] ⊙ beta[t]) / scale[t]; that bracket replaces weights[t].
        for j in range(width):
            beta[last, j] = backward[tags, j] / closing
        mass = splat(0.0)
        for t in range(last, -1, -1):
            for j in range(t * width, (t + 1) * width, LANES):
                store(weights, j, load(weights, j) * load(beta, j) * splat(inverse_scale[t]))
                mass = mass + load(beta, j)
            if edge_weight[t] > 0:
                step = _with_edges(backward, edge_targets, edge_sources, edge_scores, edges_at[t], edges_at[t + 1])
                _times_matrix(weights, t, step, tags, beta, t - 1)
            elif t > 0:
                _times_matrix(weights, t, backward, tags, beta, t - 1)
        if not simd.total(mass) < 1 / _SMALLEST_SCALE:
            continue

        solved[s], log_partition[s] = True, log_z + np.log(product * closing)
        for t in range(length):
            for j in range(tags):
                marginals[first + t, j] = alpha[t, j] * beta[t, j]
        for j in range(tags):
            counts[tags, j] += alpha[0, j] * beta[0, j]
            counts[j, tags] += alpha[last, j] * beta[last, j]
        # P(y_{t-1} = i, y_t = j) = alpha[t-1, i] · forward[i, j] · weights[t, j]
        for t in range(1, length):
            step = forward
            if edge_weight[t] > 0:
                step = _with_edges(forward, edge_sources, edge_targets, edge_scores, edges_at[t], edges_at[t + 1])
            for e in range(edges_at[t], edges_at[t + 1]):
                i, j = edge_sources[e], edge_targets[e]
                edge_marginals[e] = alpha[t - 1, i] * step[i, j] * weights[t, j]
            if edge_weight[t] > 0:
                for i in range(tags):
                    for j in range(tags):
                        counts[i, j] += alpha[t - 1, i] * step[i, j] * weights[t, j]
                    alpha[t - 1, i] = 0.0  # counted here, so left out below
        for i in range(tags):
            for j in range(0, width, LANES):
                mass = load(pairs, i * width + j)
                for t in range(1, length):
                    mass = mass + splat(alpha[t - 1, i]) * load(weights, t * width + j)
                store(pairs, i * width + j, mass)

    for i in range(tags):
        for j in range(tags):
            counts[i, j] += pairs[i, j] * forward[i, j]


def in_log_space(
    emissions: Floats, transitions: Floats, tokens: Ints, sources: Ints, targets: Ints, scores: Floats
) -> tuple[float, Floats, Floats, Floats]:
    """One sentence, for any scores: log Z, and the marginals of its tokens, transitions and edges."""
    length, tags = emissions.shape
    bounds = np.searchsorted(tokens, np.arange(length + 1))

    def step(t: int) -> Floats:
        matrix: Floats = transitions[:tags, :tags] + emissions[t]
        here = slice(bounds[t], bounds[t + 1])
        np.add.at(matrix, (sources[here], targets[here]), scores[here])
        return matrix

    alpha, beta = np.empty((length, tags)), np.empty((length, tags))
    alpha[0], beta[-1] = transitions[tags, :tags] + emissions[0], transitions[:tags, tags]
    for t in range(1, length):
        alpha[t] = np.logaddexp.reduce(alpha[t - 1, :, None] + step(t), axis=0)
    log_z = float(np.logaddexp.reduce(alpha[-1] + beta[-1]))
    counts, edge_marginals = np.zeros_like(transitions), np.zeros(len(tokens))
    if log_z == -np.inf:
        return log_z, np.zeros_like(alpha), counts, edge_marginals
    for t in range(length - 1, 0, -1):
        onward = step(t) + beta[t]
        beta[t - 1] = np.logaddexp.reduce(onward, axis=1)
        pairs = np.exp(alpha[t - 1, :, None] + onward - log_z)
        here = slice(bounds[t], bounds[t + 1])
        counts[:tags, :tags] += pairs
        edge_marginals[here] = pairs[sources[here], targets[here]]
    marginals = np.exp(alpha + beta - log_z)
    counts[tags, :tags], counts[:tags, tags] = marginals[0], marginals[-1]
    return log_z, marginals, counts, edge_marginals
