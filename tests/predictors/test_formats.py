"""Models that earlier releases saved must go on giving the answers that they gave then."""

import json
from pathlib import Path

import pytest

import seqloom
from seqloom.settings.models import MODELS

FOLDERS = sorted(path for path in Path(__file__).with_name("formats").glob("*/*") if path.is_dir())


def answer(model):
    if model.recipe.task == "forecast":
        return model.forecast([1, 2, 3, 2, 1], 3)
    lines = ["The dog didn't see New York. Oslo saw 2 birds.", "他在北京学习中文。"]
    if model.recipe.task == "lm":
        return [own.log_prob for own in model.score(lines)]
    return [value for own in model.tag(lines) for value in (*own.tokens, *own.tags, *own.confidences)]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_saved_model_answers_as_it_did(folder):
    expected = json.loads((folder.parent / "answers.json").read_text("utf-8"))[folder.name]
    assert answer(seqloom.load(folder)) == [
        own if isinstance(own, str) else pytest.approx(own, rel=1e-4, abs=1e-5) for own in expected
    ]


def test_every_kind_is_among_them_for_each_of_its_tasks():
    """A part counts, such as a mix's model or a tokenizer."""
    manifests = [json.loads(path.read_bytes()) for folder in FOLDERS for path in folder.rglob("model.json")]
    saved = {(own["model"], own["recipe"]["task"]) for own in manifests if "model" in own}
    assert saved == {(name, task) for name, entry in MODELS.items() for task in entry.classes}
