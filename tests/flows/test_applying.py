import gzip
import json

import pytest

import seqloom


def test_a_folder_is_answered_once_per_model_and_bad_files_stop_nothing(toy, file, tmp_path):
    seqloom.train(file(toy.conllu(), "toy.conllu"), models="hmm", name="batch")
    (
        file("The dog saw Oslo.\n\na cat saw Oslo.\n", "inbox/a.txt"),
        file(gzip.compress(b"the bird\n"), "inbox/deep/b.txt.gz"),
    )
    out = tmp_path / "inbox/out"

    def apply():
        found = seqloom.apply("batch@champion", tmp_path / "inbox", out, quiet_seconds=0)
        return found["written"], found["unchanged"]

    assert apply() == (2, 0) and apply() == (0, 2)
    lines = [json.loads(line) for line in (out / "a.txt.jsonl").read_text().splitlines()]
    assert [own["tags"][:2] for own in lines] == [["DET", "NOUN"], [], ["DET", "NOUN"]]
    assert json.loads(gzip.decompress((out / "deep/b.txt.gz.jsonl.gz").read_bytes()))["tokens"] == ["the", "bird"]
    file(b"caf\xe9", "inbox/0.txt"), file("the dog\n", "inbox/a.txt")
    with pytest.raises(seqloom.InputError, match=r"0\.txt, line 1"):
        apply()
    assert (out / "a.txt.jsonl").read_text().count("\n") == 1
    file("café", "inbox/0.txt"), file("mine", "inbox/out/c.txt.jsonl"), file("the cat", "inbox/c.txt")
    with pytest.raises(seqloom.InputError, match="would replace this file"):
        apply()


def test_a_language_model_scores_a_folder(toy, file, tmp_path):
    (model := seqloom.KneserNey.fit(toy.lines)).save(tmp_path / "model")
    seqloom.apply(tmp_path / "model", file("the dog saw Oslo .\n", "in/a.txt").parent, tmp_path / "out")
    assert json.loads((tmp_path / "out/a.txt.jsonl").read_text()) == model.score(["the dog saw Oslo ."])[0].to_dict()
