"""CUDA graphs: a function's launches are recorded once per shape of its arguments, then replayed as one."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Sequence[Tensor]]
Recording = tuple[Callable[[], None], Sequence[Tensor]]  # what replays it, and where its results then are


class Replayed:
    """`function` must change nothing but torch's random numbers, and read no value on the host.

    Results are valid until the next call, because all shapes share one pool of memory.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.pool: Any = None
        self.recordings: dict[tuple[torch.Size, ...], tuple[list[Tensor], Recording]] = {}

    def __call__(self, *arguments: Tensor) -> Sequence[Tensor]:
        shapes = tuple(own.shape for own in arguments)
        if shapes not in self.recordings:
            places = [own.clone(memory_format=torch.contiguous_format) for own in arguments]
            self.recordings[shapes] = places, self.record(places)
        places, (replay, results) = self.recordings[shapes]
        for place, own in zip(places, arguments, strict=True):
            place.copy_(own)
        replay()
        return results

    def record(self, arguments: list[Tensor]) -> Recording:
        # A first call compiles kernels and makes cuBLAS's handles, which cannot be recorded. Torch wants it on a side
        # stream.
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side), torch.random.fork_rng([arguments[0].device]):
            self.function(*arguments)
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph, self.pool, side, capture_error_mode="thread_local"):
            results = self.function(*arguments)
        self.pool = graph.pool()
        return graph.replay, results


def replay_seconds(function: Function, *arguments: Tensor, rounds: int = 10) -> float:
    replayed = Replayed(function)
    replayed(*arguments)[0].sum().item()  # reading a value waits for the device
    started = time.perf_counter()
    for _ in range(rounds):
        results = replayed(*arguments)
    results[0].sum().item()
    return (time.perf_counter() - started) / rounds
