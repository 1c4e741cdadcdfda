import itertools
import math
from collections import Counter

import numpy as np
import pytest

import seqloom

SMALL = {"hidden": 16, "epochs": 3}
KINDS = {
    "unigram": ("Laplace", {"order": 1}),
    "laplace": ("Laplace", {"order": 3}),
    "gru": ("Gru", SMALL),
    "gru-before": ("Gru", SMALL | {"reset": "before", "layers": 2, "tied": False, "shortlist": 9}),
}


@pytest.fixture(
    scope="module", params=[(kind, context) for kind in KINDS for context in ("sentence", "stream")], ids="-".join
)
def model(request, toy, held_out):
    (name, settings), context = KINDS[request.param[0]], request.param[1]
    return getattr(seqloom, name).fit(
        [*toy.lines, "once <s> only </s> <unk>"], held_out.lines, context=context, **settings
    )


@pytest.mark.parametrize("prompt", ["", "the", "the old dog saw", "never seen", "a <s> </s> the"])
def test_next_token_probabilities_sum_to_one(model, prompt):
    assert sum(dict(model.next_tokens(prompt, len(model.vocabulary))).values()) == pytest.approx(1, abs=1e-5)


def test_a_score_is_the_product_of_next_token_probabilities(model):
    words, size = ["the", "zebra", "saw", "Oslo"], len(model.vocabulary)
    steps = [
        dict(model.next_tokens(" ".join(words[:at]), size))[token]
        for at, token in enumerate(["the", "<unk>", "saw", "Oslo", "</s>"])
    ]
    (found,) = model.score([" ".join(words)])
    assert (found.tokens, found.oov) == (5, 1)
    assert found.log_prob == pytest.approx(np.log(steps).sum(), abs=1e-4)
    assert found.perplexity == pytest.approx(math.exp(-found.log_prob / 5))


@pytest.mark.parametrize("size", [1, 7])
def test_scores_do_not_change_with_batch_size(model, held_out, size):
    lines = [*held_out.lines[:20], "", "the " * 300]
    blocks = model.score_blocks(lines[first : first + size] for first in range(0, len(lines), size))
    assert [own.log_prob for block in blocks for own in block] == pytest.approx(
        [own.log_prob for own in model.score(lines)], rel=1e-5
    )


def test_only_stream_context_looks_at_earlier_lines(model):
    alone, after = (model.score([*before, "the dog"])[-1].log_prob for before in ([], ["Red Cross"]))
    assert (abs(alone - after) > 1e-5) == (model.recipe.context == "stream" and getattr(model, "order", 9) > 2)


def test_a_reloaded_model_predicts_the_same(model, held_out, tmp_path):
    model.save(tmp_path / "model")
    loaded = seqloom.load(tmp_path / "model")
    assert loaded.score(held_out.lines) == model.score(held_out.lines)
    assert loaded.generate("the", seed=1) == model.generate("the", seed=1)
    assert {path.suffix for path in (tmp_path / "model").rglob("*.*")} == {".json", ".parquet", ".safetensors"}


def test_greedy_generation_takes_the_likeliest_token(model):
    best = next(token for token, _ in model.next_tokens("the") if token not in ("<unk>", "</s>"))
    greedy = model.generate("the", temperature=0, max_tokens=1)
    assert greedy.removeprefix("the").strip() == best
    assert greedy == model.generate("the", top_k=1, max_tokens=1) == model.generate("the", top_p=1e-6, max_tokens=1)


def test_laplace_follows_its_formula(toy):
    padded = [["<s>", *words, "</s>"] for words in toy.words]
    pairs, contexts = (
        Counter(pair for own in padded for pair in itertools.pairwise(own)),
        Counter(word for own in padded for word in own[:-1]),
    )
    outcomes = len({word for words in toy.words for word in words}) + 2
    path = ["<s>", "the", "Oslo", "<unk>", ".", "</s>"]
    expected = sum(
        math.log((pairs[pair] + 0.5) / (contexts[pair[0]] + 0.5 * outcomes)) for pair in itertools.pairwise(path)
    )
    assert seqloom.Laplace.fit(toy.words, k=0.5).score([["the", "Oslo", "zebra", "."]])[0].log_prob == pytest.approx(
        expected
    )


def test_k_is_the_best_on_dev(toy, held_out):
    dev = [*held_out.lines, "dog the saw a"]
    chosen = seqloom.Laplace.fit(toy.lines, dev, order=3)
    others = [seqloom.Laplace.fit(toy.lines, order=3, k=chosen.k * factor) for factor in (0.5, 2)]
    assert min([*others, chosen], key=lambda own: own.evaluate(dev).scores["perplexity"]) is chosen


def test_gru_learns_and_is_seeded(toy, held_out):
    first, again, other = (
        seqloom.Gru.fit(toy.lines, hidden=32, epochs=8, seed=seed).evaluate(held_out.lines).scores for seed in (0, 0, 1)
    )
    assert first == again != other
    assert (
        first["perplexity"] < seqloom.Laplace.fit(toy.lines, order=1).evaluate(held_out.lines).scores["perplexity"] / 2
    )
