"""Layers that the language models and the tagger share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from seqloom.models.neural.gru import GruRecurrence


def dropout_mask(like: Tensor, shape: tuple[int, ...], rate: float) -> Tensor:
    return torch.rand(shape, device=like.device).ge_(rate).div_(1 - rate).to(like.dtype)


def drop(values: Tensor, rate: float, training: bool) -> Tensor:
    return values * dropout_mask(values, values.shape, rate) if training and rate else values


def drop_locked(values: Tensor, rate: float, training: bool) -> Tensor:
    """Variational dropout (Gal and Ghahramani 2016): one mask for all steps of (time, ...)."""
    return values * dropout_mask(values, values.shape[1:], rate) if training and rate else values


class Gru(nn.Module):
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
        parts = zip(inputs, self.input_weight, self.input_bias, strict=True)
        driven = torch.stack([functional.linear(*part) for part in parts], dim=1)
        weight = drop(self.state_weight, self.weight_dropout, self.training)
        if state is None:
            state = weight.new_zeros(*driven.shape[1:3], self.hidden)
        states: Tensor = GruRecurrence.apply(driven, state, weight, self.state_bias, keep)
        return states
