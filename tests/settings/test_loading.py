import pytest

from seqloom.settings.errors import InputError
from seqloom.settings.loading import load_config


def test_later_layers_win_and_paths_are_relative_to_the_config(file):
    path = file(
        "source: a.txt\nname: 007\ndev: none\ngru: {epochs: 2, hidden: 8}\ncrf:\n  gazetteers: [g.txt]\n", "in/run.yaml"
    )
    config = load_config(path, {"models": "gru,laplace"}, ["gru.epochs=3", "bigru_crf.batch-tokens=9"])
    assert (config.source, config.crf.gazetteers) == ([str(path.parent / "a.txt")], [str(path.parent / "g.txt")])
    assert (config.name, config.dev, config.models) == ("007", ["none"], ["gru", "laplace"])
    assert (config.gru.epochs, config.gru.hidden, config.bigru_crf.batch_tokens) == (3, 8, 9)
    assert load_config(config) == config


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("gru.epoch=3", "Did you mean 'gru.epochs'"),
        ("gru.epochs=many", "'gru.epochs' cannot be 'many'"),
        ("context", "KEY=VALUE"),
        ("encoding=klingon", "not a text encoding"),
        ("crf.templates=suffix[0]]", "is no template"),
    ],
)
def test_mistakes_are_explained(assignment, message):
    with pytest.raises(InputError, match=message):
        load_config(assignments=[assignment])


def test_a_key_that_is_set_twice_is_refused(file):
    with pytest.raises(InputError, match="line 2: 'seed' is set twice"):
        load_config(file("seed: 1\nseed: 2\n"))
