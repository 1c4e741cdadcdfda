"""A batch's loss and gradient: in micro-batches if memory is short, and as a CUDA graph on the device `triton`."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from seqloom.models.neural.graphs import Function, Replayed
from seqloom.settings.errors import InputError

State = Sequence[Tensor]
"""What the next batch goes on from, detached: tensors (anything, lanes, features)."""
Loss = Callable[[Tensor, State], tuple[Tensor, State]]


class Gradients:
    def __init__(self, parameters: Sequence[Tensor], loss: Loss, low_precision: bool, replays: bool) -> None:
        self.parameters, self.replays = parameters, replays
        self.accumulate = partial(_accumulate, parameters, loss, low_precision)
        self._cut_into(1)

    def _cut_into(self, parts: int) -> None:
        self.parts, plain = parts, partial(self.accumulate, parts)
        self.compute: Function = Replayed(plain) if self.replays else plain

    def __call__(self, batch: Tensor, carried: State) -> tuple[Tensor, Sequence[Tensor], State]:
        """The summed loss, its gradients, and the next state. All are valid until the next call."""
        if not batch.shape[1]:
            return self.parameters[0].new_zeros(()), [*map(torch.zeros_like, self.parameters)], carried
        while True:
            try:
                loss, *rest = self.compute(batch, *carried)
                return loss, rest[: len(self.parameters)], rest[len(self.parameters) :]
            except torch.OutOfMemoryError:
                if self.parts >= batch.shape[1]:
                    cause = f"The GPU's memory does not hold even one sequence of {len(batch):,} steps."
                    raise InputError(f"{cause} Use a smaller model or shorter sentences, or --device cpu.") from None
            self._cut_into(2 * self.parts)  # out here, the traceback has let go of the failed attempt's tensors


def _accumulate(
    parameters: Sequence[Tensor], loss_of: Loss, low_precision: bool, parts: int, batch: Tensor, *carried: Tensor
) -> list[Tensor]:
    totals, states = list[Tensor](), []
    pieces = (own.tensor_split(min(parts, batch.shape[1]), dim=1) for own in (batch, *carried))
    for lanes, *before in zip(*pieces, strict=True):
        with torch.autocast(batch.device.type, torch.bfloat16, low_precision, cache_enabled=False):
            loss, after = loss_of(lanes, before)
        found = [loss.detach(), *torch.autograd.grad(loss, parameters, materialize_grads=True)]
        totals = [*map(torch.add, totals, found)] if totals else found
        states.append(after)
    # A fused optimizer takes only gradients that are laid out as their weights are.
    return [*(own.contiguous() for own in totals), *(torch.cat(own, 1) for own in zip(*states, strict=True))]
