import itertools
import math
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqloom
from seqloom.corpus.tokenizers import model_tokens, tokenize_line
from seqloom.predictors.language.text import prepare
from seqloom.settings.data import Recipe

SMALL = {"hidden": 16, "epochs": 3}
KINDS = {
    "unigram": ("Laplace", {"order": 1}),
    "laplace": ("Laplace", {"order": 3}),
    "kneser-ney": ("KneserNey", {"order": 4}),
    "kneser-ney-1": ("KneserNey", {"order": 1}),
    "count-pruned": ("KneserNey", {"prune": [0, 1, 3]}),
    "entropy-pruned": ("KneserNey", {"max_ngrams": 400}),
    "closed": ("KneserNey", {"vocabulary": ["the", "saw", "Oslo", "Red", "Cross", "dog", "unused"]}),
    "window": ("Window", SMALL | {"layers": 2, "batching": "random"}),
    "rnn": ("Rnn", SMALL),
    "mix": None,
    "merged": None,
    "gru": ("Gru", SMALL),
    "gru-before": ("Gru", SMALL | {"reset": "before", "layers": 2, "tied": False, "shortlist": 9}),
}


@pytest.fixture(
    scope="module", params=[(kind, context) for kind in KINDS for context in ("sentence", "stream")], ids="-".join
)
def model(request, toy, held_out):
    kind, context = request.param
    if KINDS[kind] is None:
        other = (
            seqloom.Gru.fit(toy.lines, context=context, **SMALL)
            if kind == "mix"
            else seqloom.KneserNey.fit(["a new text", "the text"], order=2, context=context)
        )
        mix = seqloom.Mix.of(
            [seqloom.KneserNey.fit([*toy.lines, "own words"], order=3, context=context), other], weights=[3, 1]
        )
        return mix if kind == "mix" else mix.as_backoff()
    name, settings = KINDS[kind]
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


def test_documents_are_read_apart_and_unknown_words_pay_for_their_spelling(model):
    documents = ["the dog saw Oslo\n\nRed Cross", "", None, "the dog", "qwzx vbnmk"]
    found = model.fluency(documents)
    assert found["tokens"].to_list() == [8, 0, 0, 3, 3] and found["perplexity"].null_count() == 2
    assert found["perplexity"][3] == pytest.approx(model.score(["the dog"])[0].perplexity, rel=1e-5)
    assert found["perplexity"][4] > 1000 * found["perplexity"][0]


def test_per_token_scores_add_up(model):
    (found,) = model.score(["the zebra"], per_token=True)
    assert [token for token, _ in found.token_log_probs] == ["the", "zebra", "</s>"]
    assert sum(own for _, own in found.token_log_probs) == pytest.approx(found.log_prob)


def test_only_stream_context_looks_at_earlier_lines(model):
    alone, after = (model.score([*before, "the dog"])[-1].log_prob for before in ([], ["Red Cross"]))
    if model.recipe.context == "sentence":
        assert alone == pytest.approx(after, abs=1e-5)
    elif not hasattr(model, "order"):
        assert alone != pytest.approx(after, abs=1e-5)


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
    pairs = Counter(pair for own in padded for pair in itertools.pairwise(own))
    contexts = Counter(word for own in padded for word in own[:-1])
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


@pytest.mark.parametrize("name", ["Window", "Rnn", "Gru"])
def test_networks_learn_and_are_seeded(name, toy, held_out):
    first, again, other = (
        getattr(seqloom, name).fit(toy.lines, hidden=32, epochs=5, seed=seed).evaluate(held_out.lines).scores
        for seed in (0, 0, 1)
    )
    assert first == again != other
    assert (
        first["perplexity"] < seqloom.Laplace.fit(toy.lines, order=1).evaluate(held_out.lines).scores["perplexity"] / 2
    )


def test_a_smaller_vocabulary_wins_in_perplexity_but_not_in_bits_per_character(toy, held_out):
    full, small = (
        seqloom.KneserNey.fit(toy.lines, vocabulary=own).evaluate(held_out.lines).scores
        for own in (None, {"max_size": 5})
    )
    assert small["perplexity"] < full["perplexity"] and small["bits_per_character"] > full["bits_per_character"]


PIECES = [
    "a",
    "É",
    "e\u0301",
    "ﬁ",
    "中",
    "1.5",
    ",",
    " ",
    " ",
    "\t",
    "\xa0",
    "\u3000",
    "\x1f",
    "\r",
    "<s>",
    "</s>",
    "<unk>",
    "abcdefgh",
]


@given(
    st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), min_size=1, max_size=5),
    st.sampled_from(["whitespace", "word"]),
    st.sampled_from([{}, {"lowercase": True, "width": True}, {"letters_only": True}]),
)
def test_cutting_by_chunk_equals_cutting_every_line(lines, tokenizer, normalize):
    recipe, frame = Recipe(tokenizer=tokenizer, normalize=normalize), pl.DataFrame({"text": lines})
    for found in (prepare(lines, recipe), prepare(frame, recipe)):
        assert found.nested(found.words.strings()) == frame.select(model_tokens(frame, recipe)).to_series().to_list()


def test_many_long_and_short_chunks_are_told_apart():
    rng = np.random.default_rng(0)
    lines = [" ".join(f"{'long-prefix-' * (n % 3)}{n}" for n in row) for row in rng.zipf(1.3, (9000, 9)).tolist()]
    found = prepare(lines, Recipe(tokenizer="whitespace"))
    assert found.nested(found.words.strings()) == [line.split() for line in lines]
    assert found.words.values == list(dict.fromkeys(" ".join(lines).split()))


@given(
    st.lists(st.sampled_from([*"ab7_ .,:'’-\t\x1c\xa0中é\u0301\n", "<unk>", "<s>", "</s>"])).map("".join),
    st.sampled_from(["whitespace", "word", "char"]),
    st.sampled_from([{}, {"lowercase": True}, {"width": True}]),
)
@settings(max_examples=400)
def test_one_line_is_cut_as_a_batch_is(line, tokenizer, normalize):
    recipe = Recipe.parse({"tokenizer": tokenizer, "normalize": normalize}).settled()
    frame = pl.DataFrame({"text": [line]})
    assert tokenize_line(line, recipe) in (None, frame.select(model_tokens(frame, recipe)).item().to_list())


def test_one_line_scores_as_it_does_in_a_batch(model, held_out):
    for line in (held_out.lines[0], "the <unk> never-seen dog\n", ""):
        alone, first = model.score([line])[0], model.score([line, "the dog"])[0]
        assert alone.to_dict() == pytest.approx(first.to_dict(), rel=1e-5)


def test_a_model_of_tokenized_text_finds_raw_text_as_fluent():
    model = seqloom.KneserNey.fit(["the U.S. dog , did n't bark ."] * 3, tokenizer="whitespace")
    found = model.fluency(["the U.S. dog , did n't bark .", "the U.S. dog, did n't bark.", "", "中文"])
    assert found.row(0) == found.row(1) and found["oov"].to_list() == [0, 0, 0, 2]
    assert model.fluency([]).is_empty()
