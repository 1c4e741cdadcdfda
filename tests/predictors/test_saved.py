import json

import pytest

import seqloom


@pytest.fixture
def folder(toy, tmp_path):
    seqloom.Laplace.fit(toy.lines).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "vocabulary.parquet"])
def test_a_damaged_model_is_refused(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    with pytest.raises(seqloom.InputError, match="damaged"):
        seqloom.load(folder)


def test_a_newer_format_is_refused(folder):
    (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | {"format": 99}))
    with pytest.raises(seqloom.InputError, match="Upgrade"):
        seqloom.load(folder)


def test_saving_replaces_a_model_but_never_other_files(folder):
    seqloom.Laplace.fit(["a b"]).save(folder)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(seqloom.InputError, match="more than a saved model"):
        seqloom.Laplace.fit(["c"]).save(folder)
    assert (folder / "notes.txt").exists() and len(seqloom.load(folder).vocabulary) == 4
