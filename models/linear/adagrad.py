"""AdaGrad (Duchi et al. 2011) with feature dropout and averaging: near its best after a few passes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from seqloom.models.kernels import Floats, Ints, kernel
from seqloom.models.linear import rows
from seqloom.models.linear.model import Examples, Linear

_BATCH_TOKENS, _FEWEST_BATCHES = 256, 64
_FIRST_SQUARE = 0.1  # keeps the first step of a rare feature in proportion to its error
_AVERAGE_SPAN = 3.0  # epoch e enters the average with the share span / (e + span)


@dataclass(frozen=True)
class Regimen:
    learning_rate: float
    dropout: float
    margin: float
    seed: int = 0


def descend(model: Linear, examples: Examples, regimen: Regimen) -> Iterator[tuple[Floats, float]]:
    """Yields the averaged parameters and the loss after each pass. `examples` must be in random order."""
    rng = np.random.default_rng(regimen.seed)
    batches = examples.blocks(min(_BATCH_TOKENS, len(examples.attributes) // _FEWEST_BATCHES + 1))
    model, boundary, rate = model.having(model.parameters.copy()), len(model.tags), np.float32(regimen.learning_rate)
    model.weights[:] /= 1 - regimen.dropout
    squares = np.full_like(model.parameters, _FIRST_SQUARE)
    average = np.zeros_like(model.parameters)
    rest, rest_squares = model.parameters[boundary:], squares[boundary:]
    for epoch in itertools.count():
        total = 0.0
        for number, seed in zip(rng.permutation(len(batches)), rng.integers(2**63, size=len(batches)), strict=True):
            batch = batches[number]._replace(attributes=_thinned(batches[number].attributes, regimen.dropout, seed))
            loss, of_rest = model.loss(batch, regimen.margin, parallel=False)
            rows.descend(batch.attributes, model.pointers, model.tags, loss.emissions, model.weights, squares, rate)
            _step(rest, rest_squares, of_rest, rate)
            total += loss.value
        _blend(average, model.parameters, _AVERAGE_SPAN / (epoch + _AVERAGE_SPAN), boundary, 1 - regimen.dropout)
        yield average, total


@kernel
def _thinned(attributes: Ints, rate: float, seed: int) -> Ints:
    """Drops each attribute with this probability, by a linear congruential generator."""
    kept, state, limit = attributes.copy().ravel(), np.uint64(seed), np.uint64(rate * 2**32)
    for i in range(len(kept)):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        kept[i] = -1 if state >> np.uint64(32) < limit else kept[i]
    return kept.reshape(attributes.shape)


@kernel
def _step(parameters: Floats, squares: Floats, gradient: Floats, rate: np.float32) -> None:
    for i in range(len(parameters)):
        squares[i] += gradient[i] ** 2
        parameters[i] -= rate * gradient[i] / np.sqrt(squares[i])


@kernel
def _blend(average: Floats, parameters: Floats, share: float, boundary: int, kept: float) -> None:
    """Rows were trained on a share `kept` of the attributes, and will be used with all of them."""
    for i in range(len(average)):
        average[i] += share * (parameters[i] * (kept if i < boundary else 1.0) - average[i])
