"""The processes that train one network together. Under `torchrun` each takes a share of every batch."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, nn

Loss = Callable[[Any, Any], tuple[Tensor, int, Any]]  # of a batch and the carried state


class _Objective(nn.Module):
    def __init__(self, network: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, batch: Any, carried: Any) -> tuple[Tensor, int, Any]:
        return self.loss(batch, carried)


class Team:
    """A lone process is a team of one, for which nothing is sent."""

    def __init__(self, device: torch.device) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ and not distributed.is_initialized():
            distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank, self.size = (distributed.get_rank(), distributed.get_world_size()) if joined else (0, 1)

    def synchronized(self, network: nn.Module, loss: Loss) -> Loss:
        """Its backward pass averages the gradients over the team."""
        if self.size == 1:
            return loss
        return nn.parallel.DistributedDataParallel(
            _Objective(network, loss), broadcast_buffers=False, find_unused_parameters=True
        )

    def total(self, loss: Tensor, tokens: int) -> tuple[Tensor, int]:
        if self.size == 1:
            return loss, tokens
        distributed.all_reduce(sums := torch.tensor([loss.item(), tokens], dtype=torch.float64))
        return sums[0].to(loss), int(sums[1])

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
