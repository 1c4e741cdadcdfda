"""The same answers as other libraries, where those are installed."""

import numpy as np
import pytest
import torch

import seqloom
from seqloom.models import chain
from seqloom.models.hmm import Counts, HiddenMarkov, baum_welch


@pytest.mark.parametrize(("l1", "l2"), [(0, 0.5), (0.3, 0.1)])
def test_lbfgs_finds_crfsuites_model(tmp_path, l1, l2):
    crfsuite, rng = pytest.importorskip("pycrfsuite"), np.random.default_rng(0)
    words = [[*rng.choice([*"abcde"], rng.integers(1, 7))] for _ in range(80)]
    labels = [["XYZ"[(ord(word) + (rng.random() < 0.3)) % 3] for word in own] for own in words]

    def attributes(own):  # the peer has no weights for starts and ends
        return [[word, *["first"] * (at == 0), *["last"] * (at == len(own) - 1)] for at, word in enumerate(own)]

    every = {"feature.possible_states": True, "feature.possible_transitions": True}
    trainer = crfsuite.Trainer("lbfgs", {"c1": l1, "c2": l2, "delta": 1e-9, **every}, verbose=False)
    peer = crfsuite.Tagger()
    for own, tags in zip(words, labels, strict=True):
        trainer.append(attributes(own), tags)
    trainer.train(str(tmp_path / "model"))
    peer.open(str(tmp_path / "model"))
    for found in seqloom.Crf.fit(words, labels, templates=["word[0]"], l1=l1, l2=l2, tolerance=1e-8).tag(words):
        peer.set(attributes(found.tokens))
        assert found.probability == pytest.approx(peer.probability(found.tags), abs=3e-3)


def test_the_layer_agrees_with_pytorch_crf():
    torch.manual_seed(0)
    ours, peer = seqloom.CrfLayer(5), pytest.importorskip("torchcrf").CRF(5, batch_first=True)
    with torch.no_grad():
        ours.transitions[:-1, :-1] = peer.transitions
        ours.transitions[-1, :-1], ours.transitions[:-1, -1] = peer.start_transitions, peer.end_transitions
    emissions, tags = torch.randn(3, 6, 5, requires_grad=True), torch.randint(5, (3, 6))
    mask = torch.arange(6) < torch.tensor([[6], [1], [4]])
    losses = ours(emissions, tags, mask), -peer(emissions, tags, mask)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(own, emissions) for own in losses))
    assert ours.decode(emissions, mask) == peer.decode(emissions, mask)


def test_viterbi_and_baum_welch_agree_with_hmmlearn():
    peer = pytest.importorskip("hmmlearn.hmm").CategoricalHMM(4, n_iter=1, init_params="")
    rng = np.random.default_rng(0)
    symbols, offsets, steps = rng.integers(6, size=300), np.arange(0, 301, 20), rng.dirichlet(np.ones(4), 5)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = steps[-1], steps[:-1], rng.dirichlet(np.ones(6), 4)
    ours = HiddenMarkov.estimate(Counts(peer.emissionprob_.T.copy(), np.ones((5, 5))))
    ours.transitions[:, :-1], ours.transitions[:, -1] = np.log(steps), 0  # the peer has no end state
    data = symbols[:, None], np.diff(offsets)
    assert chain.best_paths(ours.scores(symbols, offsets))[1].sum() == pytest.approx(peer.decode(*data)[0])
    after, log_likelihood = next(baum_welch(ours, symbols, offsets))
    assert log_likelihood == pytest.approx(peer.score(*data))
    np.testing.assert_allclose(np.exp(after.emissions.T), peer.fit(*data).emissionprob_, rtol=1e-4)
