"""The chain as a torch layer."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqloom.models import ragged
from seqloom.models.chain import inference
from seqloom.models.chain.scores import Scores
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


class CrfLayer(nn.Module):
    """A linear-chain CRF over any network's scores.

    `transitions` is (tags + 1, tags + 1), [from, to]; its last row scores starts and its last column ends.
    `allowed`, of the same shape, is False for transitions that may never be taken.
    """

    forbidden: Tensor

    def __init__(self, tags: int, allowed: Tensor | None = None) -> None:
        super().__init__()
        self.transitions = nn.Parameter(torch.zeros(tags + 1, tags + 1))
        self.register_buffer("forbidden", torch.zeros(tags + 1, tags + 1, dtype=torch.bool))
        if allowed is not None:
            self.forbidden.copy_(~allowed)

    def forward(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None) -> Tensor:
        """The negative log-likelihood, summed over the batch.

        emissions: (batch, time, tags). mask: (batch, time), False on padding. `tags` is (batch, time) ids, or for
        partly labelled sentences (batch, time, tags) booleans that say which tags each token may take.
        """
        positions, offsets = _unpad(emissions, mask)
        gold = tags.flatten(0, 1).cpu().numpy()[positions]
        if gold.dtype != np.bool_ and gold.size and not 0 <= gold.min() <= gold.max() < emissions.shape[-1]:
            raise ValueError(f"Tags must lie in 0..{emissions.shape[-1] - 1} wherever the mask is true.")
        index = torch.from_numpy(positions).to(emissions.device)
        return self.ragged_loss(emissions.flatten(0, 1).index_select(0, index), offsets, gold)

    def ragged_loss(self, emissions: Tensor, offsets: Ints, gold: Any) -> Tensor:
        """The same without padding. emissions: (tokens, tags)."""
        self._check(emissions)
        loss: Tensor = _NegativeLogLikelihood.apply(emissions, self._constrained(), offsets, gold)
        return loss

    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """The best tags of each sentence."""
        scores, _ = self._scores(emissions, mask)
        tags = inference.best_paths(scores, parallel=False)[0].tolist()
        bounds = scores.offsets.tolist()
        return [tags[bounds[row] : bounds[row + 1]] for row in range(len(emissions))]

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """P(y_t = tag): (batch, time, tags), 0 on padding."""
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
        self._check(emissions)
        positions, offsets = _unpad(emissions, mask)
        return Scores(_array(emissions.flatten(0, 1)).take(positions, axis=0), offsets, self.matrix()), positions

    def _check(self, emissions: Tensor) -> None:
        if emissions.shape[-1] != len(self.transitions) - 1:
            raise ValueError(f"This layer has {len(self.transitions) - 1} tags, but got {emissions.shape[-1]} scores.")


def _unpad(emissions: Tensor, mask: Tensor | None) -> tuple[Ints, Ints]:
    """Flat positions of the real tokens, and their sentence offsets."""
    real = np.ones(emissions.shape[:2], np.bool_) if mask is None else mask.cpu().numpy().astype(np.bool_)
    if emissions.ndim != 3 or real.shape != emissions.shape[:2]:
        raise ValueError("Emissions must be (batch, time, tags), and the mask (batch, time).")
    return np.flatnonzero(real), ragged.offsets_of(real.sum(axis=1))
