"""Every tagger and a language model through the device `triton`, which without a GPU is Triton's interpreter."""

import json

import numpy as np
import pytest

import seqloom

pytest.importorskip("triton")


def after_a_determiner(sentence, position, label, previous):
    return float(previous == "DET" and label == "NOUN")


@pytest.fixture
def launched(monkeypatch):
    from triton.runtime import KernelInterface

    def launch(kernel, grid):
        names.add(kernel.fn.__name__)
        return plain(kernel, grid)

    names, plain = set(), KernelInterface.__getitem__
    monkeypatch.setattr(KernelInterface, "__getitem__", launch)
    return names


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Hmm", {"unlabelled": [["the", "saw", "walks", "."]] * 2, "iterations": 2}),
        ("MaxEnt", {"epochs": 1}),
        ("Crf", {"epochs": 2, "l2": 0.1, "functions": [after_a_determiner]}),
        ("BigruCrf", {"epochs": 1, "hidden": 4, "dropout": 0, "word_dropout": 0, "sparse": 0, "precision": "float32"}),
    ],
)
def test_a_tagger_trains_and_decodes_through_triton(toy, launched, kind, settings):
    data, text = (toy.words[:4], toy.tags[:4]), toy.words[4:7]
    plain = getattr(seqloom, kind).fit(*data, tokenizer="word", device="cpu", **settings).tag(text)
    assert not launched
    model = getattr(seqloom, kind).fit(*data, tokenizer="word", device="triton", **settings)
    assert "count_steps" in launched
    launched.clear()
    on_cpu = model.tag(text)
    assert not launched
    model.use_device("triton")
    for results in (on_cpu, model.tag(text)):
        assert [own.tags for own in results] == [own.tags for own in plain]
        np.testing.assert_allclose([own.probability for own in results], [own.probability for own in plain], rtol=1e-2)
    assert "backtrace" in launched


def test_a_language_model_from_a_gpu_scores_the_same_on_the_cpu(toy, tmp_path, launched, command):
    settings = {"epochs": 1, "hidden": 8, "reset": "before", "steps": 4, "batch_tokens": 32, "precision": "float32"}
    models = seqloom.Gru.fit(toy.lines[:6], device="triton", **settings), seqloom.Laplace.fit(toy.lines[:6])
    seqloom.Mix.of(models, weights=[0.5, 0.5]).save(tmp_path / "model")
    assert {"forward_step", "backward_step", "softmax_errors"} <= launched
    launched.clear()
    there = command("score", tmp_path / "model", "--device", "triton", input=toy.lines[9])
    assert "forward_step" in launched
    here = seqloom.load(tmp_path / "model").score(toy.lines[9:10])[0]
    assert json.loads(there.stdout)["log_prob"] == pytest.approx(here.log_prob, rel=1e-4)


def test_a_device_that_is_not_there_is_named(toy, monkeypatch):
    with pytest.raises(seqloom.InputError, match=r"no device 'gpu'"):
        seqloom.Gru.fit(toy.lines, device="gpu")
    monkeypatch.setattr("seqloom.models.devices.find_spec", lambda name: None)
    with pytest.raises(seqloom.InputError, match="Triton is not installed"):
        seqloom.Crf.fit(toy.words, toy.tags, device="triton")
