"""The GPU back ends of the GRU and the softmax against the CPU's, which are tested against the equations."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from seqloom.models import devices
from seqloom.models.neural import layers
from seqloom.models.neural.layers import Gru
from seqloom.models.neural.softmax import ClusteredSoftmax


def low_type(card):
    return torch.bfloat16 if card.type == "cuda" else torch.float16  # Triton's interpreter has no bfloat16


def assert_alike(ours, theirs, tolerance):
    for own, other in zip(ours, theirs, strict=True):
        assert own.shape == other.shape and (own.cpu() - other).norm() <= tolerance * other.norm() + 1e-6


def states_and_gradients(layer, through, inputs, state, upstream, *keep):
    inputs, state, upstream, *keep = (own.to(layer.state_weight).detach() for own in (inputs, state, upstream, *keep))
    states = through(list(inputs.requires_grad_()), state.requires_grad_(), *keep)
    return states, *torch.autograd.grad(states, [inputs, state, *layer.parameters()], upstream)


@pytest.mark.parametrize("reset", ["after", "before"])
@pytest.mark.parametrize(
    ("time", "batch", "hidden", "clears", "low"),
    [(1, 1, 1, False, False), (4, 19, 70, True, False), (3, 5, 64, True, True), (5, 3, 9, False, True)],
)
def test_the_fused_gru_equals_the_plain_one(card, reset, time, batch, hidden, clears, low):
    torch.manual_seed(0)
    plain = Gru(6, hidden, directions=2, reset=reset).double()
    devices.place(fused := copy.deepcopy(plain).float(), "triton")
    data = torch.randn(2, time, batch, 6), torch.randn(2, batch, hidden), torch.randn(time, 2, batch, hidden)
    data += (torch.randint(2, (time, 1, batch, 1)),) * clears
    through = torch.autocast(card.type, low_type(card), low)(fused.through_own)
    found = states_and_gradients(fused, through, *data)
    assert found[0].dtype == torch.float32
    assert_alike(found, states_and_gradients(plain, plain.through_own, *data), 2e-2 if low else 1e-5)


@pytest.mark.filterwarnings("error:RNN module weights")
@pytest.mark.parametrize("low", [False, True])
def test_the_cudnn_gru_equals_the_plain_one(card, low):
    torch.manual_seed(0)
    plain = Gru(6, 10, directions=2).double()
    stock = copy.deepcopy(plain).float().to(card)
    data = torch.randn(2, 7, 3, 6), torch.randn(2, 3, 10), torch.randn(7, 2, 3, 10)
    found = states_and_gradients(stock, torch.autocast(card.type, torch.bfloat16, low)(stock.through_cudnn), *data)
    assert_alike(found, states_and_gradients(plain, plain.through_own, *data), 3e-2 if low else 2e-3)


@pytest.mark.parametrize("cudnn_seconds", [1.0, 3.0])
def test_the_faster_of_cudnn_and_the_kernel_is_used(gpu, monkeypatch, cudnn_seconds):
    def timed(function, *arguments):
        assert measure(function, *arguments, rounds=1) > 0
        return cudnn_seconds if function.args[0].__name__ == "through_cudnn" else 2.0

    card, measure = gpu(), layers.graphs.replay_seconds
    monkeypatch.setattr(layers, "_TIMED_STEPS", 2)
    monkeypatch.setattr(layers.graphs, "replay_seconds", timed)
    monkeypatch.setattr(layers, "cudnn_is_faster", layers.cudnn_is_faster.__wrapped__)
    devices.place(layer := Gru(3, 4), "triton")
    states = layer([torch.randn(2, 2, 3, device=card)])
    assert ("Stack" in states.grad_fn.name()) == (cudnn_seconds < 2)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("low", [False, True])
@pytest.mark.parametrize("bounds", [[7], [3, 5, 11], [2100, 2200, 4500]])
def test_the_softmax_of_fixed_shapes_equals_the_plain_one(gpu, monkeypatch, fused, low, bounds):
    torch.manual_seed(0)
    plain, hidden = ClusteredSoftmax(5, bounds), (8 * torch.randn(12, 5)).requires_grad_()
    targets = torch.cat([torch.tensor([0, bounds[0] - 1, bounds[-1] - 1]), torch.randint(bounds[-1], (9,))])
    log_probs = plain.log_probs(hidden, targets)
    expected = -log_probs.sum(), *torch.autograd.grad(-log_probs.sum(), [hidden, *plain.parameters()])

    card = gpu()
    monkeypatch.setattr("seqloom.models.neural.fused_softmax._MOST_LOGITS", 5 * 64)
    softmax, hidden, targets = copy.deepcopy(plain).to(card), hidden.to(card), targets.to(card)
    softmax.fused = fused
    with torch.autocast(card.type, low_type(card), low):
        loss = softmax.loss(hidden, targets)
    assert_alike([loss, *torch.autograd.grad(loss, [hidden, *softmax.parameters()])], expected, 2e-2 if low else 1e-5)
    assert_alike([softmax.log_probs(hidden, targets)], [log_probs], 1e-5)


def test_every_kernel_compiles_for_hopper_and_fits_it(card, monkeypatch, tmp_path):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_kernels.py")], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    kernels = {"sweep", "backtrace", "count_steps", "forward_step", "backward_step", "softmax_errors"}
    assert {line.split()[0] for line in done.stdout.splitlines()} == kernels
