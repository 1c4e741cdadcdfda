"""The BiGRU-CRF network, and the course it is trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seqloom.models import chain, devices
from seqloom.models.chain.layer import CrfLayer
from seqloom.models.kernels import Flags, Floats, Ints
from seqloom.models.neural.gradients import State
from seqloom.models.neural.layers import Gru, drop

UNKNOWN = 0  # of attributes, characters and pretrained vectors alike
WINDOW = 5  # characters under one filter
LONGEST_SPELLING = 24
PADDING = -1
_CHARACTER_VECTOR, _SCORING_TOKENS = 24, 4096
_LENGTH_JITTER = 0.15  # sentences within about this share of each other's length may meet in a batch
Array = TypeVar("Array", Ints, Tensor)


class Encoded(NamedTuple, Generic[Array]):
    attributes: Array  # (tokens, templates)
    offsets: Array
    types: Array  # (tokens,): each token's spelling
    windows: Array  # (characters of all spellings, WINDOW): the characters around each
    spelling_offsets: Array
    vectors: Array  # (spellings,): each one's row of pretrained vectors


def _resident(data: Encoded[Ints], device: torch.device) -> Encoded[Tensor]:
    return Encoded(*(torch.tensor(own, device=device) for own in data))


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

    def embed(self, data: Encoded[Tensor], tokens: Tensor, attributes: Tensor) -> Tensor:
        """(tokens, features)"""
        parts, types = [functional.embedding(attributes, self.attributes).sum(1)], data.types[tokens]
        if self.architecture.character_size:
            parts.append(self._spell(data, types).relu())
        if self.architecture.vectors[1]:
            parts.append(self.pretrained[data.vectors[types]])
        return torch.cat(parts, 1)

    def _spell(self, data: Encoded[Tensor], types: Tensor) -> Tensor:
        """Each filter's strongest response over a word's characters."""

        def respond(characters: Tensor) -> Tensor:
            windows = functional.embedding(data.windows[characters], self.characters).flatten(-2)
            with torch.autocast(windows.device.type, enabled=False):
                responses: Tensor = self.filters(windows)
            return responses

        bounds, steps = data.spelling_offsets, torch.arange(LONGEST_SPELLING, device=types.device)
        if devices.is_remote(types):  # one shape for all words: the last character repeats, which changes no maximum
            return respond((bounds[types, None] + steps).minimum(bounds[types + 1, None] - 1)).max(1).values
        spellings, inverse = types.unique(return_inverse=True)
        places = bounds[spellings, None] + steps
        inside = places < bounds[spellings + 1, None]
        responses, lengths = respond(places[inside]), inside.sum(1)
        bags = torch.arange(len(responses)), responses, lengths.cumsum(0) - lengths
        return functional.embedding_bag(*bags, mode="max").index_select(0, inverse)

    def forward(self, data: Encoded[Tensor], grid: Tensor, hiding: Tensor | None = None) -> Tensor:
        """A grid (time, lanes) of tokens → emissions (time, lanes, tags).

        Each sentence is mirrored within its own length for the second direction, so neither reads padding.
        """
        real, rate, tokens = grid != PADDING, self.architecture.dropout, grid.flatten().clamp_min(0)
        times, lanes = (torch.arange(size, device=grid.device) for size in grid.shape)
        mirror = (torch.where(real, real.sum(0) - 1 - times[:, None], times[:, None]) * len(lanes) + lanes).flatten()
        attributes = data.attributes[tokens]
        if hiding is not None:
            attributes.masked_fill_(torch.rand(attributes.shape, device=grid.device) < hiding[attributes], UNKNOWN)
        values = self.embed(data, tokens, attributes)
        for layer in self.layers:
            values = drop(values, rate, self.training)
            states = layer([own.unflatten(0, grid.shape) for own in (values, values.index_select(0, mirror))])
            onward, backward = (own.flatten(0, 1) for own in states.unbind(1))
            values = torch.cat([onward, backward.index_select(0, mirror)], 1)
        with torch.autocast(values.device.type, enabled=False):
            emissions: Tensor = self.output(drop(values, rate, self.training)).unflatten(0, grid.shape)
        return emissions

    @torch.no_grad()
    def scores(self, data: Encoded[Ints]) -> chain.Scores:
        lengths, resident = np.diff(data.offsets), _resident(data, device := self.attributes.device)
        emissions = self.attributes.new_empty(len(data.types) + 1, self.architecture.tags)  # the last takes the padding
        for rows in by_token_budget(lengths, lengths, _SCORING_TOKENS):
            grid = torch.from_numpy(grid_of(data.offsets, rows)).to(device)
            emissions[grid] = self(resident, grid)
        return chain.Scores(emissions[:-1].cpu().numpy(), data.offsets, self.crf.matrix())


def grid_of(offsets: Ints, rows: Ints) -> Ints:
    """The tokens of these sentences, as (time, lanes)."""
    places = offsets[rows] + np.arange((offsets[rows + 1] - offsets[rows]).max())[:, None]
    return np.where(places < offsets[rows + 1], places, PADDING)


def bucketed(grids: list[Ints], budget: int) -> list[Ints]:
    """Padded to few shapes, since each is a CUDA graph of its own: 1, 2, 3, 4, 6, 8, 12, 16, 24... steps."""
    padded, most_lanes = [], sum(grid.shape[1] for grid in grids)
    for grid in grids:
        unit = 1 << max((len(grid) - 1).bit_length() - 2, 0)
        steps = -(-len(grid) // unit) * unit
        lanes = min(max(budget // (steps - unit + 1), 1), most_lanes)  # the most that any batch of this bucket has
        padded.append(own := np.full((steps, lanes), PADDING))
        own[: len(grid), : grid.shape[1]] = grid
    return padded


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
    train: Encoded[Ints]
    gold: Ints | Flags
    hiding: Floats  # the chance that each attribute is read as unknown, which is how that is learnt
    batch_tokens: int
    dev: tuple[Encoded[Ints], Callable[[chain.Scores], tuple[float, dict[str, float]]]] | None
    few_shapes: bool = False
    resident: tuple[Encoded[Tensor], Tensor, Tensor] | None = None  # once made it stays, for CUDA graphs hold addresses

    def batches(self, rng: np.random.Generator, device: torch.device) -> list[Tensor]:
        if self.resident is None:
            gold, hiding = (torch.tensor(own, device=device) for own in (self.gold, self.hiding))
            self.resident = _resident(self.train, device), gold, hiding
        lengths = np.diff(self.train.offsets)
        batches = by_token_budget(lengths, lengths * (1 + _LENGTH_JITTER * rng.random(len(lengths))), self.batch_tokens)
        grids = [grid_of(self.train.offsets, batches[number]) for number in rng.permutation(len(batches))]
        grids = bucketed(grids, self.batch_tokens) if self.few_shapes else grids
        flat = torch.from_numpy(np.concatenate(grids, axis=None)).to(device).split([grid.size for grid in grids])
        return [own.view(grid.shape) for own, grid in zip(flat, grids, strict=True)]

    def tokens(self, batch: Tensor) -> Tensor:
        return (batch != PADDING).sum()

    def loss(self, network: TaggerNetwork, batch: Tensor, carried: State) -> tuple[Tensor, State]:
        assert self.resident
        data, gold, hiding = self.resident
        return network.crf(network(data, batch, hiding).transpose(0, 1), gold[batch.T], batch.T != PADDING), ()

    def examine(self, network: TaggerNetwork) -> tuple[float, dict[str, float]] | None:
        return self.dev[1](network.scores(self.dev[0])) if self.dev else None
