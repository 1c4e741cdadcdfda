"""Kneser-Ney, pruning, mixing and ARPA files, each against its plain definition."""

import gzip
import math
from collections import Counter
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqloom
from seqloom.models.ngrams import pruning
from seqloom.models.ngrams.frequencies import frequencies
from seqloom.models.ngrams.trie import find_grams, grams_of


def zipf_text(lines, seed=0, words=300):
    rng = np.random.default_rng(seed)
    return [[f"w{n % words}" for n in rng.zipf(1.4, rng.integers(1, 12))] for _ in range(lines)]


def plain_kneser_ney(sentences, order, thresholds):
    padded = [("<s>", *words, "</s>") for words in sentences]
    raw = Counter(own[at : at + n] for own in padded for n in range(1, order + 1) for at in range(len(own) - n + 1))
    before = Counter(gram[1:] for gram in raw)
    del raw["<s>",]
    adjusted = {gram: count if len(gram) == order or gram[0] == "<s>" else before[gram] for gram, count in raw.items()}

    @cache
    def discounts(n):
        t = Counter(count for gram, count in adjusted.items() if len(gram) == n)
        found = (
            [k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k] for k in (1, 2, 3)]
            if t[1] and t[2] and t[3]
            else [0]
        )
        return found if min(found) > 0 else [0.5, 1, 1.5]

    def probability(word, context):
        lower = probability(word, context[1:]) if context else 1 / (sum(len(gram) == 1 for gram in raw) + 1)
        followers = {gram: count for gram, count in adjusted.items() if gram[:-1] == context}
        kept = {
            gram[-1]: count - discounts(len(gram))[min(count, 3) - 1]
            for gram, count in followers.items()
            if raw[gram] > thresholds[len(context)]
        }
        total = sum(followers.values())
        return (kept.get(word, 0) + (total - sum(kept.values())) * lower) / total if total else lower

    return lambda words: [
        math.log(probability(own[at], own[max(at - order + 1, 0) : at]))
        for own in [("<s>", *words, "</s>")]
        for at in range(1, len(own))
    ]


def check_kneser_ney(train, test, order, thresholds):
    model = seqloom.KneserNey.fit(train, order=order, prune=thresholds)
    plain = plain_kneser_ney(train, order, thresholds)
    for words, found in zip(test, model.score(test, per_token=True), strict=True):
        assert [own for _, own in found.token_log_probs] == pytest.approx(plain(words), abs=1e-5)
    return model


TEXT = st.lists(st.lists(st.sampled_from("abcd"), max_size=6), min_size=1, max_size=8)


@given(TEXT.filter(any), TEXT, st.integers(1, 6), st.sampled_from([[0] * 6, [0, 0, 1, 1, 1, 2]]))
def test_kneser_ney_on_tiny_texts(train, test, order, thresholds):
    check_kneser_ney(train, test + train, order, thresholds)


def test_kneser_ney_with_estimated_discounts():
    assert check_kneser_ney(zipf_text(500), zipf_text(15, 1), 3, [0, 0, 0]).notes == []


def test_pruning_costs_are_the_relative_entropy_of_dropping_each_ngram():
    table = seqloom.KneserNey.fit(zipf_text(30, words=8), order=3).table
    costs, grams = pruning._costs(table, 3, 10.0 ** table.log_probs[2]), grams_of(table.levels, 3, 0, table.sizes[2])
    for node in range(0, len(grams), 7):
        without = table.select([np.ones(table.sizes[1], bool), np.arange(len(grams)) != node])
        without.normalize()
        context = grams[node, :2].copy()
        full, pruned = (10.0 ** own.following(context).astype(float) for own in (table, without))
        assert costs[node] == pytest.approx(full @ np.log(full / pruned), abs=1e-5)


@pytest.mark.parametrize("context", ["sentence", "stream"])
def test_frequencies_are_those_of_the_models_own_text(context):
    table = seqloom.KneserNey.fit(zipf_text(12, words=4), order=4, context=context).table
    start = table.sizes[0] - 1
    shares = {(start,) if context == "sentence" else (1,): 1.0}
    for _ in range(60):  # the Markov chain over whole histories
        before, shares, emitted = shares, Counter(), Counter()
        for history, share in before.items():
            for word, probability in enumerate(10.0 ** table.following(np.array(history, np.int32)).astype(float)):
                gram = (*history, word)
                shares[(start,) if word == 1 and context == "sentence" else gram[-3:]] += share * probability
                emitted.update({gram[first:]: share * probability for first in range(len(gram))})
    grams = [grams_of(table.levels, order, 0, size) for order, size in enumerate(table.sizes, 1)]
    found = frequencies(table, [find_grams(table.levels, own[:, 1:]) for own in grams[1:]], 1, steps=60)
    for own, listed in zip(found, grams, strict=True):
        np.testing.assert_allclose(own, [emitted[tuple(gram)] for gram in listed.tolist()], atol=1e-4)


def test_pruning_reaches_its_size_and_loses_more_as_it_shrinks():
    model, test = seqloom.KneserNey.fit(text := zipf_text(800), order=4), text[:200]
    pruned = [model.pruned(size) for size in (10**9, 3000, 1000, model.table.sizes[0])]
    assert [sum(own.table.sizes) for own in pruned] == [sum(model.table.sizes), 3000, 1000, model.table.sizes[0]]
    perplexities = [own.evaluate(test).scores["perplexity"] for own in pruned]
    assert perplexities == sorted(perplexities)
    with pytest.raises(seqloom.InputError, match="keeps all"):
        model.pruned(5)


def test_mix_weights_are_the_best_on_dev_and_its_table_is_exact_on_listed_ngrams(toy, held_out):
    models = [seqloom.KneserNey.fit(own, order=3) for own in (toy.words, zipf_text(200))]
    dev = [*held_out.words, *zipf_text(20, 1)]
    mix = seqloom.Mix.of(models, dev)
    nearby = [seqloom.Mix.of(models, weights=[mix.weights[0] + step, mix.weights[1] - step]) for step in (-0.02, 0.02)]
    assert min([*nearby, mix], key=lambda own: own.evaluate(dev).scores["perplexity"]) is mix
    seen = [*toy.words[:20], *zipf_text(20)]
    assert [own.log_prob for own in mix.as_backoff().score(seen)] == pytest.approx(
        [own.log_prob for own in mix.score(seen)], abs=1e-4
    )


def test_a_mix_of_unlike_vocabularies_beats_its_parts_on_text_with_unknown_marks():
    def marked(lines, known):
        return [[word if word in known else "<unk>" for word in line] for line in lines]

    general = zipf_text(3000, words=3000)
    known = {word for word, _ in Counter(word for line in general for word in line).most_common(800)}
    small, dev = (marked(zipf_text(size, seed, words=3000), known) for size, seed in ((60, 1), (200, 2)))
    models = [seqloom.KneserNey.fit(own, order=2) for own in (small, marked(general, known))]
    alone = models[1].evaluate(dev).scores["perplexity"]
    parts = (mix := seqloom.Mix.of(models, dev)).perplexities(dev)
    assert mix.evaluate(dev).scores["perplexity"] <= 1.001 * min(parts) and parts[1] == pytest.approx(alone, rel=0.01)
    assert parts[0] < 2 * alone  # sharing evenly would give every `<unk>` a six-hundredth of its probability


def test_unlike_models_are_not_mixed(toy):
    for other, cause in (
        ({"context": "stream"}, "contexts"),
        ({"tokenizer": "char"}, "units"),
        ({"normalize": {"lowercase": True}}, "normalization"),
    ):
        with pytest.raises(seqloom.InputError, match=cause):
            seqloom.Mix.of([seqloom.Laplace.fit(toy.lines), seqloom.Laplace.fit(toy.lines, **other)])


@pytest.mark.parametrize(
    "settings",
    [
        {"tokenizer": "whitespace"},
        {"tokenizer": "char", "normalize": {"lowercase": True}},
        {"context": "stream"},
        {"order": 1},
        {"order": 30},
        {"max_ngrams": 100},
    ],
)
@pytest.mark.parametrize("name", ["a.arpa", "a.arpa.gz"])
def test_an_arpa_file_reads_back_as_the_model_that_wrote_it(toy, held_out, tmp_path, settings, name):
    model = seqloom.KneserNey.fit([*toy.lines, "▁ \\1-grams: a <s> b </s> <unk> 中"], **settings)
    lines = [*held_out.lines, "▁ x <s> 中, A"]
    model.save(tmp_path / name)
    assert [own.log_prob for own in seqloom.load(tmp_path / name).score(lines)] == pytest.approx(
        [own.log_prob for own in model.score(lines)], abs=1e-3
    )


@pytest.mark.parametrize("settings", [{}, {"prune": [0, 1]}, {"max_ngrams": 900}, {"normalize": {"lowercase": True}}])
def test_kenlm_reads_what_we_write(tmp_path, settings):
    kenlm = pytest.importorskip("kenlm")
    model = seqloom.KneserNey.fit(zipf_text(500), tokenizer="whitespace", **settings)
    lines = [*map(" ".join, zipf_text(50, 1, 400))]
    model.save(tmp_path / "model.arpa")
    peer = kenlm.Model(str(tmp_path / "model.arpa"))
    assert [own.log_prob / math.log(10) for own in model.score(lines)] == pytest.approx(
        [*map(peer.score, lines)], abs=1e-4
    )


ARPA = "\\data\\\nngram 1=4\nngram 2=1\nngram 3=1\n\n\\1-grams:\n-1\t<s>\t-0.5\n-1\t</s>\n-2\ta\t-0.25\n-3\tb\n\n"
ARPA += "\\2-grams:\n-0.5\t<s> a\n\n\\3-grams:\n-0.125\ta b </s>\n\n\\end\\\n"


@pytest.mark.parametrize(
    "content",
    [
        ARPA,
        ARPA.replace("2=1", "2=2").replace("<s> a\n", "<s> a\n-1\t</s> <s>\t-7\n"),
        "\ufeffBy a tool\n" + ARPA.replace("\n", " \r\n").replace("\t", "  ").rstrip(),
    ],
)
def test_an_arpa_file_may_lack_contexts_and_the_unknown_mark(file, content):
    found = seqloom.load(file(gzip.compress(content.encode()), "a.arpa.gz")).score(["a b", "c"])
    assert [own.log_prob / math.log(10) for own in found] == pytest.approx([-0.5 - 3.25 - 0.125, -100.5 - 1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\end\\", "", "ends before"),
        ("2=1", "2=5", "announces 5"),
        ("-3\tb", "x\tb", "line 10"),
        ("<s> a", "<s> z", "line 13"),
        (ARPA, "text", "no ARPA"),
    ],
)
def test_a_broken_arpa_file_is_named(file, old, new, message):
    with pytest.raises(seqloom.InputError, match=message):
        seqloom.load(file(ARPA.replace(old, new), "a.arpa"))
