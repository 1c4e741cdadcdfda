import math

import pytest

import seqloom


def test_subwords_cover_new_words_and_travel_with_the_model(toy, tmp_path):
    model = seqloom.KneserNey.fit(toy.lines, tokenizer="subword", subword={"size": 60}, normalize={"lowercase": True})
    model.save(tmp_path / "model")
    lines = ["The  stationed dogs <unk> saw ☃", ""]
    (found, empty), again = (
        model.score(lines, per_token=True),
        seqloom.load(tmp_path / "model").score(lines, per_token=True),
    )
    assert "".join(token for token, _ in found.token_log_probs[:-1]) == " the stationed dogs<unk> saw ☃"
    assert (found.oov, empty.tokens) == (2, 1) and [found, empty] == again and len(model.vocabulary) <= 61
    assert sum(probability for _, probability in model.next_tokens("the", 99)) == pytest.approx(1, abs=1e-5)
    assert model.generate("the", temperature=0).split()[1] in {word for words in toy.words for word in words}
    with pytest.raises(seqloom.InputError, match="differ in their subwords"):
        seqloom.Mix.of([model, seqloom.KneserNey.fit(toy.lines, normalize={"lowercase": True})])


def test_a_run_learns_subwords_from_its_training_split_alone(toy, file):
    given = {
        "dev": file("zzz qqq the dog\n" * 99, "dev.txt"),
        "tokenizer": "subword",
        "models": "kneser-ney",
        "subword": {"size": 80},
    }
    first, again = (
        seqloom.train(file(toy.conllu(), "a.conllu"), task="lm", **given, force=True).models["kneser-ney"]
        for _ in range(2)
    )
    model = seqloom.load(first.path)
    assert (
        not any("z" in piece for piece in model.vocabulary.tokens)
        and first.test == again.test
        and first.test["oov_rate"] == 0
    )
    assert math.isclose(
        seqloom.evaluate(model, given["dev"]).scores["bits_per_character"], first.dev["bits_per_character"]
    )
