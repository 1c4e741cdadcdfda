"""Layers that the language models and the tagger share."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from seqloom.models import devices
from seqloom.models.neural import cudnn, graphs
from seqloom.models.neural.gru import GruRecurrence

_TIMED_STEPS = 32


def dropout_mask(like: Tensor, shape: tuple[int, ...], rate: float) -> Tensor:
    return torch.rand(shape, device=like.device).ge_(rate).div_(1 - rate).to(like.dtype)


def drop(values: Tensor, rate: float, training: bool) -> Tensor:
    return values * dropout_mask(values, values.shape, rate) if training and rate else values


def drop_locked(values: Tensor, rate: float, training: bool) -> Tensor:
    """Variational dropout (Gal and Ghahramani 2016): one mask for all steps of (time, ...)."""
    return values * dropout_mask(values, values.shape[1:], rate) if training and rate else values


class Gru(devices.Fusable):
    """One layer. Directions are independent GRUs that advance together; the caller orders each one's input."""

    def __init__(
        self, inputs: int, hidden: int, *, directions: int = 1, reset: str = "after", weight_dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.hidden, self.weight_dropout = hidden, weight_dropout

        def uniform(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(directions, *shape).uniform_(-(hidden**-0.5), hidden**-0.5))

        self.input_weight, self.input_bias = uniform(3 * hidden, inputs), uniform(3 * hidden)
        self.state_weight = uniform(hidden, 3 * hidden)
        self.state_bias = uniform(1, hidden) if reset == "after" else None

    def forward(self, inputs: list[Tensor], state: Tensor | None = None, keep: Tensor | None = None) -> Tensor:
        """inputs: (time, batch, features) per direction. Returns every state: (time, directions, batch, hidden)."""
        if state is None:
            state = self.state_weight.new_zeros(len(inputs), inputs[0].shape[1], self.hidden)
        if keep is None and self.state_bias is not None and devices.is_remote(state) and self._prefers_cudnn(inputs):
            return self.through_cudnn(inputs, state)
        return self.through_own(inputs, state, keep)

    def through_own(self, inputs: list[Tensor], state: Tensor, keep: Tensor | None = None) -> Tensor:
        parts = zip(inputs, self.input_weight, self.input_bias, strict=True)
        driven = torch.stack([functional.linear(*part) for part in parts], dim=1)
        weight = drop(self.state_weight, self.weight_dropout, self.training)
        if self.fused:
            from seqloom.models.neural import fused_gru

            return fused_gru.recur(driven, state, weight, self.state_bias, keep)
        states: Tensor = GruRecurrence.apply(driven, state, weight, self.state_bias, keep)
        return states

    def through_cudnn(self, inputs: list[Tensor], state: Tensor) -> Tensor:
        """It can neither reset before the product nor clear the state on the way."""
        assert self.state_bias is not None
        weight = drop(self.state_weight, self.weight_dropout, self.training)
        parts = zip(inputs, state, self.input_weight, self.input_bias, weight, self.state_bias, strict=True)
        return torch.stack([cudnn.recur(*part) for part in parts], dim=1)

    def _prefers_cudnn(self, inputs: list[Tensor]) -> bool:
        """Outside a CUDA graph, as in scoring, any loop in Python is slower."""
        if not (self.fused and torch.is_grad_enabled()):
            return True
        (_, lanes, features), weight = inputs[0].shape, self.state_weight
        sizes = len(inputs), 1 << (lanes - 1).bit_length(), features, self.hidden
        return cudnn_is_faster(*sizes, devices.product_dtype(weight), weight.device)


@cache
def cudnn_is_faster(
    directions: int, lanes: int, features: int, hidden: int, dtype: torch.dtype, device: torch.device
) -> bool:
    """Times a forward and backward pass both ways on this card, each as a CUDA graph."""

    def gradients(through: Any, values: Tensor) -> tuple[Tensor, ...]:
        with torch.autocast(device.type, dtype, dtype != torch.float32, cache_enabled=False):
            states = through([values] * directions, values.new_zeros(directions, lanes, hidden))
        return torch.autograd.grad(states.sum(), list(layer.parameters()))

    with devices.seeded(0, device):
        layer = Gru(features, hidden, directions=directions).to(device)
        layer.fused, values = True, torch.randn(_TIMED_STEPS, lanes, features, device=device)
        ways = layer.through_cudnn, layer.through_own
        theirs, ours = (graphs.replay_seconds(partial(gradients, own), values) for own in ways)
    return theirs < ours
