"""What single kinds of tagger add."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqloom
from seqloom.corpus.sentences import Sentences
from seqloom.predictors.base import Job
from seqloom.predictors.tagging.cutter import Cutter
from seqloom.predictors.tagging.features import WORD_TEMPLATES
from seqloom.predictors.tagging.functions import fire
from seqloom.predictors.tagging.templates import WORDS, Templates
from seqloom.settings.data import Recipe

UNSEEN = [["The", "glorious", "creation", "jumped", "Bergen", "42"], ["DOG"]]


@pytest.fixture(scope="module")
def hmm(toy):
    rare = [
        ["a", f"{stem}ous", f"{stem}ion", f"{stem}ed", stem.title(), "."]
        for stem in ("fam", "nerv", "vari", "obvi", "seri")
    ]
    return seqloom.Hmm.fit([*toy.words, *rare], [*toy.tags, *[["DET", "ADJ", "NOUN", "VERB", "PROPN", "PUNCT"]] * 5])


def test_hmm_is_normalized_and_guesses_from_suffix_and_shape(hmm):
    np.testing.assert_allclose(np.exp(hmm.model.emissions).sum(0), 1, rtol=1e-5)
    np.testing.assert_allclose(np.exp(hmm.model.transitions).sum(1), 1)
    assert hmm.tag(UNSEEN)[0].tags[:5] == ["DET", "ADJ", "NOUN", "VERB", "PROPN"]


def test_hmm_likelihood_sums_over_every_path(hmm):
    words, (emissions, steps) = ["the", "zebra", "saw"], hmm.model
    symbols = hmm.symbols.encode(Sentences.of([words]))
    paths = map(list, product(range(len(hmm.labels)), repeat=3))
    total = sum(np.exp(emissions[symbols, path].sum() + steps[[-1, *path], [*path, -1]].sum()) for path in paths)
    assert hmm.log_likelihood([words]) == pytest.approx([np.log(total)], abs=1e-4)


def test_baum_welch_learns_new_words_from_unlabelled_text(toy, file):
    text, words = ["the zorb saw the dog .", "a cat liked the zorb ."] * 30, [["zorb"]]
    plain = seqloom.Hmm.fit(toy.words, toy.tags)
    given_lines, from_file = (
        seqloom.Hmm.fit(toy.words, toy.tags, unlabelled=own, unlabelled_weight=1)
        for own in (text, file("\n".join(text)))
    )
    assert sum(given_lines.log_likelihood(text)) > sum(plain.log_likelihood(text))
    assert given_lines.tag(words)[0].marginals == from_file.tag(words)[0].marginals
    assert given_lines.tag(words)[0].marginals[0]["NOUN"] > plain.tag(words)[0].marginals[0]["NOUN"]


def test_an_hmm_as_a_crf_gives_the_same_distribution_and_trains_on(hmm, toy, held_out, tmp_path):
    hmm.to_crf().save(tmp_path / "crf")
    inputs = [*held_out.words, *UNSEEN]
    for ours, theirs in zip(seqloom.load(tmp_path / "crf").tag(inputs), hmm.tag(inputs), strict=True):
        assert (ours.tags, ours.probability) == (theirs.tags, pytest.approx(theirs.probability, abs=1e-5))
        assert ours.log_partition == pytest.approx(theirs.log_partition, abs=1e-4)
    trained = seqloom.Crf.fit(toy.words, toy.tags, warm_start=hmm, templates=[], l2=0, epochs=5)
    before, after = (sum(np.log(own.probability) for own in model.tag(toy.words)) for model in (hmm, trained))
    assert after > before


def test_a_warm_start_keeps_old_labels_and_learns_new_ones(toy, tmp_path):
    seqloom.Crf.fit(toy.words, toy.entities, epochs=3).save(tmp_path / "old")
    words, labels = [["the", "dog", "saw", "Monday", "."]] * 20, [["O", "O", "O", "B-DAY", "O"]] * 20
    found = seqloom.Crf.fit(words, labels, warm_start=tmp_path / "old", epochs=3).tag(
        ["New York saw Monday.", "didn't"]
    )
    assert found[0].tags == ["B-LOC", "I-LOC", "O", "B-DAY", "O"]
    assert found[1].tokens == ["did", "n't"]
    with pytest.raises(seqloom.InputError, match="IOB2 labels and the data plain"):
        seqloom.Crf.fit(toy.words, toy.tags, warm_start=tmp_path / "old")


def test_maxent_judges_each_token_on_its_own(toy):
    first, second = seqloom.MaxEnt.fit(toy.words, toy.tags, templates=["word[0]"], l2=1).tag(
        [["the", "saw"], ["saw", "Oslo"]]
    )
    assert first.marginals[1] == pytest.approx(second.marginals[0], abs=1e-6)


def test_l1_makes_a_smaller_model(toy):
    sparse, full = (len(seqloom.Crf.fit(toy.words, toy.tags, l1=l1, epochs=40).sparse.index) for l1 in (1, 0))
    assert sparse < full / 5


@given(st.lists(st.lists(st.text("aA1é中’-", max_size=6), min_size=1, max_size=4), min_size=1, max_size=3))
def test_keys_are_equal_exactly_when_their_descriptions_are(words):
    sentences, templates = Sentences.of(words), Templates([*WORD_TEMPLATES, "kind[0]"])
    columns = {WORDS: sentences.words}
    keys = np.concatenate([own.T for _, own in templates.bind(columns, sentences.offsets).blocks()])
    pairs = {
        (key, templates.describe(template, columns, sentences.offsets, token))
        for (token, template), key in np.ndenumerate(keys)
    }
    assert len(pairs) == len({key for key, _ in pairs}) == len({name for _, name in pairs})


def test_the_strongest_features_are_named(toy):
    tables = seqloom.Crf.fit(toy.words, toy.tags, templates=["suffix2[0]"]).explain()
    assert ("VERB", "suffix2[0]=ed") in tables["features"].select("label", "feature").rows()
    steps = {(source, target): score for source, target, score in tables["transitions"].rows()}
    assert steps["DET", "NOUN"] > steps["DET", "VERB"]


def test_a_gazetteer_reaches_unseen_names_and_is_saved(toy, file, tmp_path):
    path = file("Oslo\tplace\nNew York\tplace\nrio de janeiro\tplace\nred cross\tbody\nUnesco\tbody\nSt. Ives\tplace\n")
    seqloom.Crf.fit(toy.words, toy.entities, gazetteers=path, templates=["gazetteer1[0]"]).save(tmp_path / "model")
    path.unlink()
    assert seqloom.load(tmp_path / "model").tag([["St.", "Ives", "saw", "Bergen"]])[0].tags == [
        "B-LOC",
        "I-LOC",
        "O",
        "O",
    ]


def adjective_after_very(sentence, position, label, previous):
    return position > 0 and sentence[position - 1] == "very" and label == "ADJ"


def repeats_after_and(sentence, position, label, previous):
    return 2.0 * (sentence[position] == "and" and previous is not None and label.lower() == f"{previous}".lower())


FUNCTIONS = [adjective_after_very, repeats_after_and]
FUNCTION_DATA = (
    [["very", "x"], ["x", "x"], ["x", "and"], ["very", "x", "and"]] * 9,
    [["N", "ADJ"], ["N", "N"], ["N", "N"], ["N", "ADJ", "ADJ"]] * 9,
)


@pytest.mark.parametrize("settings", [{}, {"l2": 0.01}])
def test_feature_functions_are_learnt_and_given_again_at_loading(settings, tmp_path):
    seqloom.Crf.fit(*FUNCTION_DATA, functions=FUNCTIONS, templates=["bias"], **settings).save(tmp_path / "model")
    with pytest.raises(seqloom.InputError, match=r"functions=\[adjective_after_very, repeats_after_and\]"):
        seqloom.load(tmp_path / "model")
    loaded = seqloom.load(tmp_path / "model", functions=FUNCTIONS[::-1])
    assert min(loaded.function_weights.values()) > 0
    assert [own.tags for own in loaded.tag(FUNCTION_DATA[0])] == FUNCTION_DATA[1]


def test_skipping_calls_finds_what_calling_for_every_pair_does():
    words, model = ["very", "x", "and"], seqloom.Crf.fit(*FUNCTION_DATA, epochs=1)
    found = np.zeros((2, 3, 2, 2))
    for token, source, target, number, value in zip(*fire(FUNCTIONS, Sentences.of([words]), model.tagset), strict=True):
        found[number, token, slice(None) if source < 0 else source, target] += value
    for (number, token, source, target), value in np.ndenumerate(found):
        assert value == FUNCTIONS[number](words, token, model.labels[target], model.labels[source] if token else None)


@pytest.mark.parametrize("header", ["", "4 2\n"])
def test_pretrained_vectors_reach_words_outside_the_corpus(header, file, tmp_path):
    path = file(f"{header}aaa 1 0\nbbb -1 0\nccc 1 0.1 \nd d -1 0.1\n")
    settings = {"epochs": 15, "sparse": 0, "character_size": 0, "word_size": 1, "hidden": 8, "dropout": 0}
    seqloom.BigruCrf.fit([["aaa"], ["bbb"]] * 50, [["A"], ["B"]] * 50, vectors=path, **settings).save(
        tmp_path / "model"
    )
    assert [own.tags for own in seqloom.load(tmp_path / "model").tag([["CCC"], ["d d"]])] == [["A"], ["B"]]
    with pytest.raises(seqloom.InputError, match="line 2: expected a word and 2 numbers"):
        seqloom.BigruCrf.fit([["a"]], [["A"]], vectors=file("a 1 2\nb 1\n"))


def test_the_cutter_learns_contractions_whose_words_are_not_in_the_text():
    sentences = Sentences.of([["Vamos", "a", "el", "cine", "de", "el", "pueblo", "."]] * 300)
    texts = ["Vamos al cine del pueblo."] * 300
    gold = Sentences(sentences.words, sentences.offsets, texts=texts)
    cutter = Cutter.learn(Job(Recipe(), gold))
    assert cutter.segment(["Vamos del cine."]) == [["Vamos", "de", "el", "cine", "."]]
    assert cutter.evaluate(gold).scores == {"token_f1": 1, "sentence_f1": 1}


def test_a_tiny_corpus_cuts_by_rule():
    (found,) = seqloom.Hmm.fit([["one", "two"]], [["A", "B"]]).tag(
        ['Dr. No said "go." It cost 3.50, e.g. now! 你好。再见']
    )
    assert [found.tokens[first] for first, _ in found.sentences] == ["Dr", "It", "你", "再"]
