import pytest

import seqloom
from seqloom.settings.loading import load_config
from seqloom.tasks.tracking.writer import open_experiment


def trials_of(result):
    client, experiment = open_experiment(result.name)
    runs = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{result.run_id}'")
    return {int(run.info.run_name.split()[1]): run.data for run in runs if run.info.run_name.startswith("trial")}


def test_trials_share_data_stop_early_and_never_see_test(lesson, tmp_path):
    corpus = lesson(tmp_path / "corpus.conll", range(500), 600)
    sweep = {"trials": 9, "space": {"crf.dropout": "0..0.99", "crf.min_count": "1..40 log"}}
    given = {"models": "crf", "crf": {"epochs": 8, "min_count": 400}, "sweep": sweep, "tokenizer": "whitespace"}
    found = seqloom.train(corpus, **given)
    trials = trials_of(found)
    assert sorted(trials) == list(range(10)) and trials[0].params["min_count"] == "400"
    assert {own.tags["seqloom.trial"] for own in trials.values()} == {"finished", "pruned"}
    assert not any(name.startswith("test_") for own in trials.values() for name in own.metrics)
    best = max(own.metrics.get("dev_accuracy", 0) for own in trials.values())
    assert found.models["crf"].dev["accuracy"] == best > trials[0].metrics["dev_accuracy"]
    assert isinstance(found.chosen["crf.min_count"], int)
    again = seqloom.train(corpus, **given)
    assert again.chosen == found.chosen and all(stage.cached for stage in again.stages)


def test_a_grid_may_cover_data_settings_and_bad_combinations(toy, file):
    options = ["sweep.space.vocabulary.max_size=3,100", "sweep.space.kneser-ney.order=[1, 3]"]
    found = seqloom.train(
        config=load_config(None, {"source": file("\n".join(toy.lines)), "models": "kneser-ney"}, options)
    )
    assert len(trials_of(found)) == 5 and found.models["kneser-ney"].dev["oov_rate"] == 0


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"crf.epoch": [1, 2]}, "Did you mean 'crf.epochs'"),
        ({"crf.dropout": "0..2"}, "crf.dropout' cannot be '2'"),
        ({"crf.dropout": "0..0.5 log"}, "starts above 0"),
        ({"split.share": [0.1, 0.2]}, "same data"),
        ({"maxent.epochs": [1, 2]}, "which is not trained"),
    ],
)
def test_a_space_that_cannot_work_is_refused_at_once(toy, file, space, message):
    with pytest.raises(seqloom.InputError, match=message):
        seqloom.train(file(toy.conll()), models="crf", sweep={"space": space})
