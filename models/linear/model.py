"""The weights of a log-linear chain, the scores they give, and the gradient of their loss."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqloom.models import chain, ragged
from seqloom.models.chain.inference import Loss
from seqloom.models.kernels import Flags, Floats, Ints, even_ranges, in_parallel
from seqloom.models.linear import rows

ANY = -1
_BLOCK_SCORES = 1 << 19  # emissions that stay in cache between gathering, the chain and scattering


class Firings(NamedTuple):
    """Where feature functions are not 0, sorted by token. A source of ANY does not look at the tag before."""

    tokens: Ints
    sources: Ints
    targets: Ints
    functions: Ints
    values: Floats


class Examples(NamedTuple):
    attributes: Ints  # (tokens, templates); -1 where there is none
    offsets: Ints
    gold: Ints | Flags | None = None  # a tag per token, or the tags (tokens, tags) that each may take
    firings: Firings | None = None

    def blocks(self, tokens: int) -> list["Examples"]:
        return [self._part(*part) for part in pairwise(ragged.blocks(self.offsets, tokens))]

    def _part(self, first_sentence: int, last_sentence: int) -> "Examples":
        offsets, firings = self.offsets[first_sentence : last_sentence + 1], self.firings
        own = slice(offsets[0], offsets[-1])
        if firings is not None:
            first, last = np.searchsorted(firings.tokens, [own.start, own.stop])
            firings = Firings._make(
                [firings.tokens[first:last] - own.start, *(part[first:last] for part in firings[1:])]
            )
        return Examples(
            self.attributes[own], offsets - own.start, None if self.gold is None else self.gold[own], firings
        )


@dataclass(frozen=True)
class Linear:
    """`parameters` holds the rows of all attributes, then the transitions, then a weight per feature function."""

    pointers: Ints
    tags: Ints
    parameters: Floats
    barrier: Floats  # (tags + 1, tags + 1): 0, or -inf for a transition that is forbidden
    chained: bool = True  # False keeps the transitions at 0, so that each token is on its own
    fused: bool = False  # the chain runs on the GPU

    @classmethod
    def blank(cls, seen: Ints, dense: Flags, barrier: Floats, functions: int = 0, chained: bool = True) -> "Linear":
        """Zero weights for the tags whose bits are set in `seen` (attributes, bytes), and for all tags of `dense`."""
        size = len(barrier) - 1
        pointers = ragged.offsets_of(np.where(dense, size, np.bitwise_count(seen).sum(axis=1, dtype=np.int64)))
        pointers = pointers.astype(np.int32 if pointers[-1] < 2**31 else np.int64)
        parameters = np.zeros(pointers[-1] + barrier.size + functions, np.float32)
        return cls(pointers, rows.list_tags(seen, dense, size, pointers), parameters, barrier, chained)

    @property
    def size(self) -> int:
        return len(self.barrier) - 1

    @cached_property
    def weights(self) -> Floats:
        return self.parameters[: len(self.tags)]

    @cached_property
    def transitions(self) -> Floats:
        return self.parameters[len(self.tags) :][: self.barrier.size].reshape(self.barrier.shape)

    @cached_property
    def function_weights(self) -> Floats:
        return self.parameters[len(self.tags) + self.barrier.size :]

    def having(self, parameters: Floats) -> "Linear":
        return replace(self, parameters=parameters)

    def owners(self) -> Ints:
        """The attribute of each weight."""
        return np.repeat(np.arange(len(self.pointers) - 1, dtype=np.int32), np.diff(self.pointers))

    def emit(self, attributes: Ints, out: Floats) -> None:
        rows.gather(attributes, self.pointers, self.tags, self.weights, out)

    def scores(self, examples: Examples, *, parallel: bool = True) -> chain.Scores:
        attributes = examples.attributes
        emissions = np.empty((len(attributes), self.size), np.float32)
        ranges = even_ranges(len(attributes), 16 * attributes.shape[1] * parallel)
        in_parallel(lambda first, last: self.emit(attributes[first:last], emissions[first:last]), ranges)
        return self.complete(emissions, examples.offsets, examples.firings)

    def complete(self, emissions: Floats, offsets: Ints, firings: Firings | None) -> chain.Scores:
        """Adds the transitions and the feature functions to the attributes' emissions."""
        edges = chain.NO_EDGES
        if firings is not None:
            scores = firings.values * self.function_weights[firings.functions]
            alone = firings.sources == ANY
            np.add.at(emissions, (firings.tokens[alone], firings.targets[alone]), scores[alone])
            edges = chain.Edges(
                firings.tokens[~alone], firings.sources[~alone], firings.targets[~alone], scores[~alone]
            )
        return chain.Scores(emissions, offsets, self.barrier + self.transitions, edges, self.fused)

    def loss(self, examples: Examples, margin: float = 0.0, *, parallel: bool = True) -> tuple[Loss, Floats]:
        """The chain's loss, and its gradient for the parameters that follow the rows.

        With a margin, every wrong tag gets that head start (softmax-margin, Gimpel and Smith 2010).
        """
        scores = self.scores(examples, parallel=parallel)
        gold = examples.gold
        firings = examples.firings
        assert gold is not None
        if margin:
            scores.emissions[(np.arange(len(gold)), gold) if gold.ndim == 1 else gold] -= margin
        loss = chain.negative_log_likelihood(scores, gold, parallel=parallel)
        gradient = loss.transitions.ravel() * self.chained
        if len(self.function_weights):
            assert firings is not None
            errors = loss.emissions[firings.tokens, firings.targets].astype(np.float64)
            errors[firings.sources != ANY] = loss.edges
            by_function = np.bincount(firings.functions, errors * firings.values, len(self.function_weights))
            gradient = np.concatenate([gradient, by_function])
        return loss, gradient

    def loss_and_gradient(self, examples: Examples) -> tuple[float, Floats]:
        """-Σ log P(gold) and its gradient, on all cores."""
        total, gradient = 0.0, np.zeros_like(self.parameters)
        for block in examples.blocks(_BLOCK_SCORES // self.size):
            loss, of_rest = self.loss(block)
            self._scatter(block.attributes, loss.emissions, gradient)
            gradient[len(self.tags) :] += of_rest
            total += loss.value
        return total, gradient

    def _scatter(self, attributes: Ints, errors: Floats, gradient: Floats) -> None:
        templates = even_ranges(attributes.shape[1], 16 * len(attributes))
        in_parallel(
            lambda *part: rows.scatter(attributes, self.pointers, self.tags, errors, gradient, *part), templates
        )

    def pruned(self, threshold: float, uses: Ints) -> tuple["Linear", Ints]:
        """Without the weights of this size or less, and the attributes that are left.

        They are put in order of falling use, so that the rows in demand share the cache.
        """
        lengths, kept = np.diff(self.pointers), np.abs(self.weights) > threshold
        strong = np.diff(ragged.offsets_of(kept)[self.pointers])
        stays_dense = (lengths == self.size) & (8 * strong > self.size)
        kept |= np.repeat(stays_dense, lengths)
        order = np.flatnonzero(strong)
        order = order[np.argsort(-uses[order], kind="stable")]
        rows_left, pointers = ragged.take_rows(ragged.offsets_of(np.where(stays_dense, lengths, strong)), order)
        parameters = np.concatenate([self.weights[kept][rows_left], self.parameters[len(self.tags) :]])
        return replace(
            self, pointers=pointers.astype(self.pointers.dtype), tags=self.tags[kept][rows_left], parameters=parameters
        ), order
