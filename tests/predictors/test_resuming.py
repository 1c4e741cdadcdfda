"""Training that is killed and resumed gives the very same weights."""

import numpy as np
import pytest

import seqloom
from seqloom.corpus.sentences import Sentences
from seqloom.corpus.series import Series
from seqloom.models.neural import checkpoints
from seqloom.models.progress import Checkpoint
from seqloom.predictors.base import Job
from seqloom.settings.data import Recipe


@pytest.mark.parametrize("kind", ["Gru", "Window", "BigruCrf", "RnnForecaster"])
@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_resumed_network_equals_an_undisturbed_one(kind, is_damaged, toy, held_out, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_OVERHEAD", 1e9)
    model, values = getattr(seqloom, kind), np.sin(np.arange(120.0))
    task = {"BigruCrf": "tag", "RnnForecaster": "forecast"}.get(kind, "lm")
    data = [Sentences.of(own.words[:60], own.tags[:60]) for own in (toy, held_out)]
    data = [Series(values[:90], ""), Series(values, "", 90)] if task == "forecast" else data
    settings = model.settings_class.parse({"epochs": 3, "hidden": 8, "dropout": 0.3, "batch_tokens": 32})

    def learn(checkpoint=None, steps=None):
        def report(step):
            heard.append(step)
            if len(heard) == steps:
                raise KeyboardInterrupt

        heard = []
        arrays = (
            model.learn(Job(Recipe(task=task, context="stream"), *data, report=report, checkpoint=checkpoint), settings)
            .to_bundle()
            .arrays
        )
        return arrays, heard

    calm, steps = learn()
    with pytest.raises(KeyboardInterrupt):
        learn(Checkpoint(tmp_path), len(steps) // 2)
    if is_damaged:
        (tmp_path / "cpu.pt").write_bytes((tmp_path / "cpu.pt").read_bytes()[:-100])
    resumed, rest = learn(Checkpoint(tmp_path))
    assert (len(rest) == len(steps)) == is_damaged
    assert [step for step in rest if step.metrics] == [step for step in steps if step.metrics]
    assert all(np.array_equal(calm[name], resumed[name]) for name in calm)
