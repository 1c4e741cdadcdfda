"""The GRU recurrence in both reset forms, with a hand-written backward pass.

    R = σ(X W_xr + H W_hr + b_r)      Z = σ(X W_xz + H W_hz + b_z)      H' = Z ⊙ H + (1 − Z) ⊙ N
    after:  N = tanh(X W_xn + R ⊙ (H W_hn + b_hn) + b_n)                 (cuDNN)
    before: N = tanh(X W_xn + (R ⊙ H) W_hn + b_n)                        (Cho et al. 2014)

Only what depends on the step before stays inside the time loop. Local derivatives and weight gradients are computed
for all steps at once. Tensors are (time, directions, batch, features), and gates are ordered R, Z, N.
"""

from typing import Any

import torch
from torch import Tensor


def summed_outer(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    """Σ over time and batch of left ⊗ right: (directions, left features, right features)."""
    pairs = zip(left.unbind(1), right.unbind(1), strict=True)
    return torch.stack([a.to(dtype).flatten(0, 1).T @ b.to(dtype).flatten(0, 1) for a, b in pairs]).to(left.dtype)


class GruRecurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        driven: Tensor,  # X W_x + b: (time, directions, batch, 3 hidden)
        state: Tensor,  # (directions, batch, hidden)
        weight: Tensor,  # W_h: (directions, hidden, 3 hidden)
        bias: Tensor | None,  # b_hn: (directions, 1, hidden); None selects the reset-before form
        keep: Tensor | None,  # (time, 1, batch, 1): 0 where the state is cleared before a step
    ) -> Tensor:
        size = state.shape[-1]
        gates = driven.to(weight.dtype, copy=True, memory_format=torch.contiguous_format)
        reset, update, third = gates.split(size, -1)
        candidates = third.clone()
        states = gates.new_empty(len(gates) + 1, *state.shape)
        states[0] = state
        previous = states[:-1] if keep is None else torch.empty_like(candidates)
        steps = zip(gates[..., : 2 * size], reset, update, candidates, previous, states[1:], strict=True)
        unmasked, keeps = (states.unbind(), keep.unbind()) if keep is not None else ((), ())
        if bias is not None:
            third.copy_(bias)  # grows into H W_hn + b_hn
            wholes, thirds = gates.unbind(), third.unbind()
        else:
            gate_weight, candidate_weight = (part.contiguous() for part in weight.split(2 * size, -1))
        with torch.autocast(gates.device.type, enabled=False):
            for t, (both, r, z, n, h, out) in enumerate(steps):
                if keeps:
                    torch.mul(unmasked[t], keeps[t], out=h)
                if bias is not None:
                    wholes[t].baddbmm_(h, weight)
                    both.sigmoid_()
                    n.addcmul_(r, thirds[t])
                else:
                    both.add_(torch.bmm(h, gate_weight)).sigmoid_()
                    n.baddbmm_(r * h, candidate_weight)
                torch.lerp(n.tanh_(), h, z, out=out)
        ctx.save_for_backward(gates, candidates, previous, weight, keep)
        ctx.reset_after, ctx.product_dtype = bias is not None, driven.dtype
        return states[1:]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gates, candidates, previous, weight, keep = ctx.saved_tensors
        size, dtype, aten = previous.shape[-1], ctx.product_dtype, torch.ops.aten
        reset, update, third = gates.split(size, -1)
        # Each part of `grads` starts as a local derivative, and the loop multiplies the chain rule into it.
        grads = torch.empty_like(gates)
        d_reset, d_update, d_third = grads.split(size, -1)
        d_candidate = aten.tanh_backward(1 - update, candidates)
        aten.sigmoid_backward.grad_input(previous - candidates, update, grad_input=d_update)
        if ctx.reset_after:
            aten.sigmoid_backward.grad_input(d_candidate * third, reset, grad_input=d_reset)
            torch.mul(d_candidate, reset, out=d_third)
        else:
            aten.sigmoid_backward.grad_input(previous, reset, grad_input=d_reset)
            d_third.copy_(d_candidate)

        d_states = torch.cat([torch.zeros_like(upstream[:1]), upstream])
        totals = d_states.unbind()
        spread = d_states.unsqueeze(-2).unbind()
        updates = update.unbind()
        wholes, by_gate = grads.unbind(), grads.unflatten(-1, (3, size)).unbind()
        back, keeps = weight.mT.contiguous(), keep.unbind() if keep is not None else ()
        for t in reversed(range(len(gates))):
            carried = totals[t + 1] * updates[t]
            if ctx.reset_after:
                by_gate[t].mul_(spread[t + 1])
                carried.baddbmm_(wholes[t], back)
            else:
                by_gate[t][..., 1:, :].mul_(spread[t + 1])
                d_gated = torch.bmm(d_third[t], back[:, 2 * size :])
                d_reset[t].mul_(d_gated)
                carried.addcmul_(d_gated, reset[t]).baddbmm_(wholes[t][..., : 2 * size], back[:, : 2 * size])
            totals[t].addcmul_(carried, keeps[t]) if keeps else totals[t].add_(carried)

        if not ctx.reset_after:
            halves = (previous, grads[..., : 2 * size]), (reset * previous, d_third)
            return grads, totals[0], torch.cat([summed_outer(a, b, dtype) for a, b in halves], -1), None, None
        grads_low = grads.to(dtype, copy=True)
        d_weight = summed_outer(previous, grads_low, dtype)
        d_bias = d_third.sum((0, 2)).unsqueeze(1)
        grads_low[..., 2 * size :] = d_candidate.mul_(d_states[1:])
        return grads_low, totals[0], d_weight, d_bias, None
