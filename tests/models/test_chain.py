"""The chain against a list of every path."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from seqloom.models import chain, devices, ragged
from seqloom.models.chain import sum_product
from seqloom.models.chain.layer import CrfLayer


def random_scores(seed, tags, lengths, spread=1.0, forbidden=0.0, edges=0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    offsets = ragged.offsets_of(np.array(lengths))
    emissions, transitions = rng.normal(0, spread, (offsets[-1], tags)), rng.normal(0, spread, (tags + 1, tags + 1))
    for scores in (emissions, transitions):
        scores[rng.random(scores.shape) < forbidden] = -np.inf
    inner = np.setdiff1d(np.arange(offsets[-1]), offsets)
    count = edges if len(inner) else 0
    tokens = np.sort(rng.choice(inner, count))
    scored = chain.Edges(tokens, *rng.integers(tags, size=(2, count)), rng.normal(0, spread, count))
    return chain.Scores(emissions.astype(dtype), offsets, transitions, scored)


small_chains = st.builds(
    random_scores,
    seed=st.integers(0, 10_000),
    tags=st.integers(1, 4),
    lengths=st.lists(st.integers(0, 4), min_size=1, max_size=3),
    spread=st.sampled_from([1.0, 30.0, 1000.0]),
    forbidden=st.sampled_from([0.0, 0.25]),
    edges=st.sampled_from([0, 4]),
)


@pytest.fixture(scope="module", params=["numba", "triton"])
def fused(request):
    return request.param == "triton" and bool(request.getfixturevalue("card"))


def rounding(scores):
    """The Triton back end works in float32, so its errors grow with the scores."""
    largest = max(np.abs(own[np.isfinite(own)]).max(initial=1) for own in (scores.emissions, scores.transitions))
    return 4e-6 * largest if scores.fused else 1e-8


def every_path(scores, sentence):
    """Each path's score, and the events on it: (tags, transitions, edges)."""
    emissions, offsets, transitions, edges, _ = scores
    first, last, edge = offsets[sentence], offsets[sentence + 1], emissions.shape[1]
    for path in itertools.product(range(edge), repeat=last - first):
        steps = list(itertools.pairwise([edge, *path, edge])) if path else []
        on = [
            e
            for e, (token, source, target, _) in enumerate(zip(*edges, strict=True))
            if first < token < last and steps[token - first] == (source, target)
        ]
        total = sum(emissions[first + t, tag] for t, tag in enumerate(path)) + sum(transitions[s] for s in steps)
        yield total + sum(edges.scores[on]), path, steps, on


@given(small_chains)
def test_partition_and_marginals_equal_enumeration(fused, scores):
    found = chain.posterior(scores := scores._replace(fused=fused))
    tokens, steps, edges = (np.zeros_like(part) for part in found[1:])
    for sentence, first in enumerate(scores.offsets[:-1]):
        paths = list(every_path(scores, sentence))
        log_z = logsumexp([total for total, *_ in paths])
        assert found.log_partition[sentence] == pytest.approx(log_z, abs=rounding(scores))
        for total, path, taken, on in paths if log_z > -np.inf else []:
            weight = np.exp(total - log_z)
            tokens[first + np.arange(len(path)), list(path)] += weight
            edges[on] += weight
            for step in taken:
                steps[step] += weight
    for ours, listed in zip(found[1:], (tokens, steps, edges), strict=True):
        np.testing.assert_allclose(ours, listed, atol=rounding(scores))


@given(small_chains)
def test_best_paths_equal_enumeration(fused, scores):
    best, best_totals = chain.best_paths(scores := scores._replace(fused=fused))
    paths, totals = chain.n_best(scores, 5)
    for sentence, (first, last) in enumerate(itertools.pairwise(scores.offsets)):
        listed = {path: total for total, path, *_ in every_path(scores, sentence)}
        ranked = [*sorted(listed.values(), reverse=True), *[-np.inf] * 5][:5]
        np.testing.assert_allclose(totals[:, sentence], ranked)
        assert (
            best_totals[sentence] == pytest.approx(ranked[0], abs=rounding(scores)) == listed[tuple(best[first:last])]
        )
        assert chain.path_scores(scores, best)[sentence] == pytest.approx(ranked[0])
        found = [tuple(path[first:last]) for path, total in zip(paths, ranked, strict=True) if total > -np.inf]
        assert len(set(found)) == len(found)
        np.testing.assert_allclose([listed[path] for path in found], ranked[: len(found)])


@pytest.mark.parametrize("tags", [2, 8, 17, 45, 130])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fast_passes_equal_plain_ones_on_long_ragged_batches(tags, dtype):
    scores = random_scores(tags, tags, [1, 3000 if tags < 50 else 60, 0, 17], spread=3, dtype=dtype)
    found = chain.posterior(scores)
    for sentence in (0, 1, 3):
        own = slice(*scores.offsets[sentence : sentence + 2])
        log_z, marginals, *_ = sum_product.in_log_space(scores.emissions[own], scores.transitions, *chain.NO_EDGES)
        assert found.log_partition[sentence] == pytest.approx(log_z)
        np.testing.assert_allclose(found.marginals[own], marginals, atol=1e-5)
    paths, totals = chain.best_paths(scores)
    np.testing.assert_allclose(totals, chain.n_best(scores, 1)[1][0], rtol=1e-6)
    np.testing.assert_allclose(totals, chain.path_scores(scores, paths), rtol=1e-6)


@pytest.mark.parametrize(
    ("tags", "longest", "edges"), [(2, 1000, 0), (17, 40, 30), (45, 20, 0), (64, 9, 0), (130, 6, 50), (300, 3, 9)]
)
def test_triton_equals_numba_on_long_ragged_batches(card, tags, longest, edges):
    scores = random_scores(tags, tags, [1, longest, 0, 5], 3, 0.2 * (tags > 2), edges, np.float32)
    for ours, theirs in zip(chain.posterior(scores._replace(fused=True)), chain.posterior(scores), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-5)
    for ours, theirs in zip(chain.best_paths(scores._replace(fused=True)), chain.best_paths(scores), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_the_fused_layer_equals_the_plain_one_under_any_mask_and_mixed_precision(card):
    torch.manual_seed(0)
    allowed, mask, tags = torch.rand(7, 7) > 0.2, torch.rand(5, 8) > 0.3, torch.full((5, 8), -100)
    plain, fused = CrfLayer(6, allowed), CrfLayer(6, allowed, fused=True).to(card)
    torch.nn.init.normal_(plain.transitions)
    fused.load_state_dict(plain.state_dict())
    mask[2], emissions = False, torch.randn(5, 8, 6).bfloat16()
    tags[mask] = torch.tensor([*itertools.chain(*plain.decode(emissions.flip(0), mask))])
    emissions[~mask] = torch.nan

    def answers(layer, emissions, tags, mask):
        with torch.autocast(emissions.device.type, torch.bfloat16):
            loss = layer(emissions.requires_grad_(), tags, mask)
        gradients = torch.autograd.grad(loss, [emissions, layer.transitions])
        return loss, gradients, layer.marginals(emissions, mask), layer.decode(emissions, mask)

    ours = answers(fused, *(own.to(card, copy=True) for own in (emissions, tags, mask)))
    torch.testing.assert_close(ours, answers(plain, emissions, tags, mask), check_device=False)


@given(seed=st.integers(0, 10_000), tags=st.integers(1, 3), partial=st.booleans())
def test_layer_loss_and_gradients_equal_enumeration(fused, seed, tags, partial):
    torch.manual_seed(seed)
    layer = CrfLayer(tags).double()
    torch.nn.init.normal_(layer.transitions)
    emissions = torch.randn(3, 4, tags, dtype=torch.float64, requires_grad=True)
    lengths, gold = [4, 1, 3], torch.randint(tags, (3, 4))
    allowed = torch.nn.functional.one_hot(gold, tags).bool() | (partial & (torch.rand(3, 4, 1) < 0.5))

    listed = 0
    for row, length in enumerate(lengths):
        paths, times = torch.tensor(list(itertools.product(range(tags), repeat=length))), torch.arange(length)
        framed = torch.nn.functional.pad(paths, (1, 1), value=tags)
        totals = emissions[row, times, paths].sum(1) + layer.transitions[framed[:, :-1], framed[:, 1:]].sum(1)
        listed += totals.logsumexp(0) - totals[allowed[row, times, paths].all(1)].logsumexp(0)

    expected = listed, *torch.autograd.grad(listed / 2, (emissions, layer.transitions))
    devices.place(layer, "triton" if fused else "cpu")
    given = emissions, allowed if partial else gold, torch.arange(4) < torch.tensor(lengths)[:, None]
    loss = layer(*(own.to(layer.transitions.device) for own in given))
    found = loss.double(), *torch.autograd.grad(loss / 2, (emissions, layer.transitions))
    torch.testing.assert_close(found, expected, check_device=False, rtol=0, atol=1e-5 if fused else 1e-7)


def test_layer_never_decodes_a_forbidden_transition():
    allowed = torch.ones(3, 3, dtype=torch.bool)
    allowed[1, 1] = False
    layer, emissions = CrfLayer(2, allowed), torch.tensor([[[0.0, 3.0], [0.0, 2.0], [0.0, 3.0]]])
    assert layer.decode(emissions) == [[1, 0, 1]]
    assert layer.decode(emissions, torch.tensor([[True, False, False]])) == [[1]]
    torch.testing.assert_close(layer.marginals(emissions).sum(-1), torch.ones(1, 3))
    with pytest.raises(ValueError, match="Tags must lie"):
        layer(emissions, torch.tensor([[0, 2, 0]]))
