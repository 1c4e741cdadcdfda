"""The chain's GPU kernels. They work in log space and float32, and no launch reads what it writes.

One recursion serves the forward pass, the backward pass and Viterbi:

    arriving[t, j] = ⊕_i (through[t-1, i] + transitions[i, j])      ⊕ is logsumexp, or max
    through[t, j]  = arriving[t, j] + emissions[t, j] − c_t         c_t makes the largest 0

With that recentring no value grows with the sentence, so float32 serves any length. A vector over tags has WIDTH
lanes, of which those past TAGS hold -inf. The transitions are read in tiles of ROWS sources.
"""

from typing import TypeAlias

import triton
import triton.language as tl

Pointer: TypeAlias = tl.tensor
Block: TypeAlias = tl.tensor
LOWEST = tl.constexpr(float("-inf"))


@triton.jit
def _finite(top: Block) -> Block:
    """A shift that leaves -inf as it is, instead of making it NaN."""
    return tl.where(top == LOWEST, 0.0, top)


@triton.jit
def _combine(values: Block, BEST: tl.constexpr) -> Block:
    """⊕ over the first axis."""
    top = tl.max(values, 0)
    if not BEST:
        top = _finite(top) + tl.log(tl.sum(tl.exp(values - _finite(top)), 0))
    return top


@triton.jit
def _step_scores(
    transitions: Pointer,
    sources: Block,
    targets: Block,
    token: Block,
    edges: tl.tuple,
    TAGS: tl.constexpr,
    EDGES: tl.constexpr,
) -> Block:
    """The scores of the steps from `sources` to `targets`, which broadcast together, on arriving at `token`."""
    scores = tl.load(transitions + sources * (TAGS + 1) + targets, (sources < TAGS) & (targets < TAGS), LOWEST)
    if EDGES:
        bounds, edge_sources, edge_targets, edge_scores = edges
        for edge in range(tl.load(bounds + token), tl.load(bounds + token + 1)):
            here = (sources == tl.load(edge_sources + edge)) & (targets == tl.load(edge_targets + edge))
            scores += tl.where(here, tl.load(edge_scores + edge), 0.0)
    return scores


@triton.jit
def _advance(
    through: Block,
    transitions: Pointer,
    token: Block,
    edges: tl.tuple,
    TAGS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,
    BEST: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> Block:
    """`arriving` of the next token. Going backward, the matrix is read transposed."""
    onward = tl.arange(0, WIDTH)[None, :]
    tiles = tl.reshape(through, (WIDTH // ROWS, ROWS))
    arriving = tl.full((WIDTH,), LOWEST, tl.float32)
    for tile in range((TAGS + ROWS - 1) // ROWS):
        behind = tile * ROWS + tl.arange(0, ROWS)[:, None]
        if BACKWARD:
            scores = _step_scores(transitions, onward, behind, token + 1, edges, TAGS, EDGES)
        else:
            scores = _step_scores(transitions, behind, onward, token, edges, TAGS, EDGES)
        if ROWS == WIDTH:
            arriving = _combine(through[:, None] + scores, BEST)
        else:
            own = tl.sum(tl.where(tl.arange(0, WIDTH // ROWS)[:, None] == tile, tiles, 0.0), 0)
            arriving = _combine(tl.trans(tl.join(arriving, _combine(own[:, None] + scores, BEST))), BEST)
    return arriving


@triton.jit
def _sweep(
    emissions: Pointer,
    offsets: Pointer,
    transitions: Pointer,
    edges: tl.tuple,
    messages: Pointer,
    totals: Pointer,
    TAGS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,
    BEST: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    sentence, tags = tl.program_id(0), tl.arange(0, WIDTH)
    first = tl.load(offsets + sentence)
    length, real = tl.load(offsets + sentence + 1) - first, tags < TAGS
    starts, ends = transitions + TAGS * (TAGS + 1) + tags, transitions + tags * (TAGS + 1) + TAGS
    arriving = tl.load(ends if BACKWARD else starts, real, LOWEST)
    through, removed = arriving, tl.zeros((), tl.float64)
    for step in range(length):
        token = first + (length - 1 - step if BACKWARD else step)
        own = tl.load(emissions + token * TAGS + tags, real, LOWEST)
        if step > 0:
            arriving = _advance(through, transitions, token, edges, TAGS, WIDTH, ROWS, EDGES, BEST, BACKWARD)
        tl.store(messages + token * TAGS + tags, arriving, real)
        top = _finite(tl.max(arriving + own, 0))
        through = arriving + own - top
        removed += top.to(tl.float64)
    if not BACKWARD:
        closing = _combine(through + tl.load(ends, real, LOWEST), BEST)
        tl.store(totals + sentence, tl.where(length > 0, removed + closing.to(tl.float64), 0.0))


@triton.jit
def sweep(
    emissions: Pointer,
    offsets: Pointer,
    transitions: Pointer,
    edges: tl.tuple,
    arriving: Pointer,
    leaving: Pointer,
    totals: Pointer,
    TAGS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,
    BEST: tl.constexpr,
) -> None:
    """A program per sentence and direction, so that both passes run at once. `totals` is log Z, or the best score."""
    if tl.program_id(1) == 0:
        _sweep(emissions, offsets, transitions, edges, arriving, totals, TAGS, WIDTH, ROWS, EDGES, BEST, False)
    else:
        _sweep(emissions, offsets, transitions, edges, leaving, totals, TAGS, WIDTH, ROWS, EDGES, BEST, True)


@triton.jit
def backtrace(
    emissions: Pointer,
    offsets: Pointer,
    transitions: Pointer,
    edges: tl.tuple,
    arriving: Pointer,
    paths: Pointer,
    TAGS: tl.constexpr,
    WIDTH: tl.constexpr,
    EDGES: tl.constexpr,
) -> None:
    """A program per sentence. No back pointers are kept: each step recomputes the one maximum that it needs."""
    sentence, tags = tl.program_id(0), tl.arange(0, WIDTH)
    first, last = tl.load(offsets + sentence), tl.load(offsets + sentence + 1) - 1
    real = tags < TAGS
    onward = tl.load(transitions + tags * (TAGS + 1) + TAGS, real, LOWEST)
    for step in range(last + 1 - first):
        token = last - step
        at = token * TAGS + tags
        through = tl.load(arriving + at, real, LOWEST) + tl.load(emissions + at, real, LOWEST)
        tag = tl.minimum(tl.argmax(through + onward, 0), TAGS - 1)  # NaN scores must not lead outside the matrix
        tl.store(paths + token, tag)
        onward = _step_scores(transitions, tags, tl.zeros_like(tags) + tag, token, edges, TAGS, EDGES)


@triton.jit
def count_steps(
    emissions: Pointer,
    transitions: Pointer,
    edges: tl.tuple,
    arriving: Pointer,
    marginals: Pointer,
    opens: Pointer,
    tokens: Block,
    counts: Pointer,
    edge_marginals: Pointer,
    TAGS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,
) -> None:
    """Sums P(y_{t-1} = i, y_t = j) = P(y_t = j) exp(through[t-1, i] + transitions[i, j] − arriving[t, j]).

    A program takes a share of the tokens and a tile of sources, and writes its own sum: atomic additions would make
    the result depend on their order.
    """
    share, tags = tl.program_id(0), tl.arange(0, WIDTH)
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    sources, targets, real = rows[:, None], tags[None, :], tags < TAGS
    total = tl.zeros((ROWS, WIDTH), tl.float32)
    for token in range(share, tokens, tl.num_programs(0)):
        if tl.load(opens + token) == 0:
            here = tl.cast(token, tl.int64) * TAGS
            before = here - TAGS
            whole = tl.load(arriving + before + tags, real, LOWEST) + tl.load(emissions + before + tags, real, LOWEST)
            own = tl.load(arriving + before + rows, rows < TAGS, LOWEST)
            own += tl.load(emissions + before + rows, rows < TAGS, LOWEST)
            through = (own - _finite(tl.max(whole, 0)))[:, None]
            arrived = _finite(tl.load(arriving + here + targets, targets < TAGS, 0.0))
            shares = tl.exp(through + _step_scores(transitions, sources, targets, token, edges, TAGS, EDGES) - arrived)
            pairs = shares * tl.load(marginals + here + targets, targets < TAGS, 0.0)
            total += pairs
            if EDGES:
                bounds, edge_sources, edge_targets, _ = edges
                for edge in range(tl.load(bounds + token), tl.load(bounds + token + 1)):
                    source = tl.load(edge_sources + edge)
                    taken = tl.where((sources == source) & (targets == tl.load(edge_targets + edge)), pairs, 0.0)
                    tl.store(edge_marginals + edge, tl.sum(taken), source // ROWS == tl.program_id(1))
    place = (tl.cast(share, tl.int64) * TAGS + sources) * TAGS + targets
    tl.store(counts + place, total, (sources < TAGS) & (targets < TAGS))
