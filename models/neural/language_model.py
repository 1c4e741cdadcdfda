"""The neural language model, and the course it is trained on.

Text is one stream of classes. With sentence context the state is cleared after each end mark, so that one code path
serves both contexts and no batch needs padding.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seqloom.models import paging, ragged
from seqloom.models.kernels import Floats, Ints
from seqloom.models.neural.cores import Core, CoreShape
from seqloom.models.neural.gradients import State
from seqloom.models.neural.layers import drop_locked, dropout_mask
from seqloom.models.neural.softmax import ClusteredSoftmax

_SCORING_LANES, _MOST_LANES, _SCORING_TOKENS = 64, 512, 4096
WINDOW_TOKENS, _BLOCKS = 1 << 23, 128  # fixed, so that a model does not depend on the memory that it was trained in


@dataclass(frozen=True)
class Architecture:
    core: CoreShape
    bounds: list[int]  # of the softmax's clusters; the last is the number of classes
    end: int  # the class of the end mark, which also opens the text
    by_sentence: bool
    tied: bool = True


class LanguageNetwork(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture, size = architecture, architecture.core.hidden
        self.softmax = ClusteredSoftmax(size, architecture.bounds)
        self.embedding = None if architecture.tied else nn.Parameter(torch.randn_like(self.softmax.weight) / 2)
        self.core = Core(size, architecture.core)

    def forward(self, inputs: Tensor, state: State | None) -> tuple[Tensor, State]:
        """inputs (time, lanes) → features (time, lanes, hidden), and the state after them."""
        rate = self.architecture.core.dropout
        table = self.softmax.weight if self.embedding is None else self.embedding
        values = functional.embedding(inputs + self.softmax.clusters, table)
        if self.training and rate:  # whole words are dropped too (Merity et al. 2018)
            values = drop_locked(values * dropout_mask(values, (len(table), 1), rate / 4)[inputs], rate, True)
        keep = (inputs != self.architecture.end).to(table.dtype)[..., None] if self.architecture.by_sentence else None
        features, state = self.core(values, state, keep)
        return features, state

    @torch.no_grad()
    def score(self, inputs: Ints, targets: Ints, starts: Ints, state: State | None) -> tuple[Floats, State | None]:
        """log P of each target, reading side by side the lanes that begin at `starts`.

        The state passed in and returned is meaningful for a single lane.
        """
        lengths, log_probs = np.diff(starts, append=len(inputs)), np.empty(len(inputs))
        order, first_state = np.argsort(-lengths, kind="stable"), state
        for first, last in pairwise([*range(0, len(order), _MOST_LANES), len(order)]):
            state = self._read_lanes(
                inputs, targets, starts[order[first:last]], lengths[order[first:last]], first_state, log_probs
            )
        return log_probs, state

    def _read_lanes(
        self, inputs: Ints, targets: Ints, starts: Ints, lengths: Ints, state: State | None, out: Floats
    ) -> State | None:
        """The longest lane comes first, and lanes leave as they end."""
        device, time = self.softmax.weight.device, 0
        while time < lengths[0]:
            lanes = int((lengths > time).sum())
            times = np.arange(time, min(time + _SCORING_TOKENS // lanes, lengths[0]))[:, None]
            positions = np.minimum(starts[:lanes] + times, len(inputs) - 1)
            real = times < lengths[:lanes]
            read = torch.as_tensor(inputs[positions], dtype=torch.long, device=device)
            wanted = torch.as_tensor(targets[positions[real]], dtype=torch.long, device=device)
            features, state = self(read, state and [own[:, :lanes] for own in state])
            out[positions[real]] = (
                self.softmax.log_probs(features[torch.from_numpy(real).to(device)], wanted).cpu().numpy()
            )
            time += len(times)
        return state

    def lane_starts(self, inputs: Ints) -> Ints:
        """Cuts the stream after end marks into lanes of about equal length."""
        openings = np.append(np.flatnonzero(inputs == self.architecture.end), len(inputs))
        return openings[ragged.blocks(openings, math.ceil(len(inputs) / _SCORING_LANES))[:-1]]


class _Windowed(Sequence[Tensor]):
    """Batches of which only the current window's are in memory."""

    def __init__(self, counts: list[int], window: Callable[[int], list[Tensor]]) -> None:
        self.offsets, self.window = ragged.offsets_of(np.array(counts)), lru_cache(1)(window)

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getitem__(self, place: Any) -> Any:
        if not 0 <= place < len(self):
            raise IndexError(place)
        number = int(np.searchsorted(self.offsets, place, side="right")) - 1
        return self.window(number)[place - self.offsets[number]]


@dataclass
class NextToken:
    """Truncated backpropagation: lanes of text are read `steps` tokens at a time.

    Sequential batches carry the state across. Random ones come in any order, and each starts from a blank state.
    """

    train: Ints  # with an end mark after each sentence; it may be memory-mapped
    dev: Ints | None
    log_shares: tuple[float, float]  # for train and dev: the mean log-probability of a word within its class
    architecture: Architecture
    steps: int
    batch_tokens: int
    sequential: bool = True
    classes: Ints | None = None  # of each id in `train`, if those are not classes already

    def batches(self, rng: np.random.Generator, device: torch.device) -> Sequence[Tensor]:
        """A long text is cut into blocks, which are shuffled and then read a window at a time."""
        if len(self.train) <= WINDOW_TOKENS:
            return self._batches(self._read(0, len(self.train)), rng, device)
        block = WINDOW_TOKENS // _BLOCKS
        bounds = np.unique(
            [0, *(self._after_end(at, block) for at in range(block, len(self.train), block)), len(self.train)]
        )
        order = rng.permutation(len(bounds) - 1)
        windows, seed = np.array_split(order, math.ceil(len(order) / _BLOCKS)), int(rng.integers(2**63))

        def window(number: int) -> list[Tensor]:
            text = np.concatenate([self._read(bounds[own], bounds[own + 1]) for own in windows[number]])
            return self._batches(text, np.random.default_rng([seed, number]), device)

        return _Windowed([self._count(int(np.diff(bounds)[own].sum())) for own in windows], window)

    def _read(self, first: int, last: int) -> Ints:
        text = self.train[first:last].copy() if self.classes is None else self.classes[self.train[first:last]]
        paging.release(self.train)
        return text

    def _after_end(self, place: int, reach: int) -> int:
        """The next start of a sentence, if one is near."""
        ends = np.flatnonzero(self._read(place, place + min(reach, 4096)) == self.architecture.end)
        return place + int(ends[0]) + 1 if len(ends) else place

    def _shape(self, tokens: int) -> tuple[int, int]:
        """The number of lanes, and the length of each piece of text."""
        lanes = max(1, self.batch_tokens // self.steps)
        return lanes, max(tokens // lanes, 1) if self.sequential else min(self.steps, tokens)

    def _count(self, tokens: int) -> int:
        lanes, length = self._shape(tokens)
        return math.ceil(length / self.steps if self.sequential else tokens // length / lanes)

    def _batches(self, text: Ints, rng: np.random.Generator, device: torch.device) -> list[Tensor]:
        if self.architecture.by_sentence:
            offsets = np.unique(np.concatenate([[0], np.flatnonzero(text == self.architecture.end) + 1, [len(text)]]))
            text = text[ragged.take_rows(offsets, rng.permutation(len(offsets) - 1))[0]]
        # The text is a ring, cut at a new place each epoch. Pieces overlap by the one token that is only read.
        lanes, length = self._shape(len(text))
        ring = np.resize(np.roll(text, rng.integers(len(text))), len(text) // length * length + 1)
        pieces = torch.from_numpy(ring).to(device).unfold(0, length + 1, length)
        if self.sequential:
            return [pieces.T[time : time + self.steps + 1] for time in range(0, length, self.steps)]
        return [own.T for own in pieces[torch.from_numpy(rng.permutation(len(pieces))).to(device)].split(lanes)]

    def tokens(self, batch: Tensor) -> int:
        return batch[1:].numel()

    def loss(self, network: LanguageNetwork, batch: Tensor, carried: State) -> tuple[Tensor, State]:
        text = batch.contiguous().long()
        features, state = network(text[:-1], carried)
        loss = network.softmax.loss(features.flatten(0, 1), text[1:].flatten())
        return loss - self.tokens(batch) * self.log_shares[0], state if self.sequential else ()

    def examine(self, network: LanguageNetwork) -> tuple[float, dict[str, float]] | None:
        """In stream context each lane starts afresh, so this estimate runs slightly above the exact perplexity."""
        if self.dev is None:
            return None
        inputs = np.roll(self.dev, 1)
        mean = network.score(inputs, self.dev, network.lane_starts(inputs), None)[0].mean() + self.log_shares[1]
        return mean, {"dev_perplexity": float(np.exp(-mean))}
