"""The GRU recurrence through Triton. It takes what `GruRecurrence` takes, and keeps the state in float32."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.nn import functional

from seqloom.models.neural import gru_kernels
from seqloom.models.neural.gru import summed_outer
from seqloom.models.neural.gru_kernels import AFTER, CANDIDATE, GATES

# Small tiles, because a step is short and must spread over all multiprocessors. 16 is the matrix units' least.
_LANES, _COLUMNS, _DEPTH = 16, 32, 64


def recur(driven: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None, keep: Tensor | None) -> Tensor:
    """The hidden size is padded to whole tiles, so that loads are aligned and unmasked. The extra units stay 0."""
    size = state.shape[-1]
    if extra := -size % _DEPTH:
        driven, weight = (
            functional.pad(own.unflatten(-1, (3, size)), (0, extra)).flatten(-2) for own in (driven, weight)
        )
        state, weight = functional.pad(state, (0, extra)), functional.pad(weight, (0, 0, 0, extra))
        bias = None if bias is None else functional.pad(bias, (0, extra))
    states: Tensor = _Recurrence.apply(driven, state, weight, bias, keep)
    return states[..., :size]


def _launcher(kernel: Any, states: Tensor, *buffers: Tensor) -> Any:
    _, directions, batch, size = states.shape
    launch = kernel[size // _COLUMNS, triton.cdiv(batch, _LANES), directions]
    sizes = {"H": size, "LANES": _LANES, "COLUMNS": _COLUMNS, "DEPTH": _DEPTH, "num_warps": 4, "num_stages": 4}
    return lambda time, phase: launch(*buffers, time, batch, PHASE=phase.value, **sizes)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, driven: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None, keep: Tensor | None
    ) -> Tensor:
        steps, (directions, batch, size) = len(driven), state.shape
        states = weight.new_empty(steps + 1, directions, batch, size)
        gates, kept = weight.new_empty(steps, directions, batch, 4 * size), weight.new_ones(steps + 1, batch)
        states[0], low = state, weight.to(driven.dtype).contiguous()
        if keep is not None:
            kept[:-1] = keep.view(steps, batch)
        inputs = driven.contiguous(), low, state if bias is None else bias.contiguous(), kept
        step = _launcher(gru_kernels.forward_step, states, *inputs, states, gates)
        for time in range(steps):
            for phase in (GATES, CANDIDATE) if bias is None else (AFTER,):
                step(time, phase)
        ctx.save_for_backward(low, kept, states, gates)
        ctx.reset_after = bias is not None
        return states[1:]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        low, kept, states, gates = ctx.saved_tensors
        size, back = states.shape[-1], low.mT.contiguous()
        grads, carried = low.new_empty(len(states), *gates.shape[1:]), torch.empty_like(states)
        grads[-1].zero_()
        carried[-1].zero_()
        buffers = upstream.contiguous(), back, kept, states, gates, grads, carried, torch.empty_like(states)
        step = _launcher(gru_kernels.backward_step, states, *buffers)
        for time in reversed(range(len(gates))):
            for phase in (AFTER,) if ctx.reset_after else (CANDIDATE, GATES):
                step(time, phase)

        grads, kept = grads[:-1], kept[:-1, None, :, None]
        of_gates, of_third, of_candidate = grads.split([2 * size, size, size], -1)
        previous, direct = states[:-1] * kept, 3 * size if ctx.reset_after else 2 * size
        d_weight, d_bias, d_state = summed_outer(previous, grads[..., :direct], low.dtype), None, None
        if ctx.reset_after:
            d_bias = of_third.sum((0, 2), dtype=states.dtype).unsqueeze(1)
        else:
            d_weight = torch.cat([d_weight, summed_outer(gates[..., 3 * size :], of_third, low.dtype)], -1)
        if ctx.needs_input_grad[1]:
            d_state = (carried[0] + grads[0, ..., :direct] @ back[:, :direct]) * kept[0]
        return torch.cat([of_gates, of_candidate], -1), d_state, d_weight, d_bias, None
