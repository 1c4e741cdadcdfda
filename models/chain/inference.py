"""The questions one can ask of a chain."""

from typing import NamedTuple, cast

import numpy as np

from seqloom.models import ragged
from seqloom.models.chain import max_product, sum_product
from seqloom.models.chain.scores import Edges, Scores
from seqloom.models.kernels import Flags, Floats, Ints, in_parallel, kernel, sentence_ranges


class Posterior(NamedTuple):
    """log Z, and its gradient with respect to each kind of score."""

    log_partition: Floats  # (sentences,); -inf where no path is allowed
    marginals: Floats  # (tokens, tags): P(y_t = tag)
    transitions: Floats  # (tags + 1, tags + 1): expected counts, summed over sentences
    edges: Floats  # (edges,): the probability of each edge


def posterior(scores: Scores, *, parallel: bool = True) -> Posterior:
    """Forward-backward. To learn the probability of particular transitions, pass them as edges of score 0."""
    if scores.fused:
        from seqloom.models.chain import on_device

        log_z, by_token, *expected = (own.cpu().numpy() for own in on_device.posterior(on_device.Chain.of(scores)))
        return Posterior(log_z, by_token, *(own.astype(np.float64) for own in expected))
    emissions, offsets, transitions, edges, _ = scores
    log_partition = np.zeros(len(offsets) - 1)
    marginals, edge_marginals = np.empty_like(emissions), np.zeros(len(edges.tokens))

    def solve(first: int, last: int) -> Floats:
        counts, solved = np.zeros_like(transitions), np.zeros(last - first, np.bool_)
        outputs = log_partition[first:last], marginals, counts, edge_marginals
        sum_product.scaled(emissions, offsets[first : last + 1], transitions, *edges, solved, *outputs)
        for sentence in first + np.flatnonzero(~solved):
            start, end = offsets[sentence : sentence + 2]
            if start < end:
                own = slice(*np.searchsorted(edges.tokens, [start, end]))
                own_edges = edges.tokens[own] - start, edges.sources[own], edges.targets[own], edges.scores[own]
                exact = sum_product.in_log_space(emissions[start:end], transitions, *own_edges)
                log_partition[sentence], marginals[start:end], own_counts, edge_marginals[own] = exact
                counts += own_counts
        return counts

    counts = in_parallel(solve, sentence_ranges(offsets, transitions.size if parallel else 0))
    return Posterior(log_partition, marginals, sum(counts[1:], counts[0]), edge_marginals)


def best_paths(scores: Scores, *, parallel: bool = True) -> tuple[Ints, Floats]:
    """Viterbi: the best tag of each token (tokens,), and the score of each sentence's best path (sentences,)."""
    if scores.fused:
        from seqloom.models.chain import on_device

        best, scored = on_device.best_paths(on_device.Chain.of(scores))
        return best.cpu().numpy(), scored.cpu().numpy()
    emissions, offsets, transitions, edges, _ = scores
    if len(edges.tokens):
        ranked = n_best(scores, 1)
        return ranked[0][0], ranked[1][0]
    paths, totals = np.empty(len(emissions), np.int32), np.zeros(len(offsets) - 1)

    def solve(first: int, last: int) -> None:
        max_product.viterbi(emissions, offsets[first : last + 1], transitions, paths, totals[first:last])

    in_parallel(solve, sentence_ranges(offsets, transitions.size // 8 if parallel else 0))
    return paths, totals


def n_best(scores: Scores, count: int) -> tuple[Ints, Floats]:
    """The best paths (count, tokens) and their scores (count, sentences); -inf where a sentence has no more."""
    emissions, offsets, transitions, edges, _ = scores
    paths = np.zeros((count, len(emissions)), np.int32)
    totals = np.full((count, len(offsets) - 1), -np.inf)

    def solve(first: int, last: int) -> None:
        max_product.n_best(emissions, offsets, first, last, transitions, *edges, paths, totals)

    in_parallel(solve, sentence_ranges(offsets, count * transitions.size))
    return paths, totals


def previous_tags(paths: Ints, offsets: Ints, tags: int) -> Ints:
    """The tag before each token: `tags`, the row of `start`, at the start of a sentence."""
    previous = np.empty_like(paths)
    previous[1:] = paths[:-1]
    previous[ragged.firsts(offsets)] = tags
    return previous


def path_counts(paths: Ints, offsets: Ints, tags: int) -> Floats:
    """How often the paths take each transition: (tags + 1, tags + 1)."""
    size = tags + 1
    steps = np.concatenate(
        [previous_tags(paths, offsets, tags) * size + paths, paths[ragged.lasts(offsets)] * size + tags]
    )
    return np.bincount(steps, minlength=size * size).reshape(size, size).astype(np.float64)


def path_scores(scores: Scores, paths: Ints) -> Floats:
    """The score of one given path through each sentence: (sentences,)."""
    emissions, offsets, transitions, edges, _ = scores
    previous, lasts = previous_tags(paths, offsets, emissions.shape[1]), ragged.lasts(offsets)
    steps = emissions[np.arange(len(paths)), paths] + transitions[previous, paths]
    steps[lasts] += transitions[paths[lasts], -1]
    taken = _edges_on(edges, paths)
    np.add.at(steps, edges.tokens[taken], edges.scores[taken])
    return ragged.row_sums(steps, offsets)


def restricted(scores: Scores, allowed: Flags) -> Scores:
    """The chain in which each token takes only its `allowed` (tokens, tags)."""
    return scores._replace(emissions=np.where(allowed, scores.emissions, -np.inf))


class Loss(NamedTuple):
    """-Σ log P(gold), and its gradient for each kind of score: expected counts minus gold counts."""

    value: float
    emissions: Floats
    transitions: Floats
    edges: Floats


def negative_log_likelihood(scores: Scores, gold: Ints | Flags, *, parallel: bool = True) -> Loss:
    """`gold` is a tag per token, or for partly labelled sentences a mask (tokens, tags) of the tags each may take."""
    free = posterior(scores, parallel=parallel)
    if gold.ndim == 2:
        held = posterior(restricted(scores, cast(Flags, gold)), parallel=parallel)
        log_ratio, *gradients = (ours - theirs for ours, theirs in zip(free, held, strict=True))
        return Loss(float(log_ratio.sum()), *gradients)
    paths = gold.astype(np.int32, copy=False)
    gold_score = _subtract_paths(scores.emissions, scores.offsets, scores.transitions, paths, *free[1:3])
    if len(scores.edges.tokens):
        taken = _edges_on(scores.edges, paths)
        gold_score += scores.edges.scores[taken].sum()
        free.edges[taken] -= 1
    return Loss(float(free.log_partition.sum() - gold_score), *free[1:])


def _edges_on(edges: Edges, paths: Ints) -> Flags:
    taken: Flags = (paths[edges.tokens - 1] == edges.sources) & (paths[edges.tokens] == edges.targets)
    return taken


@kernel
def _subtract_paths(
    emissions: Floats, offsets: Ints, transitions: Floats, paths: Ints, marginals: Floats, counts: Floats
) -> float:
    """Takes the paths' own counts from the expected ones, and returns their total score."""
    total, edge = 0.0, emissions.shape[1]
    for s in range(len(offsets) - 1):
        previous = edge
        for t in range(offsets[s], offsets[s + 1]):
            total += emissions[t, paths[t]] + transitions[previous, paths[t]]
            marginals[t, paths[t]] -= 1
            counts[previous, paths[t]] -= 1
            previous = paths[t]
        if previous != edge:
            total += float(transitions[previous, edge])
            counts[previous, edge] -= 1
    return total
