"""A two-level softmax over classes in order of falling frequency (Goodman 2001; Grave et al. 2017).

The head holds the commonest classes and one entry per cluster of rarer ones: P(w) = P(cluster) P(w | cluster).
Most tokens touch the head alone, so the cost per token barely grows with the vocabulary.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from seqloom.models import devices

_HEAD, _WIDEST_CLUSTER = 1024, 4096
_IGNORED = -100  # as a column, by `cross_entropy`
Part = tuple[Tensor | slice, slice, Tensor]


def cluster_bounds(classes: int) -> list[int]:
    """Where the head and each cluster end. Sizes double, which under Zipf's law gives them like shares of the text."""
    bounds = [_HEAD]
    while bounds[-1] < classes:
        bounds.append(bounds[-1] + min(bounds[-1], _WIDEST_CLUSTER))
    return [*(bound for bound in bounds if bound + _HEAD // 2 < classes), classes]


class ClusteredSoftmax(devices.Fusable):
    """`weight` has a row per cluster, then a row per class."""

    edges: Tensor

    def __init__(self, features: int, bounds: list[int]) -> None:
        super().__init__()
        self.bounds, self.clusters = bounds, len(bounds) - 1
        self.weight = nn.Parameter(torch.empty(self.clusters + bounds[-1], features).uniform_(-0.1, 0.1))
        self.bias = nn.Parameter(torch.zeros(self.clusters + bounds[-1]))
        self.register_buffer("edges", torch.tensor(bounds), persistent=False)

    @torch.no_grad()
    def start_from(self, counts: Tensor) -> None:
        """Sets the biases to the unigram distribution, which would otherwise take many steps to learn."""
        head, *tails = counts.split([self.bounds[0], *(last - first for first, last in pairwise(self.bounds))])
        parts = [torch.cat([*(tail.sum(0, keepdim=True) for tail in tails), head]), *tails]
        self.bias.copy_(torch.cat([(part / part.mean()).log() for part in parts]))

    def parts(self, targets: Tensor) -> Iterator[Part]:
        """The softmaxes that these targets need: which tokens, which rows of `weight`, and the column to pick."""
        cluster = torch.bucketize(targets, self.edges, right=True)
        in_head = torch.where(cluster == 0, targets + self.clusters, cluster - 1)
        yield slice(None), slice(0, self.clusters + self.bounds[0]), in_head
        if devices.is_remote(targets):  # counting each cluster's tokens would stall the host, so all take part
            for number, (first, last) in enumerate(pairwise(self.bounds), 1):
                columns = (targets - first).where(cluster == number, _IGNORED)
                yield slice(None), slice(self.clusters + first, self.clusters + last), columns
        elif self.clusters:
            members = cluster.argsort(stable=True).split(cluster.bincount(minlength=len(self.bounds)).tolist())
            for tokens, (first, last) in zip(members[1:], pairwise(self.bounds), strict=True):
                if len(tokens):
                    yield tokens, slice(self.clusters + first, self.clusters + last), targets[tokens] - first

    def log_probs(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """log P(target) for hidden (tokens, features) and targets (tokens,)."""
        result = hidden.new_zeros(len(targets))
        for tokens, rows, columns in self.parts(targets):
            logits = functional.linear(hidden[tokens], self.weight[rows], self.bias[rows])
            result[tokens] -= functional.cross_entropy(logits, columns, reduction="none")
        return result

    def distribution(self, hidden: Tensor) -> Tensor:
        """log P of every class, for hidden (features,)."""
        logits = functional.linear(hidden, self.weight, self.bias)
        head, *tails = (
            part.log_softmax(0) for part in logits.tensor_split([self.clusters + b for b in self.bounds[:-1]])
        )
        return torch.cat([head[self.clusters :], *(tail + head[cluster] for cluster, tail in enumerate(tails))])

    def loss(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """-Σ `log_probs`, with the gradient computed on the way, so that no logits are kept."""
        loss: Tensor = _FusedLoss.apply(hidden, self.weight, self.bias, targets, self)
        return loss


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, softmax: ClusteredSoftmax
    ) -> Tensor:
        low = hidden.to(devices.product_dtype(weight))
        with torch.autocast(hidden.device.type, enabled=False):
            if softmax.fused:
                from seqloom.models.neural import fused_softmax

                loss, ctx.grads = fused_softmax.loss_and_gradients(low, weight, bias, targets, softmax.edges)
            else:
                loss, ctx.grads = _loss_and_gradients(low, weight, bias, softmax.parts(targets))
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        grads, ctx.grads = ctx.grads, None
        return *(grad.mul_(upstream) for grad in grads), None, None


def _loss_and_gradients(
    hidden: Tensor, weight: Tensor, bias: Tensor, parts: Iterator[Part]
) -> tuple[Tensor, Sequence[Tensor]]:
    """The products are in the type of `hidden`."""
    d_hidden, d_weight, d_bias = (torch.zeros_like(own, dtype=weight.dtype) for own in (hidden, weight, bias))
    loss = weight.new_zeros(())
    for tokens, rows, columns in parts:
        inputs, vectors = _pad_rows(hidden[tokens]), weight[rows].to(hidden.dtype)
        picked, ignored = columns[:, None].clamp_min(0), columns[:, None] == _IGNORED
        errors = functional.linear(inputs, vectors, bias[rows].to(hidden.dtype)).softmax(-1)
        errors[len(picked) :].zero_()
        hits = errors.gather(1, picked).masked_fill_(ignored, 1)
        loss -= hits.to(loss.dtype).clamp_min(1e-30).log().sum()
        errors.scatter_(1, picked, hits - 1)  # d loss / d logits = P - one-hot
        if devices.is_remote(columns):
            errors[: len(picked)].masked_fill_(ignored, 0)
        d_hidden[tokens] += (errors @ vectors)[: len(picked)]
        d_weight[rows], d_bias[rows] = errors.T @ inputs, errors.sum(0)
    return loss, (d_hidden, d_weight, d_bias)


def _pad_rows(matrix: Tensor) -> Tensor:
    """oneDNN compiles a bfloat16 product for every new shape, so shapes are rounded up to a few."""
    return functional.pad(matrix, (0, 0, 0, -len(matrix) % 16)) if len(matrix) % 16 else matrix
