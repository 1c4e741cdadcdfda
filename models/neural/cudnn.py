"""The reset-after GRU through torch's own operator, which on CUDA is cuDNN."""

import torch
from torch import Tensor
from torch.nn import functional

from seqloom.models.devices import product_dtype


def recur(
    inputs: Tensor, state: Tensor, input_weight: Tensor, input_bias: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """One direction: inputs (time, batch, features) and state (batch, hidden) → (time, batch, hidden)."""
    dtype = product_dtype(weight)
    parts = input_weight, weight.T, input_bias, functional.pad(bias[0], (2 * len(weight), 0))
    # cuDNN wants the four in one buffer, in this order.
    flat = torch.cat([own.flatten() for own in parts]).to(dtype).split([own.numel() for own in parts])
    weights = [own.view(part.shape) for own, part in zip(flat, parts, strict=True)]
    inputs, state = inputs.to(dtype).contiguous(), state[None].to(dtype).contiguous()
    with torch.autocast(inputs.device.type, enabled=False):
        states, _ = torch.gru(inputs, state, weights, True, 1, 0.0, torch.is_grad_enabled(), False, False)
    return states.to(weight.dtype)
