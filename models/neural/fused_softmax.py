"""The clustered softmax's loss through Triton: all logits of a chunk of tokens in one product, then one kernel."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

Pointer: TypeAlias = tl.tensor
Block: TypeAlias = tl.tensor
_MOST_LOGITS = 1 << 26  # held at once, whatever the batch and the vocabulary
_ALIGNMENT, _BLOCK = 64, 2048


@triton.jit
def _log_sum_exp(logits: Pointer, first: Block, last: Block, BLOCK: tl.constexpr) -> Block:
    top, total = tl.full((), -1e30, tl.float32), tl.zeros((), tl.float32)
    for start in range(first, last, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(logits + columns, columns < last, float("-inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(values, 0))
        top, total = higher, total * tl.exp(top - higher) + tl.sum(tl.exp(values - higher), 0)
    return top + tl.log(total)


@triton.jit
def softmax_errors(
    logits: Pointer,
    targets: Pointer,
    clusters: Pointer,  # of each target; 0 is the head
    bounds: Pointer,
    errors: Pointer,
    losses: Pointer,
    CLUSTERS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A program per token. Its errors are P − one-hot over the head and over its target's cluster, and 0 elsewhere."""
    token = tl.program_id(0)
    row = tl.cast(token, tl.int64) * WIDTH
    cluster, target = tl.load(clusters + token), CLUSTERS + tl.load(targets + token)
    head, in_head = CLUSTERS + tl.load(bounds), tl.where(cluster == 0, target, cluster - 1)
    first, last = CLUSTERS + tl.load(bounds + tl.maximum(cluster - 1, 0)), CLUSTERS + tl.load(bounds + cluster)
    head_sum = _log_sum_exp(logits + row, head * 0, head, BLOCK)
    tail_sum = _log_sum_exp(logits + row, first, last, BLOCK)  # of nothing, for a target in the head
    tail_loss = tl.where(cluster == 0, 0.0, tail_sum - tl.load(logits + row + target))
    tl.store(losses + token, head_sum - tl.load(logits + row + in_head) + tail_loss)
    for start in range(0, WIDTH, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        used = (columns < head) | ((columns >= first) & (columns < last))
        values = tl.load(logits + row + columns, columns < WIDTH, 0.0).to(tl.float32)
        shares = tl.exp(tl.where(used, values - tl.where(columns < head, head_sum, tail_sum), float("-inf")))
        hit = (columns == in_head) | (columns == target)
        tl.store(errors + row + columns, tl.where(hit, shares - 1, shares), columns < WIDTH)


def loss_and_gradients(
    hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, bounds: Tensor
) -> tuple[Tensor, Sequence[Tensor]]:
    """The products are in the type of `hidden`, and padded to the sizes at which the matrix units are fast."""
    rows, features = weight.shape
    more_rows, more_features = -rows % _ALIGNMENT, -features % 8
    vectors = functional.pad(weight.to(hidden.dtype), (0, more_features, 0, more_rows))
    shift, inputs = functional.pad(bias.to(hidden.dtype), (0, more_rows)), functional.pad(hidden, (0, more_features))
    d_inputs, losses = torch.empty_like(inputs), weight.new_empty(len(inputs))
    d_weight, d_bias = torch.zeros_like(weight), torch.zeros_like(bias)
    by_token = inputs, d_inputs, targets.contiguous(), torch.bucketize(targets, bounds, right=True), losses
    chunk = max(1, _MOST_LOGITS // len(vectors))
    for own, d_own, wanted, clusters, lost in zip(*(part.split(chunk) for part in by_token), strict=True):
        errors = torch.empty_like(logits := functional.linear(own, vectors, shift))
        softmax_errors[(len(own),)](
            logits, wanted, clusters, bounds, errors, lost, CLUSTERS=len(bounds) - 1, WIDTH=len(vectors), BLOCK=_BLOCK
        )
        torch.mm(errors, vectors, out=d_own)
        d_weight += (errors.T @ own)[:rows, :features]
        d_bias += errors.sum(0, dtype=bias.dtype)[:rows]
    return losses.sum(), (d_inputs[:, :features].to(weight.dtype), d_weight, d_bias)
