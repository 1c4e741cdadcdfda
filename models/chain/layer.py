"""The chain as a torch layer."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from seqloom.models import ragged
from seqloom.models.chain import inference
from seqloom.models.chain.scores import Scores
from seqloom.models.devices import Fusable
from seqloom.models.kernels import Floats, Ints


def _array(tensor: Tensor) -> Floats:
    wide = tensor.dtype == torch.float64
    return tensor.detach().to("cpu", torch.float64 if wide else torch.float32).contiguous().numpy()


class _NegativeLogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, emissions: Tensor, transitions: Tensor, offsets: Ints, gold: Any) -> Tensor:
        scores = Scores(_array(emissions), offsets, _array(transitions).astype(np.float64))
        # torch's own threads are still spinning here, so a second pool would only fight them for the cores.
        loss, ctx.emissions, ctx.transitions, _ = inference.negative_log_likelihood(scores, gold, parallel=False)
        ctx.dtypes = emissions.dtype, transitions.dtype
        return transitions.new_tensor(loss)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        pairs = zip((ctx.emissions, ctx.transitions), ctx.dtypes, strict=True)
        return *(torch.from_numpy(array).to(upstream.device, dtype) * upstream for array, dtype in pairs), None, None


class _FusedNegativeLogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, emissions: Tensor, transitions: Tensor, offsets: Tensor, gold: Tensor) -> Tensor:
        from seqloom.models.chain import on_device

        with torch.autocast(emissions.device.type, enabled=False):
            loss, *ctx.grads = on_device.negative_log_likelihood(on_device.Chain(emissions, offsets, transitions), gold)
        return loss.float()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(own * upstream for own in ctx.grads), None, None


class CrfLayer(Fusable):
    """A linear-chain CRF over any network's scores.

    `transitions` is (tags + 1, tags + 1), [from, to]; its last row scores starts and its last column ends.
    `allowed`, of the same shape, is False for transitions that may never be taken.
    With `fused` it runs on the GPU, through Triton; otherwise scores on a GPU are copied to the CPU.
    """

    forbidden: Tensor

    def __init__(self, tags: int, allowed: Tensor | None = None, *, fused: bool = False) -> None:
        super().__init__()
        self.fused = fused
        self.transitions = nn.Parameter(torch.zeros(tags + 1, tags + 1))
        self.register_buffer("forbidden", torch.zeros(tags + 1, tags + 1, dtype=torch.bool))
        if allowed is not None:
            self.forbidden.copy_(~allowed)

    def forward(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None) -> Tensor:
        """The negative log-likelihood, summed over the batch.

        emissions: (batch, time, tags). mask: (batch, time), False on padding. `tags` is (batch, time) ids, or for
        partly labelled sentences (batch, time, tags) booleans that say which tags each token may take.
        """
        self._check(emissions, mask)
        if self.fused:
            (flat, bounds, transitions), order = self._compact(emissions, mask)
            wanted = tags.flatten(0, 1).index_select(0, order)
            wanted = wanted if wanted.ndim == 2 else wanted.long()
            return cast(Tensor, _FusedNegativeLogLikelihood.apply(flat, transitions, bounds, wanted))
        positions, offsets = _unpad(emissions, mask)
        gold = tags.flatten(0, 1).cpu().numpy()[positions]
        if gold.dtype != np.bool_ and gold.size and not 0 <= gold.min() <= gold.max() < emissions.shape[-1]:
            raise ValueError(f"Tags must lie in 0..{emissions.shape[-1] - 1} wherever the mask is true.")
        real = emissions.flatten(0, 1).index_select(0, torch.from_numpy(positions).to(emissions.device))
        return cast(Tensor, _NegativeLogLikelihood.apply(real, self._constrained(), offsets, gold))

    @torch.no_grad()
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """The best tags of each sentence."""
        self._check(emissions, mask)
        if self.fused:
            from seqloom.models.chain import on_device

            chain = on_device.Chain(*self._compact(emissions, mask)[0])
            paths, bounds = on_device.best_paths(chain)[0], chain.offsets.tolist()
            tags = paths[: bounds[-1]].tolist()
        else:
            scores, _ = self._scores(emissions, mask)
            tags, bounds = inference.best_paths(scores, parallel=False)[0].tolist(), scores.offsets.tolist()
        return [tags[bounds[row] : bounds[row + 1]] for row in range(len(emissions))]

    @torch.no_grad()
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """P(y_t = tag): (batch, time, tags), 0 on padding."""
        self._check(emissions, mask)
        if self.fused:
            from seqloom.models.chain import on_device

            compact, order = self._compact(emissions, mask)
            found = on_device.posterior(on_device.Chain(*compact))[1]
            return torch.empty_like(found).index_copy_(0, order, found).view(emissions.shape)
        scores, positions = self._scores(emissions, mask)
        padded = np.zeros((emissions.shape[0] * emissions.shape[1], emissions.shape[2]), scores.emissions.dtype)
        padded[positions] = inference.posterior(scores, parallel=False).marginals
        return torch.from_numpy(padded).view(emissions.shape).to(emissions.device)

    def matrix(self) -> Floats:
        """The transition scores as the chain takes them."""
        return _array(self._constrained()).astype(np.float64)

    def _constrained(self) -> Tensor:
        return self.transitions.masked_fill(self.forbidden, -torch.inf)

    def _scores(self, emissions: Tensor, mask: Tensor | None) -> tuple[Scores, Ints]:
        positions, offsets = _unpad(emissions, mask)
        return Scores(_array(emissions.flatten(0, 1)).take(positions, axis=0), offsets, self.matrix()), positions

    def _compact(self, emissions: Tensor, mask: Tensor | None) -> tuple[tuple[Tensor, Tensor, Tensor], Tensor]:
        """A chain with the padding sorted to its end, which leaves every shape fixed; and where its rows are from."""
        real = emissions.new_ones(emissions.shape[:2], dtype=torch.bool) if mask is None else mask.bool()
        order = (~real).flatten().byte().argsort(stable=True)
        offsets = nn.functional.pad(real.sum(1).cumsum(0), (1, 0))
        return (emissions.flatten(0, 1).index_select(0, order).float(), offsets, self._constrained().float()), order

    def _check(self, emissions: Tensor, mask: Tensor | None) -> None:
        if emissions.ndim != 3 or (mask is not None and mask.shape != emissions.shape[:2]):
            raise ValueError("Emissions must be (batch, time, tags), and the mask (batch, time).")
        if emissions.shape[-1] != len(self.transitions) - 1:
            raise ValueError(f"This layer has {len(self.transitions) - 1} tags, but got {emissions.shape[-1]} scores.")


def _unpad(emissions: Tensor, mask: Tensor | None) -> tuple[Ints, Ints]:
    """Flat positions of the real tokens, and their sentence offsets."""
    real = np.ones(emissions.shape[:2], np.bool_) if mask is None else mask.cpu().numpy().astype(np.bool_)
    return np.flatnonzero(real), ragged.offsets_of(real.sum(axis=1))
