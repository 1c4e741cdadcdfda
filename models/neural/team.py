"""The processes that train one network together. Under `torchrun` each takes a share of every batch."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn


class _Aliases(nn.Module):
    """The network's weights, for DistributedDataParallel to reduce finished gradients into.

    The network itself stays outside, so that a process can replay a CUDA graph, or start again after running out of
    memory, without leaving the others halfway through a reduction.
    """

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(own.detach() for own in parameters)

    def forward(self, size: int) -> list[Tensor]:
        return [own * size for own in self.weights]  # the team's mean of these gradients is then a sum


class Team:
    """A lone process is a team of one, for which nothing is sent."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ and not distributed.is_initialized():
            distributed.init_process_group("cpu:gloo,cuda:nccl" if parameters[0].is_cuda else "gloo")
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank, self.size = (distributed.get_rank(), distributed.get_world_size()) if joined else (0, 1)
        if self.size > 1:
            self.reducer = nn.parallel.DistributedDataParallel(_Aliases(parameters))

    def share(self, batch: Tensor) -> Tensor:
        """This process's lanes, which may be none."""
        return batch.tensor_split(self.size, dim=1)[self.rank]

    def summed(self, loss: Tensor, gradients: Sequence[Tensor]) -> tuple[Tensor, Sequence[Any]]:
        if self.size == 1:
            return loss, gradients
        self.reducer.zero_grad()
        torch.autograd.backward(self.reducer(self.size), list(gradients))
        distributed.all_reduce(loss)
        return loss, [own.grad for own in self.reducer.parameters()]

    def any(self, flag: bool) -> bool:
        if self.size == 1:
            return flag
        distributed.all_reduce(count := torch.tensor([int(flag)]))
        return bool(count)

    def gathered(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values
