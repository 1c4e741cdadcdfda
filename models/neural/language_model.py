"""The recurrent language model, and the course it is trained on.

Text is one stream of classes. With sentence context the state is cleared after each end mark, so that one code path
serves both contexts and no batch needs padding.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seqloom.models import ragged
from seqloom.models.kernels import Floats, Ints
from seqloom.models.neural.layers import Gru, drop_locked, dropout_mask
from seqloom.models.neural.softmax import ClusteredSoftmax

_SCORING_LANES, _SCORING_TOKENS = 64, 4096


@dataclass(frozen=True)
class Architecture:
    bounds: list[int]  # of the softmax's clusters; the last is the number of classes
    end: int  # the class of the end mark, which also opens the text
    by_sentence: bool
    hidden: int
    layers: int = 1
    reset: str = "after"
    tied: bool = True
    dropout: float = 0.0
    weight_dropout: float = 0.0


class RecurrentNetwork(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture, size = architecture, architecture.hidden
        self.softmax = ClusteredSoftmax(size, architecture.bounds)
        self.embedding = None if architecture.tied else nn.Parameter(torch.rand_like(self.softmax.weight) / 5 - 0.1)
        self.layers = nn.ModuleList(
            Gru(size, size, reset=architecture.reset, weight_dropout=architecture.weight_dropout)
            for _ in range(architecture.layers)
        )

    def forward(self, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """inputs (time, lanes) → features (time, lanes, hidden), and the state (layers, 1, lanes, hidden)."""
        rate, table = self.architecture.dropout, self.softmax.weight if self.embedding is None else self.embedding
        values = functional.embedding(inputs + self.softmax.clusters, table)
        if self.training and rate:  # whole words are dropped too (Merity et al. 2018)
            values = values * dropout_mask(values, (len(table), 1), rate / 4)[inputs]
        keep = (inputs != self.architecture.end).to(table.dtype)[:, None, :, None]
        last_states = []
        for depth, layer in enumerate(self.layers):
            values = drop_locked(values, rate, self.training)
            states = layer(
                [values], None if state is None else state[depth], keep if self.architecture.by_sentence else None
            )
            values = states.squeeze(1)
            last_states.append(states[-1].detach())
        return drop_locked(values, rate, self.training), torch.stack(last_states)

    @torch.no_grad()
    def score(self, inputs: Ints, targets: Ints, starts: Ints, state: Tensor | None) -> tuple[Floats, Tensor]:
        """log P of each target, reading side by side the lanes that begin at `starts`.

        The state passed in and returned is meaningful for a single lane.
        """
        lengths = np.diff(starts, append=len(inputs))
        order = np.argsort(-lengths, kind="stable")
        starts, lengths = starts[order], lengths[order]
        log_probs, device, time = np.empty(len(inputs)), self.softmax.weight.device, 0
        while time < lengths[0]:
            lanes = int((lengths > time).sum())
            times = np.arange(time, min(time + max(_SCORING_TOKENS // lanes, 1), lengths[0]))[:, None]
            positions, real = np.minimum(starts[:lanes] + times, len(inputs) - 1), times < lengths[:lanes]
            read = torch.as_tensor(inputs[positions], dtype=torch.long, device=device)
            wanted = torch.as_tensor(targets[positions[real]], dtype=torch.long, device=device)
            features, state = self(read, None if state is None else state[:, :, :lanes])
            features = features[torch.from_numpy(real).to(device)]
            log_probs[positions[real]] = self.softmax.log_probs(features, wanted).cpu().numpy()
            time += len(times)
        assert state is not None
        return log_probs, state

    def lane_starts(self, inputs: Ints) -> Ints:
        """Cuts the stream after end marks into lanes of about equal length."""
        openings = np.append(np.flatnonzero(inputs == self.architecture.end), len(inputs))
        return openings[ragged.blocks(openings, math.ceil(len(inputs) / _SCORING_LANES))[:-1]]


@dataclass
class NextToken:
    """Truncated backpropagation: lanes of text are read a window at a time, and the state is carried across."""

    train: Ints  # classes, with an end mark after each sentence
    dev: Ints | None
    dev_offset: float  # what dev's mean log-probability lacks: the share of each rare word within its class
    window: int
    batch_tokens: int
    architecture: Architecture

    def batches(self, rng: np.random.Generator) -> list[Ints]:
        text = self.train
        if self.architecture.by_sentence:
            offsets = np.append(0, np.flatnonzero(text == self.architecture.end) + 1)
            text = text[ragged.take_rows(offsets, rng.permutation(len(offsets) - 1))[0]]
        # The text is a ring, cut at a new place each epoch. Lanes overlap by the one token that is only read.
        lanes = max(1, min(self.batch_tokens, len(text) // 16) // self.window)
        length = len(text) // lanes
        ring = np.resize(np.roll(text, rng.integers(len(text))), lanes * length + 1)
        grid = np.lib.stride_tricks.sliding_window_view(ring, length + 1)[::length].T  # (time, lanes)
        return [grid[time : time + self.window + 1] for time in range(0, length, self.window)]

    def loss(self, network: RecurrentNetwork, batch: Ints, carried: Tensor | None) -> tuple[Tensor, int, Tensor]:
        text = torch.from_numpy(batch.astype(np.int64, order="C")).to(network.softmax.weight.device)
        features, state = network(text[:-1], carried)
        return network.softmax.loss(features.flatten(0, 1), text[1:].flatten()), text[1:].numel(), state

    def examine(self, network: RecurrentNetwork) -> tuple[float, dict[str, float]] | None:
        """In stream context each lane starts afresh, so this estimate runs slightly above the exact perplexity."""
        if self.dev is None:
            return None
        inputs = np.roll(self.dev, 1)
        mean = network.score(inputs, self.dev, network.lane_starts(inputs), None)[0].mean() + self.dev_offset
        return mean, {"dev_perplexity": float(np.exp(-mean))}
