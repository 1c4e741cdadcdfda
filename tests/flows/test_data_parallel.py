import numpy as np
import pytest

import seqloom

EXACT = {"epochs": 2, "hidden": 8, "dropout": 0, "precision": "float32"}


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("gru", {"weight_dropout": 0, "batch_tokens": 96}),
        ("bigru-crf", {"word_dropout": 0, "sparse": 0, "batch_tokens": 100}),
    ],
)
def test_two_processes_match_one_with_the_same_global_batch(toy, file, model, settings):
    """Three lanes, and batches of uneven size, do not divide by two."""
    given = {"models": model, "device": "cpu", model: EXACT | settings}
    one, two = (
        seqloom.train(file(toy.conll(), "toy.conll"), **given, processes=count).models[model] for count in (1, 2)
    )
    assert one.path != two.path and two.train == pytest.approx(one.train, rel=1e-4)
    alone, together = (seqloom.load(own.path).to_bundle().arrays for own in (one, two))
    for name in alone:
        np.testing.assert_allclose(together[name], alone[name], atol=2e-4)
