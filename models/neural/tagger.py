"""The BiGRU-CRF network, and the course it is trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seqloom.models import chain, ragged
from seqloom.models.chain.layer import CrfLayer
from seqloom.models.kernels import Flags, Floats, Ints
from seqloom.models.neural.layers import Gru, drop

UNKNOWN = 0  # of attributes, characters and pretrained vectors alike
WINDOW = 5  # characters under one filter
_CHARACTER_VECTOR, _SCORING_TOKENS = 24, 4096
_LENGTH_JITTER = 0.15  # sentences within about this share of each other's length may meet in a batch


class Encoded(NamedTuple):
    attributes: Ints  # (tokens, templates)
    offsets: Ints
    types: Ints  # (tokens,): each token's spelling
    windows: Ints  # (characters of all spellings, WINDOW): the characters around each
    spelling_offsets: Ints
    vectors: Ints  # (spellings,): each one's row of pretrained vectors


@dataclass(frozen=True)
class Architecture:
    attributes: int
    characters: int
    tags: int
    word_size: int
    character_size: int
    hidden: int
    layers: int = 1
    dropout: float = 0.0
    vectors: tuple[int, int] = (1, 0)  # the shape of the pretrained vectors, which stay fixed


class TaggerNetwork(nn.Module):
    """Summed attribute vectors and a character convolution, then bidirectional GRUs, then the chain."""

    pretrained: Tensor

    def __init__(self, architecture: Architecture, allowed: Flags) -> None:
        super().__init__()
        self.architecture = shape = architecture
        self.attributes = nn.Parameter(torch.randn(shape.attributes, shape.word_size) * 0.1)
        if shape.character_size:
            self.characters = nn.Parameter(torch.randn(shape.characters, _CHARACTER_VECTOR))
            self.filters = nn.Linear(WINDOW * _CHARACTER_VECTOR, shape.character_size)
        self.register_buffer("pretrained", torch.zeros(*shape.vectors))
        inputs = [shape.word_size + shape.character_size + shape.vectors[1], *[2 * shape.hidden] * (shape.layers - 1)]
        self.layers = nn.ModuleList(Gru(size, shape.hidden, directions=2) for size in inputs)
        self.output = nn.Linear(2 * shape.hidden, shape.tags)
        self.crf = CrfLayer(shape.tags, torch.from_numpy(allowed))

    def _tensor(self, numbers: Ints) -> Tensor:
        return torch.from_numpy(numbers.astype(np.int64, copy=False)).to(self.attributes.device)

    def embed(self, data: Encoded, tokens: Ints, attributes: Ints) -> Tensor:
        """(tokens, features). The characters of each distinct spelling are read once."""
        parts = [functional.embedding(self._tensor(attributes), self.attributes).sum(1)]
        if self.architecture.character_size:
            spellings, inverse = np.unique(data.types[tokens], return_inverse=True)
            rows, bounds = ragged.take_rows(data.spelling_offsets, spellings)
            windows = functional.embedding(self._tensor(data.windows[rows]), self.characters).flatten(1)
            with torch.autocast(windows.device.type, enabled=False):
                responses = self.filters(windows)
            strongest = functional.embedding_bag(
                self._tensor(np.arange(len(rows))), responses, self._tensor(bounds[:-1]), mode="max"
            )
            parts.append(strongest.relu().index_select(0, self._tensor(inverse)))
        if self.architecture.vectors[1]:
            parts.append(self.pretrained[self._tensor(data.vectors[data.types[tokens]])])
        return torch.cat(parts, 1)

    def forward(self, data: Encoded, tokens: Ints, offsets: Ints, attributes: Ints) -> Tensor:
        """Emissions (tokens, tags). Each direction is padded at its own end, so padding is never read."""
        lengths, rate = np.diff(offsets), self.architecture.dropout
        times = np.minimum(np.arange(lengths.max())[:, None], lengths - 1)  # (time, batch)
        grids = [self._tensor(grid.ravel()) for grid in (offsets[:-1] + times, offsets[1:] - 1 - times)]
        sentence = np.repeat(np.arange(len(lengths)), lengths)
        steps = np.arange(len(tokens)) - offsets[sentence], offsets[sentence + 1] - 1 - np.arange(len(tokens))
        places = self._tensor(
            (np.stack([2 * steps[0], 2 * steps[1] + 1], 1) * len(lengths) + sentence[:, None]).ravel()
        )
        values = self.embed(data, tokens, attributes)
        for layer in self.layers:
            values = drop(values, rate, self.training)
            states = layer([values.index_select(0, grid).unflatten(0, times.shape) for grid in grids])
            values = states.flatten(0, 2).index_select(0, places).view(len(tokens), -1)
        with torch.autocast(values.device.type, enabled=False):
            emissions: Tensor = self.output(drop(values, rate, self.training))
        return emissions

    @torch.no_grad()
    def scores(self, data: Encoded) -> chain.Scores:
        emissions = np.empty((len(data.types), self.architecture.tags), np.float32)
        lengths = np.diff(data.offsets)
        for rows in by_token_budget(lengths, lengths, _SCORING_TOKENS):
            tokens, offsets = ragged.take_rows(data.offsets, rows)
            emissions[tokens] = self(data, tokens, offsets, data.attributes[tokens]).cpu().numpy()
        return chain.Scores(emissions, data.offsets, self.crf.matrix())


def by_token_budget(lengths: Ints, order_by: Ints | Floats, budget: int) -> list[Ints]:
    """Batches of sentences of like length, each at most `budget` tokens with its padding, or one sentence."""
    order = np.argsort(order_by, kind="stable")
    order = order[lengths[order] > 0]
    bounds, longest = [0], 0
    for place, length in enumerate(lengths[order].tolist()):
        longest = max(longest, length)
        if longest * (place + 1 - bounds[-1]) > budget and place > bounds[-1]:
            bounds.append(place)
            longest = length
    return np.split(order, bounds[1:]) if len(order) else []


@dataclass
class Labelling:
    train: Encoded
    gold: Ints | Flags
    hiding: Floats  # the chance that each attribute is read as unknown, which is how that is learnt
    batch_tokens: int
    dev: tuple[Encoded, Callable[[chain.Scores], tuple[float, dict[str, float]]]] | None

    def batches(self, rng: np.random.Generator) -> list[tuple[Ints, int]]:
        lengths = np.diff(self.train.offsets)
        batches = by_token_budget(lengths, lengths * (1 + _LENGTH_JITTER * rng.random(len(lengths))), self.batch_tokens)
        return [(batches[number], int(rng.integers(2**63))) for number in rng.permutation(len(batches))]

    def split(self, batch: tuple[Ints, int], parts: int) -> list[tuple[Ints, int]]:
        return [(batch[0][number::parts], batch[1] + number) for number in range(min(parts, len(batch[0])))]

    def loss(self, network: TaggerNetwork, batch: tuple[Ints, int], carried: None) -> tuple[Tensor, int, None]:
        tokens, offsets = ragged.take_rows(self.train.offsets, batch[0])
        attributes = self.train.attributes[tokens]
        attributes[np.random.default_rng(batch[1]).random(attributes.shape) < self.hiding[attributes]] = UNKNOWN
        emissions = network(self.train, tokens, offsets, attributes)
        return network.crf.ragged_loss(emissions, offsets, self.gold[tokens]), len(tokens), None

    def examine(self, network: TaggerNetwork) -> tuple[float, dict[str, float]] | None:
        return self.dev[1](network.scores(self.dev[0])) if self.dev else None
