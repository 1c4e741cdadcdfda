import numpy as np
import pytest
import torch

from seqloom.models.neural import training
from seqloom.models.neural.cores import Core, CoreShape
from seqloom.models.neural.gru import GruRecurrence
from seqloom.models.neural.language_model import Architecture, NextToken
from seqloom.models.neural.layers import Gru
from seqloom.models.neural.softmax import ClusteredSoftmax
from seqloom.models.neural.tagger import by_token_budget
from seqloom.settings.errors import SeqloomError


def by_the_equations(driven, state, weight, bias, keep):
    w_r, w_z, w_n = weight.chunk(3, -1)
    states = []
    for t, step in enumerate(driven):
        x_r, x_z, x_n = step.chunk(3, -1)
        state = state if keep is None else state * keep[t]
        reset, update = torch.sigmoid(x_r + state @ w_r), torch.sigmoid(x_z + state @ w_z)
        candidate = torch.tanh(x_n + ((reset * state) @ w_n if bias is None else reset * (state @ w_n + bias)))
        states.append(state := update * state + (1 - update) * candidate)
    return torch.stack(states)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("reset_after", [True, False])
@pytest.mark.parametrize("clears", [True, False])
@pytest.mark.parametrize(("time", "batch", "hidden"), [(1, 1, 1), (5, 3, 4), (7, 9, 37)])
def test_gru_follows_its_equations_gradients_included(dtype, reset_after, clears, time, batch, hidden):
    torch.manual_seed(0)
    shapes = (time, 2, batch, 3 * hidden), (2, batch, hidden), (2, hidden, 3 * hidden), (2, 1, hidden)
    inputs = [(torch.randn(shape, dtype=dtype) / 2).requires_grad_() for shape in shapes][: 3 + reset_after]
    arguments = (
        *inputs,
        *[None] * (not reset_after),
        torch.randint(2, (time, 1, batch, 1)).to(dtype) if clears else None,
    )
    fast, slow = GruRecurrence.apply(*arguments), by_the_equations(*arguments)
    tolerance = {"atol": 1e-4, "rtol": 1e-3} if dtype == torch.float32 else {}
    torch.testing.assert_close(fast, slow, **tolerance)
    upstream = torch.randn_like(slow)
    torch.testing.assert_close(*(torch.autograd.grad(own, inputs, upstream) for own in (fast, slow)), **tolerance)


@pytest.mark.parametrize("kind", ["window", "rnn"])
@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_window_and_rnn_follow_their_equations_gradients_included(kind, activation):
    torch.manual_seed(0)
    core, phi = Core(2, CoreShape(kind, 5, size=3, activation=activation)).double(), getattr(torch, activation)
    inputs, keep, (layer,) = (
        torch.randn(9, 4, 2).double().requires_grad_(),
        (torch.rand(9, 4, 1) > 0.3).double(),
        core.layers,
    )
    past, states = torch.zeros(4, 6 if kind == "window" else 5).double(), []
    for x, kept in zip(inputs, keep, strict=True):
        past = past * kept
        past = torch.cat([past[:, 2:], x], 1) if kind == "window" else phi(layer.linear(x) + past @ layer.state_weight)
        states.append(phi(layer.linear(past)) if kind == "window" else past)
    fast, slow = core(inputs, None, keep)[0], torch.stack(states)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(
        *(torch.autograd.grad(own.square().sum(), [inputs, *core.parameters()]) for own in (fast, slow))
    )
    torch.testing.assert_close(core(inputs[4:], core(inputs[:4], None, keep[:4])[1], keep[4:])[0], slow[4:])


@pytest.mark.parametrize("sequential", [True, False])
def test_batches_are_runs_of_the_text(sequential):
    course = NextToken(
        np.arange(600), None, (0, 0), Architecture(CoreShape("gru", 1), [600], 0, False), 5, 20, sequential
    )
    batches = course.batches(np.random.default_rng(0), torch.device("cpu"))
    assert all(batch.shape == (6, 4) and (np.diff(batch, axis=0) % 600 == 1).all() for batch in batches)
    assert sorted(np.concatenate([batch[1:].ravel() for batch in batches])) == list(range(600))
    assert (batches[0][-1] == batches[1][0]).all() == sequential


def test_reset_after_gru_equals_torchs():
    torch.manual_seed(0)
    ours, theirs, inputs = Gru(3, 5), torch.nn.GRU(3, 5), torch.randn(6, 2, 3)
    with torch.no_grad():
        theirs.weight_ih_l0[:], theirs.bias_ih_l0[:] = ours.input_weight[0], ours.input_bias[0]
        theirs.weight_hh_l0[:], theirs.bias_hh_l0[:] = ours.state_weight[0].T, 0
        theirs.bias_hh_l0[10:] = ours.state_bias[0, 0]
    torch.testing.assert_close(ours([inputs]).squeeze(1), theirs(inputs)[0])


@pytest.mark.parametrize("bounds", [[7], [3, 5, 11]])
def test_clustered_softmax_is_a_distribution_and_its_fused_loss_has_the_plain_gradient(bounds):
    torch.manual_seed(0)
    softmax, hidden = ClusteredSoftmax(4, bounds).double(), torch.randn(20, 4).double().requires_grad_()
    targets = torch.randint(bounds[-1], (20,))
    every = torch.stack([softmax.distribution(row) for row in hidden])
    torch.testing.assert_close(every.exp().sum(1), torch.ones(20).double())
    plain, fused = -every[torch.arange(20), targets].sum(), softmax.loss(hidden, targets)
    torch.testing.assert_close(-softmax.log_probs(hidden, targets).sum(), plain)
    torch.testing.assert_close(fused, plain)
    torch.testing.assert_close(*(torch.autograd.grad(own, [hidden, *softmax.parameters()]) for own in (fused, plain)))


def test_batches_keep_their_token_budget_and_every_sentence():
    lengths = np.append(np.random.default_rng(0).integers(1, 30, 200), [500, 0])
    batches = by_token_budget(lengths, lengths, 64)
    assert sorted(np.concatenate(batches)) == list(range(201))
    assert all(len(rows) == 1 or len(rows) * lengths[rows].max() <= 64 for rows in batches)


class Climb:
    """The weight rises at every step, and dev likes it best near 0.25."""

    def __init__(self, loss=lambda weight: -weight):
        self.seen, self._loss = [], loss

    def batches(self, rng, device):
        return [torch.zeros(1, 1)]

    def tokens(self, batch):
        return 1

    def loss(self, network, batch, carried):
        return self._loss(network.weight.sum()), ()

    def examine(self, network):
        self.seen.append(network.weight.item())
        return -abs(self.seen[-1] - 0.25), {}


def zero_weight():
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(network.weight)
    return network


def test_training_stops_early_and_keeps_the_best_weights():
    network, course = zero_weight(), Climb()
    best = training.train(network, course, training.Schedule(40, 0.1, patience=2, average=False))
    assert network.weight.item() == course.seen[best - 1] == min(course.seen, key=lambda own: abs(own - 0.25))
    assert len(course.seen) == best + 2


def test_a_report_can_stop_training():
    course = Climb()
    training.train(zero_weight(), course, training.Schedule(40, 0.001), lambda progress: progress.epoch >= 3)
    assert len(course.seen) == 3


def test_divergence_is_an_error():
    with pytest.raises(SeqloomError, match="diverged"):
        training.train(zero_weight(), Climb(lambda weight: weight / 0), training.Schedule(2, 0.1))
