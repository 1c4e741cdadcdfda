"""Hidden Markov models over integer symbols: P(X, Y) = P(y₁) ∏ P(y_t | y_{t-1}) ∏ P(x_t | y_t) · P(end | y_T)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seqloom.models import chain, ragged
from seqloom.models.kernels import Floats, Ints, in_parallel, kernel, sentence_ranges

_BLOCK_SCORES = 1 << 17  # emissions that stay in cache


class Counts(NamedTuple):
    emissions: Floats  # (symbols, tags)
    transitions: Floats  # (tags + 1, tags + 1), laid out as the chain's


class HiddenMarkov(NamedTuple):
    emissions: Floats  # (symbols, tags): log P(symbol | tag)
    transitions: Floats  # log P(to | from)

    @classmethod
    def estimate(cls, counts: Counts) -> "HiddenMarkov":
        emissions, transitions = counts
        by_tag, by_source = np.einsum("st->t", emissions), transitions.sum(1, keepdims=True)
        shares = np.multiply(emissions, 1 / np.maximum(by_tag, 1e-300), out=np.empty(emissions.shape, np.float32))
        with np.errstate(divide="ignore"):
            return cls(np.log(shares, out=shares), np.log(transitions / np.maximum(by_source, 1e-300)))

    def scores(self, symbols: Ints, offsets: Ints) -> chain.Scores:
        """The chain's log Z is then log P(X)."""
        return chain.Scores(self.emissions.take(symbols, axis=0), offsets, self.transitions)

    def expected_counts(self, symbols: Ints, offsets: Ints, fused: bool = False) -> tuple[Counts, float]:
        """The E step, and log P(X)."""
        if fused:
            from seqloom.models.chain import on_device

            emitted, taken, log_likelihood = on_device.symbol_counts(*self, symbols, offsets)
            return Counts(emitted, taken), log_likelihood

        def count(first: int, last: int) -> tuple[Floats, Floats, float]:
            emissions = np.zeros(self.emissions.shape)
            transitions = np.zeros_like(self.transitions)
            total = 0.0
            for tokens, own in ragged.in_blocks(offsets[first : last + 1], _BLOCK_SCORES // len(transitions)):
                found = chain.posterior(self.scores(symbols[tokens], own), parallel=False)
                add_rows(emissions, symbols[tokens], found.marginals)
                transitions = transitions + found.transitions
                total = total + found.log_partition.sum()
            return emissions, transitions, total

        parts = in_parallel(count, sentence_ranges(offsets, self.transitions.size))
        emissions, transitions, total = (sum(part[1:], part[0]) for part in zip(*parts, strict=True))
        return Counts(emissions, transitions), float(total)


def baum_welch(
    model: HiddenMarkov,
    symbols: Ints,
    offsets: Ints,
    prior: Counts | None = None,
    weight: float = 1.0,
    fused: bool = False,
) -> Iterator[tuple[HiddenMarkov, float]]:
    """Yields each new model, with log P(X) under the one before. Expected counts join `prior` with this weight."""
    while True:
        counts, log_likelihood = model.expected_counts(symbols, offsets, fused)
        if prior is not None:
            counts = Counts(*(known + weight * found for known, found in zip(prior, counts, strict=True)))
        model = HiddenMarkov.estimate(counts)
        yield model, log_likelihood


@kernel
def add_rows(table: Floats, rows: Ints, values: Floats) -> None:
    for t in range(len(rows)):
        for tag in range(table.shape[1]):
            table[rows[t], tag] += values[t, tag]
