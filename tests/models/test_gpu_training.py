"""The training loop's GPU branches against the same training on the CPU."""

import copy
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from seqloom.models import devices, ragged
from seqloom.models.neural import forecaster, language_model, layers, tagger, training
from seqloom.models.neural.cores import CoreShape
from seqloom.models.neural.gradients import Gradients
from seqloom.settings.errors import InputError, SeqloomError

SCHEDULE = training.Schedule(2, 0.3, precision="float32", optimizer="sgd")


def language(kind="gru", reset="after", by_sentence=False, dropout=0.0):
    core = CoreShape(kind, 8, 1, reset, dropout=dropout, weight_dropout=dropout)
    shape, text = language_model.Architecture(core, [3, 6, 9], 0, by_sentence), np.arange(70, dtype=np.int32) ** 2 % 9
    return language_model.LanguageNetwork(shape), language_model.NextToken(text[:50], text[50:], (0, 0), shape, 3, 15)


def tagging(partial_labels=False):
    rng, offsets = np.random.default_rng(0), ragged.offsets_of(np.array([1, 2, 2, 3, 5, 5, 2, 1, 3, 5]))
    spellings, tokens = ragged.offsets_of(np.array([1, 4, 24, 2])), offsets[-1]
    data = rng.integers(7, size=(tokens, 2), dtype=np.int32), offsets, rng.integers(4, size=tokens, dtype=np.int32)
    data = tagger.Encoded(*data, rng.integers(5, size=(31, tagger.WINDOW)), spellings, np.arange(4, dtype=np.int32))
    gold = rng.integers(3, size=tokens, dtype=np.int32)
    gold = (np.eye(3, dtype=bool)[gold] | (rng.random((tokens, 1)) < 0.3)) if partial_labels else gold
    network = tagger.TaggerNetwork(tagger.Architecture(7, 5, 3, 4, 6, 5, vectors=(4, 2)), np.ones((4, 4), bool))
    return network, tagger.Labelling(data, gold, np.zeros(7), 10, (data, lambda scores: (scores.emissions.std(), {})))


def forecasting():
    network = forecaster.ForecastNetwork(CoreShape("gru", 4, reset="before"), 3, 2)
    return network, forecaster.NextValues(np.sin(np.arange(30.0)), 22, 2, 8)


CASES = {
    "gru": language,
    "gru by sentence": partial(language, by_sentence=True),
    "reset before": partial(language, reset="before"),
    "rnn": partial(language, "rnn", by_sentence=True),
    "window": partial(language, "window", by_sentence=True),
    "tagger": tagging,
    "partial labels": partial(tagging, True),
    "forecaster": forecasting,
}


def trained(case, device="cpu", fused=False, change=lambda course: None):
    torch.manual_seed(0)
    network, course = case()
    course.few_shapes = fused
    change(course)
    devices.place(network, "triton") if fused else network.to(device)
    heard = []
    training.train(network, course, SCHEDULE, heard.append)
    return network.cpu().state_dict(), [step.metrics for step in heard if step.metrics]


def assert_same_training(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)  # cuDNN multiplies float32 as TF32


@pytest.fixture(autouse=True)
def own_kernels(monkeypatch):
    monkeypatch.setattr(layers, "cudnn_is_faster", lambda *sizes: False)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_training_on_a_gpu_equals_training_on_the_cpu(gpu, case, fused):
    expected = trained(CASES[case])
    assert_same_training(trained(CASES[case], gpu(), fused), expected)


def test_each_replay_of_a_graph_draws_new_dropout(gpu):
    card, (network, course) = gpu(), language(dropout=0.5)
    devices.place(network, "triton")
    gradients = Gradients(list(network.parameters()), partial(course.loss, network), False, replays=True)
    batch = course.batches(np.random.default_rng(0), card)[0]
    assert len({gradients(batch, ())[0].item() for _ in range(3)}) == 3 and len(gradients.compute.recordings) == 1


@pytest.mark.parametrize("case", CASES)
def test_a_step_touches_no_tensor_of_the_host(card, monkeypatch, case):
    """A meta tensor has a shape and no values, so reading one fails too."""

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), named=None):
            check(operator, *arguments)
            return operator(*arguments, **named or {})

    def check(*arguments, **named):
        assert all(own.is_meta or not own.ndim for own in tree_leaves(arguments) if torch.is_tensor(own)), arguments[0]

    network, course = CASES[case]()
    devices.place(network, "triton")
    batch = course.batches(np.random.default_rng(0), torch.device("meta"))[0]
    monkeypatch.setattr("triton.runtime.KernelInterface.__getitem__", lambda kernel, grid: check)
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **named: nullcontext())
    monkeypatch.setattr(devices, "product_dtype", lambda weight: weight.dtype)
    parameters = list(network.to("meta").parameters())
    with Watch():
        _, gradients, _ = Gradients(parameters, partial(course.loss, network), False, False)(batch, ())
    assert [own.shape for own in gradients] == [own.shape for own in parameters]


def with_room_for(lanes):
    def limit(course):
        def loss(network, batch, carried):
            result = plain(network, batch, carried)
            if batch.shape[1] > lanes:
                raise torch.OutOfMemoryError
            return result

        plain, course.loss = course.loss, loss

    return limit


@pytest.mark.parametrize(("case", "fused"), [("gru", False), ("gru", True), ("window", False), ("tagger", False)])
def test_running_out_of_memory_keeps_the_effective_batch(gpu, case, fused):
    expected = trained(CASES[case])
    assert_same_training(trained(CASES[case], gpu(), fused, with_room_for(2)), expected)


def test_memory_too_small_for_one_lane_is_an_error():
    with pytest.raises(InputError, match="does not hold even one sequence of 4 steps"):
        trained(language, change=with_room_for(0))


def test_a_loss_that_is_not_finite_stops_training_at_once():
    (network, course), heard = language(), []
    course.log_shares = np.nan, 0
    with pytest.raises(SeqloomError, match="diverged in epoch 1"):
        training.train(copy.deepcopy(network), course, SCHEDULE, heard.append)
    assert not heard


def test_buckets_are_few_and_keep_every_token():
    lengths = np.random.default_rng(0).geometric(0.06, 3000)
    grids = [tagger.grid_of(ragged.offsets_of(lengths), own) for own in tagger.by_token_budget(lengths, lengths, 512)]
    padded = tagger.bucketed(grids, 512)
    assert len({own.shape for own in padded}) <= 16 < len({own.shape for own in grids})
    assert sum(own.size for own in padded) < 1.6 * lengths.sum()
    assert all(np.array_equal(own[own >= 0], grid[grid >= 0]) for own, grid in zip(padded, grids, strict=True))
