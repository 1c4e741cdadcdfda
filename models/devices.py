"""Where tensors live. The device `triton` is CUDA with seqloom's own kernels and CUDA graphs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from seqloom.settings.errors import InputError


def pick_device(name: str) -> torch.device:
    if name == "triton" and not find_spec("triton"):
        raise InputError("The device is 'triton', but Triton is not installed. Use --device cuda.")
    if name == "cpu" or (name == "triton" and os.environ.get("TRITON_INTERPRET") == "1"):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if name == "auto":
            return torch.device("cpu")
        raise InputError(f"The device is '{name}', but torch finds no GPU. Use --device cpu, or a CUDA build of torch.")
    if "LOCAL_RANK" in os.environ:  # under torchrun, each process has a card of its own
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    return torch.device("cuda")


class Fusable(nn.Module):
    """A layer that runs differently on the device `triton`."""

    fused = False


def place(network: nn.Module, name: str) -> None:
    network.to(pick_device(name))
    for layer in network.modules():
        if isinstance(layer, Fusable):
            layer.fused = name == "triton"


def is_fused(network: nn.Module) -> bool:
    return any(isinstance(layer, Fusable) and layer.fused for layer in network.modules())


def is_remote(tensor: Tensor) -> bool:
    """Whether reading a value would stall the host. Shapes must then not depend on values."""
    return not tensor.is_cpu


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def product_dtype(weight: Tensor) -> torch.dtype:
    """What autocast would multiply this weight in."""
    kind = weight.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch without disturbing the caller's own random numbers."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield
