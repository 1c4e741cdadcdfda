"""Compiles for sm_90, without a GPU, each kernel as the product launches it. Prints what each one takes."""

import re
import subprocess
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from seqloom.models.chain import on_device
from seqloom.models.neural import fused_gru, fused_softmax

SHARED_BYTES = 227 * 1024
seen = set()


class Hopper:
    """As much of a driver as compiling needs."""

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_only(function, *arguments, grid, warmup, **named):
    kernel = run(function, *arguments, grid=grid, warmup=True, **named)
    if kernel.hash in seen:
        return
    seen.add(kernel.hash)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", report).groups())
    print(kernel.name, named, f"registers={registers} spilled={stack} shared={kernel.metadata.shared}")
    assert kernel.metadata.shared <= SHARED_BYTES and not stack


triton.runtime.driver.set_active(Hopper())
run, JITFunction.run = JITFunction.run, compile_only

for tags, has_edges in ((1, True), (17, False), (45, False), (300, True)):
    places = torch.zeros(2, dtype=torch.long)
    edges = (places, places, places, torch.zeros(2)) * has_edges
    chain = on_device.Chain(torch.zeros(9, tags), torch.tensor([0, 9]), torch.zeros(tags + 1, tags + 1), edges)
    on_device.posterior(chain)
    on_device.best_paths(chain)

for hidden, dtype in ((650, torch.bfloat16), (160, torch.float32)):
    for bias in (torch.zeros(1, 1, hidden), None):
        driven = torch.zeros(2, 1, 20, 3 * hidden, dtype=dtype, requires_grad=True)
        states = fused_gru.recur(driven, torch.zeros(1, 20, hidden), torch.zeros(1, hidden, 3 * hidden), bias, None)
        states.sum().backward()

for bounds, dtype in (([1024, 2048, 10_000], torch.bfloat16), ([30], torch.float32)):
    weight, targets = torch.zeros(bounds[-1] + len(bounds) - 1, 10), torch.zeros(4, dtype=torch.long)
    fused_softmax.loss_and_gradients(
        torch.zeros(4, 10, dtype=dtype), weight, weight[:, 0], targets, torch.tensor(bounds)
    )
