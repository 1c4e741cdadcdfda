from itertools import islice

import numpy as np
import pytest
from scipy.optimize import minimize

from seqloom.models import chain, ragged
from seqloom.models.hmm import Counts, HiddenMarkov, baum_welch
from seqloom.models.keys import KeyIndex
from seqloom.models.linear import lbfgs, rows
from seqloom.models.linear.model import ANY, Examples, Firings, Linear


def random_problem(tags, sentences=6, seed=0):
    rng = np.random.default_rng(seed)
    offsets = ragged.offsets_of(rng.integers(2, 7, sentences))
    attributes = (rng.integers(4, size=(offsets[-1], 3)) + np.arange(0, 12, 4)).astype(np.int32)
    attributes[rng.random(attributes.shape) < 0.1] = -1
    seen = np.packbits(rng.random((12, tags)) < 0.4, axis=1, bitorder="little")
    model = Linear.blank(seen, rng.random(12) < 0.5, np.zeros((tags + 1, tags + 1)), functions=2)
    model.parameters[:] = rng.normal(size=len(model.parameters))
    firings = Firings(*map(np.array, ([0, 1, 1], [ANY, 0, ANY], [1, 1, 0], [0, 1, 0], [1.0, 2.0, -0.5])))
    return model, Examples(attributes, offsets, rng.integers(tags, size=offsets[-1]), firings)


def dense_rows(model, values):
    table = np.zeros((len(model.pointers), model.size))  # the last row is for attribute -1
    table[model.owners(), model.tags] = values
    return table


@pytest.mark.parametrize("tags", [2, 16, 21])
def test_emissions_are_the_sum_of_the_attributes_rows(tags):
    model, examples = random_problem(tags)
    expected = dense_rows(model, model.weights)[examples.attributes].sum(1)
    np.testing.assert_allclose(model.scores(examples._replace(firings=None)).emissions, expected, atol=1e-5)


@pytest.mark.parametrize("tags", [3, 18])
@pytest.mark.parametrize("partial", [False, True])
def test_gradient_equals_finite_differences(tags, partial):
    model, examples = random_problem(tags)
    if partial:
        examples = examples._replace(
            gold=(examples.gold[:, None] == np.arange(tags)) | (examples.attributes[:, :1] == 1)
        )
    _, gradient = model.loss_and_gradient(examples)
    for step in np.eye(len(gradient), dtype=np.float32) / 100:
        above, below = (model.having(model.parameters + own).loss_and_gradient(examples)[0] for own in (step, -step))
        assert gradient @ step == pytest.approx((above - below) / 2, abs=3e-5)


def test_blocks_and_threads_add_up_to_the_whole():
    model, examples = random_problem(40, sentences=9000)
    value, gradient = model.loss_and_gradient(examples)
    whole, _ = model.loss(examples, parallel=False)
    table = np.zeros((13, 40))
    np.add.at(table, examples.attributes, whole.emissions[:, None])
    assert value == pytest.approx(whole.value)
    np.testing.assert_allclose(gradient[: len(model.tags)], table[model.owners(), model.tags], rtol=1e-3, atol=1e-2)


def test_adagrad_step_follows_its_formula():
    model, examples = random_problem(19)
    errors = np.random.default_rng(0).normal(size=(len(examples.attributes), 19)).astype(np.float32)
    weights, squares = dense_rows(model, model.weights), dense_rows(model, 1) + 1e-9
    for attributes, error in zip(examples.attributes, errors, strict=True):
        squares[attributes] += error**2
        weights[attributes] -= 0.5 * error / np.sqrt(squares[attributes])
    rows.descend(
        examples.attributes,
        model.pointers,
        model.tags,
        errors,
        model.weights,
        np.ones_like(model.weights),
        np.float32(0.5),
    )
    np.testing.assert_allclose(model.weights, weights[model.owners(), model.tags], atol=1e-4)


def test_pruning_drops_only_small_weights():
    model, _ = random_problem(20)
    pruned, kept = model.pruned(1.9, np.arange(12))
    before, after = dense_rows(model, model.weights), np.zeros((13, 20))
    after[kept] = dense_rows(pruned, pruned.weights)[:-1]
    assert len(pruned.weights) < len(model.weights)
    assert ((after == before) | ((after == 0) & (abs(before) <= 1.9))).all()


@pytest.mark.parametrize(("l1", "l2"), [(0, 0.5), (0.4, 0.05)])
def test_lbfgs_reaches_the_optimum_that_scipy_finds(l1, l2):
    model, examples = random_problem(3, sentences=20)
    size = len(model.parameters)

    def loss(x):
        return model.having(x.astype(np.float32)).loss_and_gradient(examples)

    def split_in_signs(both):  # x = plus - minus makes the L1 penalty smooth
        x = both[:size] - both[size:]
        value, gradient = loss(x)
        return value + l2 * x @ x + l1 * both.sum(), np.concatenate(
            [gradient + 2 * l2 * x, -gradient - 2 * l2 * x]
        ) + l1

    *_, (found, value) = lbfgs.minimize(loss, np.zeros(size, np.float32), l1, l2, np.ones(size, np.float32), 1e-7)
    assert value == pytest.approx(
        minimize(split_in_signs, np.zeros(2 * size), jac=True, bounds=[(0, None)] * 2 * size).fun, abs=2e-3
    )
    assert (found == 0).sum() > 5 * bool(l1)


def test_key_index_numbers_keys_as_a_dict_would():
    rng, index, plain = np.random.default_rng(0), KeyIndex(), {}
    pool = rng.integers(2**64, size=5000, dtype=np.uint64)
    for size in (1, 10, 3000, 3000):
        keys = rng.choice(pool, size)
        assert index.add(keys).tolist() == [plain.setdefault(key, len(plain)) for key in keys.tolist()]
    assert KeyIndex(index.keys).find(pool).tolist() == [plain.get(key, -1) for key in pool.tolist()]


def test_baum_welch_uses_the_expected_counts_and_never_lowers_the_likelihood():
    rng = np.random.default_rng(0)
    offsets = ragged.offsets_of(rng.integers(1, 20, 9000))
    symbols, model = rng.zipf(2, offsets[-1]) % 9, HiddenMarkov.estimate(Counts(rng.random((9, 4)), rng.random((5, 5))))
    counts, total = model.expected_counts(symbols, offsets)
    whole = chain.posterior(model.scores(symbols, offsets))
    np.testing.assert_allclose(counts.emissions, np.eye(9)[symbols].T @ whole.marginals, rtol=1e-5)
    np.testing.assert_allclose(counts.transitions, whole.transitions, rtol=1e-5)
    likelihoods = [own for _, own in islice(baum_welch(model, symbols, offsets), 6)]
    assert likelihoods[0] == total == pytest.approx(whole.log_partition.sum())
    assert (np.diff(likelihoods) > 0).all()
