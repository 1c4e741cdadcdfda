"""What every tagger can do."""

import numpy as np
import pytest

import seqloom
from seqloom.corpus.schemes import read_spans
from seqloom.corpus.sentences import Column

KINDS = {
    "hmm": ("Hmm", {}),
    "maxent": ("MaxEnt", {"epochs": 4}),
    "crf": ("Crf", {"epochs": 4}),
    "lbfgs": ("Crf", {"l1": 0.05, "l2": 0.05, "epochs": 30}),
    "bigru-crf": ("BigruCrf", {"epochs": 3, "hidden": 16, "word_size": 16, "character_size": 16}),
    "bigru-alone": ("BigruCrf", {"epochs": 8, "hidden": 24, "word_size": 16, "layers": 2, "sparse": 0, "dropout": 0.1}),
}


def fit(kind, *data):
    name, settings = KINDS[kind]
    return getattr(seqloom, name).fit(*data, **settings)


@pytest.fixture(scope="module", params=KINDS)
def tagger(request, toy, held_out):
    return fit(request.param, toy.words, toy.entities, (held_out.words, held_out.entities))


@pytest.mark.parametrize("kind", KINDS)
def test_context_decides_ambiguous_words(kind, toy, held_out):
    tagger = fit(kind, toy.words, toy.tags)
    assert tagger.evaluate(held_out.words, held_out.tags).scores["accuracy"] > 0.98
    assert tagger.tag([["the", "saw", "saw", "a", "dog", "."]])[0].tags == [
        "DET",
        "NOUN",
        "VERB",
        "DET",
        "NOUN",
        "PUNCT",
    ]


def test_raw_text_is_cut_as_the_corpus_was_and_offsets_slice_it(tagger):
    text = "  New York didn't visited the river.  Red Cross liked İ😀\u200b Oslo.\n"
    (found,) = tagger.tag([text])
    assert found.tokens[:8] == ["New", "York", "did", "n't", "visited", "the", "river", "."]
    assert found.sentences == [(0, 8), (8, len(found.tokens))]
    assert [text[start:end] for start, end in found.offsets] == found.tokens
    assert {("New York", "LOC"), ("Red Cross", "ORG")} <= {(span.text, span.label) for span in found.spans}
    assert all(text[span.start : span.end] == span.text for span in found.spans)


def test_one_output_per_input_whatever_the_batch(tagger, held_out):
    inputs = ["", held_out.lines[0], [], *held_out.words[:9], " ", ["Oslo"] * 3000, ["", "x y"]]
    together, apart = tagger.tag(inputs), [tagger.tag([own])[0] for own in inputs]
    assert together == apart and tagger.tag([]) == []
    assert [own.probability for own in together[:-2]] == pytest.approx(
        [own.probability for own in apart[:-2]], abs=1e-4
    )


def test_a_reloaded_model_predicts_the_same(tagger, held_out, tmp_path):
    tagger.save(tmp_path / "model")
    before, after = (
        [own.to_dict(True, 2) for own in model.tag(held_out.lines)]
        for model in (tagger, seqloom.load(tmp_path / "model"))
    )
    assert before == after


def spans_of(tags):
    spans = read_spans(Column.of(tags), np.array([0, len(tags)]))
    return set(zip(spans.starts, spans.ends, spans.types.strings(), strict=True))


def check_against_enumeration(found):
    paths = found.n_best(1000)
    assert len({tuple(path.tags) for path in paths}) == len(paths) < 1000
    assert sum(path.probability for path in paths) == pytest.approx(1, abs=1e-4)
    assert (paths[0].tags, paths[0].probability) == (found.tags, pytest.approx(found.probability, abs=1e-4))
    for position, marginals in enumerate(found.marginals):
        assert marginals == pytest.approx(
            {label: sum(p.probability for p in paths if p.tags[position] == label) for label in marginals}, abs=1e-4
        )
        assert found.confidences[position] == marginals[found.tags[position]]
    for span in found.spans:
        own = span.token_start, span.token_end, span.label
        assert span.probability == pytest.approx(sum(p.probability for p in paths if own in spans_of(p.tags)), abs=1e-4)


@pytest.mark.parametrize(
    "words", [["Rio", "de", "Janeiro", "Cross"], ["New", "Cross", "Oslo", "York"], ["Zork"], "Oslo. Red Cross"]
)
def test_probabilities_equal_enumeration(tagger, words):
    check_against_enumeration(tagger.tag([words])[0])


def test_iob1_span_probabilities_count_both_ways_to_open():
    words = [["a", "b", "c"], ["b", "c", "a"], ["a", "a", "b", "c"], ["c", "b"]]
    labels = [["I-X", "B-X", "I-X"], ["I-X", "I-X", "O"], ["O", "I-X", "I-X", "B-X"], ["O", "I-X"]]
    for found in seqloom.Crf.fit(words, labels, l2=1).tag(words):
        check_against_enumeration(found)


def test_pins_are_kept_and_their_neighbours_follow(tagger):
    words = ["the", "dog", "saw", "Oslo"]
    pinned, listed, free = tagger.tag([words] * 3, pins=[{1: "I-ORG"}, [None, "I-ORG"], None])
    assert pinned.tags[:2] == ["B-ORG", "I-ORG"] and pinned == listed and free == tagger.tag([words])[0]
    check_against_enumeration(pinned)
    for pins, message in (({0: "I-ORG"}, "No IOB2 sequence"), ({0: "B-ORK"}, "Did you mean"), ({9: "O"}, "Position 9")):
        with pytest.raises(seqloom.InputError, match=message):
            tagger.tag([words], pins=[pins])


def test_a_dictionary_labels_its_entries_and_nothing_else(tagger):
    inputs = ["the old dog saw AT&T (C++).", ["the", "old", "dog", "saw", "AT", "&", "T", "(", "C++", ")"]]
    for found in tagger.tag(inputs, dictionary={"old dog": "LOC", "old": "ORG", "AT&T": "ORG", "C++": "LOC"}):
        assert {("olddog", "LOC"), ("AT&T", "ORG"), ("C++", "LOC")} <= {
            (span.text.replace(" ", ""), span.label) for span in found.spans
        }
    unmatched = tagger.tag(inputs, dictionary={"do": "ORG", "olddog": "ORG", "s aw": "LOC"})
    assert [own.to_dict() for own in unmatched] == [own.to_dict() for own in tagger.tag(inputs)]


def test_a_label_seen_only_in_gold_is_an_error_and_stops_nothing(tagger):
    found = tagger.evaluate([["Oslo", "saw", "the", "dog", "."]], [["B-LOC", "O", "O", "B-PET", "O"]])
    assert (found.scores["accuracy"], found.scores["precision"], found.scores["recall"]) == (0.8, 1, 0.5)
    assert found.tables["errors"].rows() == [("B-PET", "O", 1, ["Oslo saw the [dog] ."])]
    assert ("B-PET", "O", 1) in found.tables["confusion"].rows()


@pytest.mark.parametrize("kind", ["crf", "lbfgs", "maxent", "bigru-crf"])
def test_partly_labelled_sentences_train(kind, toy, held_out):
    labels = [
        [None if (row + at) % 3 == 0 else label for at, label in enumerate(own)] for row, own in enumerate(toy.entities)
    ]
    assert fit(kind, toy.words, labels).evaluate(held_out.words, held_out.entities).scores["f1"] > 0.9


@pytest.mark.parametrize("kind", ["crf", "bigru-alone"])
def test_feature_columns_are_read(kind, toy, held_out):
    train, test = ([[("x", tag) for tag in tags] for tags in own.tags] for own in (toy, held_out))
    tagger = fit(kind, train, toy.tags)
    assert tagger.evaluate(test, held_out.tags).scores["accuracy"] > 0.98
    with pytest.raises(seqloom.InputError, match="1 feature column"):
        tagger.tag(["raw text"])


@pytest.mark.parametrize("kind", ["hmm", "maxent", "crf", "bigru-crf"])
def test_a_segmenter_loses_no_character_and_matches_widths(kind, chinese, tmp_path):
    fit(kind, chinese).save(tmp_path / "model")
    segmenter, text = seqloom.load(tmp_path / "model"), "我们在北 京e\u0301😀\u200b ﬁ　。"
    plain, odd, empty = segmenter.tag(["我们在1998年学习中文。", text, ""])
    assert plain.tokens == ["我们", "在", "1998年", "学习", "中文", "。"] and plain.tags[:2] == ["BE", "S"]
    assert "".join(odd.tokens) == "".join(text.split()) and not any(
        token[0] == "\u0301" or " " in token for token in odd.tokens
    )
    assert [text[start:end] for start, end in odd.offsets] == odd.tokens == [span.text for span in odd.spans]
    assert empty.tokens == [] and plain.n_best(2)[0].tokens == plain.tokens
    assert segmenter.tag(["他在New York学习C++。"], dictionary=["New York", "学习C++", "没有"])[0].tokens[-3:] == [
        "New York",
        "学习C++",
        "。",
    ]
    scores = segmenter.evaluate([*chinese[:20], ["他", "喜欢", "书", "学"]]).scores
    assert scores["f1"] > 0.9 and scores["oov_rate"] == 1 / 124


@pytest.mark.parametrize("kind", KINDS)
def test_the_smallest_corpus_trains(kind):
    assert fit(kind, [["a"]], [["X"]]).tag(["a b"])[0].tags == ["X", "X"]
