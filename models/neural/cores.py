"""The layers that read a sequence from left to right. Language models and forecasters share them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from seqloom.models.devices import Fusable
from seqloom.models.neural.gradients import State
from seqloom.models.neural.layers import Gru, drop, drop_locked


@dataclass(frozen=True)
class CoreShape:
    kind: str  # window, rnn or gru
    hidden: int
    layers: int = 1
    reset: str = "after"
    activation: str = "tanh"
    size: int = 4  # observations in a window
    dropout: float = 0.0
    weight_dropout: float = 0.0


class _Window(nn.Module):
    """H_t = φ([X_{t-τ+1}; …; X_t] W + b). Its state is the τ − 1 inputs before."""

    def __init__(self, inputs: int, shape: CoreShape, size: int) -> None:
        super().__init__()
        self.size = size
        self.activation = getattr(torch, shape.activation)
        self.linear = nn.Linear(size * inputs, shape.hidden)

    def forward(self, values: Tensor, state: Tensor | None, keep: Tensor | None) -> tuple[Tensor, Tensor]:
        before = values.new_zeros(self.size - 1, *values.shape[1:]) if state is None else state
        windows = torch.cat([before, values]).unfold(0, self.size, 1)  # (time, lanes, features, size)
        if keep is not None:  # an input is seen only if no clearing has come since
            clearings = functional.pad((1 - keep).cumsum(0), (0, 0, 0, 0, self.size - 1, 0)).unfold(0, self.size, 1)
            windows = windows * (clearings == clearings[..., -1:])
        return self.activation(self.linear(windows.mT.flatten(2))), windows[-1].permute(2, 0, 1)[1:]


class _Rnn(nn.Module):
    """H_t = φ(X_t W_xh + H_{t-1} W_hh + b_h)"""

    def __init__(self, inputs: int, shape: CoreShape) -> None:
        super().__init__()
        self.activation = getattr(torch, shape.activation)
        self.weight_dropout = shape.weight_dropout
        self.linear = nn.Linear(inputs, shape.hidden)
        self.state_weight = nn.Parameter(torch.empty(shape.hidden, shape.hidden))
        nn.init.uniform_(self.state_weight, -(shape.hidden**-0.5), shape.hidden**-0.5)

    def forward(self, values: Tensor, state: Tensor | None, keep: Tensor | None) -> tuple[Tensor, Tensor]:
        weight = drop(self.state_weight, self.weight_dropout, self.training)
        driven, states = self.linear(values).to(weight.dtype), []
        hidden = torch.zeros_like(driven[0]) if state is None else state[0]
        with torch.autocast(driven.device.type, enabled=False):
            for t, step in enumerate(driven):
                states.append(
                    hidden := self.activation(torch.addmm(step, hidden if keep is None else hidden * keep[t], weight))
                )
        return torch.stack(states), hidden[None]


class _Gru(Gru):
    def forward(self, values: Tensor, state: Tensor | None, keep: Tensor | None) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        states = super().forward([values], state, None if keep is None else keep[:, None])
        return states.squeeze(1), states[-1]


class Core(Fusable):
    def __init__(self, inputs: int, shape: CoreShape) -> None:
        super().__init__()
        self.shape = shape
        self.layers = nn.ModuleList(
            self._layer(shape.hidden if depth else inputs, depth) for depth in range(shape.layers)
        )

    def _layer(self, inputs: int, depth: int) -> nn.Module:
        if (shape := self.shape).kind == "window":
            return _Window(inputs, shape, 1 if depth else shape.size)
        if shape.kind == "rnn":
            return _Rnn(inputs, shape)
        return _Gru(inputs, shape.hidden, reset=shape.reset, weight_dropout=shape.weight_dropout)

    def forward(self, values: Tensor, state: State | None = None, keep: Tensor | None = None) -> tuple[Tensor, State]:
        """values (time, lanes, inputs) → (time, lanes, hidden). `keep` (time, lanes, 1) is 0 to forget the past."""
        states = []
        for depth, layer in enumerate(self.layers):
            values, last = layer(values, state[depth] if state else None, keep)
            values = drop_locked(values, self.shape.dropout, self.training)
            states.append(last.detach())
        return values, states
