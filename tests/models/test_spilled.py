import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqloom.models import paging
from seqloom.models.neural import language_model
from seqloom.models.neural.cores import CoreShape
from seqloom.models.ngrams import kneser_ney, spilled


def arrays(model):
    return [*(own for level in model.levels for own in level), *model.log_probs, *model.backoffs]


def assert_same(stream, start, order, thresholds, folder, memory):
    plain = kneser_ney.estimate(stream, start, order, thresholds)
    found = spilled.estimate(lambda size: paging.pieces(stream, size), start, order, thresholds, folder, memory)
    assert found.discounts == plain.discounts
    for own, expected in zip(arrays(found.model), arrays(plain.model), strict=True):
        np.testing.assert_array_equal(own, expected)
    found.model.window = 1 + memory // 1000
    np.testing.assert_array_equal(found.model.score(stream[::-1].copy()), plain.model.score(stream[::-1].copy()))


@given(
    sentences=st.lists(st.lists(st.integers(2, 5), max_size=6), min_size=1, max_size=12),
    by_sentence=st.booleans(),
    order=st.integers(1, 6),
    thresholds=st.sampled_from([(), (0, 1), (0, 0, 2)]),
    memory=st.sampled_from([1, 900, 3000, 10**6]),
)
def test_estimation_on_disk_gives_the_same_arrays(tmp_path_factory, sentences, by_sentence, order, thresholds, memory):
    ids = [7 if by_sentence else 1, *(word for own in sentences for word in [*own, 1, *[7] * by_sentence])]
    assert_same(np.array(ids, np.int32), 7, order, thresholds, tmp_path_factory.mktemp("spilled"), memory)


@pytest.mark.parametrize("kind", [np.int32, np.int64])
def test_a_skewed_text_with_the_wide_types_of_a_corpus_past_2_to_the_32(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(spilled, "index_type", lambda size: np.dtype(kind))
    stream = np.random.default_rng(0).zipf(1.4, 60_000).clip(1, 2999).astype(np.int32)
    assert_same(stream, 3000, 5, (), tmp_path, 500_000)


def test_positions_and_counts_past_2_to_the_32(tmp_path):
    from seqloom.models.ngrams import buckets, trie

    far = 2**32 + 5
    with (tmp_path / "sparse").open("wb") as stream:
        stream.truncate(far)
    spool = paging.Spool(tmp_path / "sparse", np.uint8)
    spool.rows = far
    spool.append(np.array([7, 8], np.uint8))
    assert spool.read(far, 9).tolist() == [7, 8] and trie.index_type(far) == np.int64
    assert buckets._ranges(np.array([far, 3, far, 1, 1]), 10) == [0, 1, 2, 3, 5]
    counts, zeros = np.array([3 * far, far]), np.zeros(2, np.int64)
    probs, _ = kneser_ney.smooth(np.array([0, 2]), counts, counts > 0, zeros, None, np.array([0.5], np.float32))
    np.testing.assert_allclose(probs, [0.75, 0.25], rtol=1e-6)


@pytest.mark.parametrize("sequential", [True, False])
@pytest.mark.parametrize("by_sentence", [True, False])
def test_a_long_text_is_shuffled_across_its_length_and_read_once(monkeypatch, sequential, by_sentence):
    monkeypatch.setattr(language_model, "WINDOW_TOKENS", 4096)
    text = np.arange(1, 20_001, dtype=np.int32)
    text[9::10] = 0
    architecture = language_model.Architecture(CoreShape("gru", 4), [20_001], 0, by_sentence)
    course = language_model.NextToken(text, None, (0, 0), architecture, 8, 32, sequential)
    batches = course.batches(np.random.default_rng(0), "cpu")
    words = np.concatenate([batch[1:].ravel() for batch in batches])
    words = words[words > 0]
    assert len(set(words)) == len(words) > 0.995 * 18_000 and np.ptp(words[:2000]) > 15_000
    np.testing.assert_array_equal(
        course.batches(np.random.default_rng(0), "cpu")[len(batches) - 9], batches[len(batches) - 9]
    )
