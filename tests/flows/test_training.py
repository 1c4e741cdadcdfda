"""The whole flow, against the real embedded Prefect and MLflow."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest

import seqloom
from seqloom.tasks.servers.prefect_server import embedded_server
from seqloom.tasks.tracking import writer as tracking

SETTINGS = {"models": ["hmm", "crf"], "crf": {"epochs": 3}, "name": "toy"}


@pytest.fixture(scope="module")
def corpus(toy, tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus [1]") / "toy.conllu"
    path.write_text(toy.conllu().replace("PUNCT", "PRP$,"))
    return path


@pytest.fixture(scope="module")
def first(corpus):
    return seqloom.train(corpus, **SETTINGS)


@pytest.fixture(scope="module")
def client():
    return tracking.open_experiment("toy")[0]


def recomputed(result):
    return {stage.name for stage in result.stages if not stage.cached}


def test_a_run_trains_ranks_and_saves(first):
    assert {"ingest", "tokenize", "vocabulary", "statistics", "train:hmm", "evaluate:crf", "compare"} <= recomputed(
        first
    )
    scores = [model.dev["accuracy"] for model in first.models.values()]
    assert scores == sorted(scores, reverse=True) and first.models["crf"].test["token_f1"] > 0.99
    assert seqloom.load(first.models["crf"].path).tag(["The dog didn't walks."])[0].tags[1:4] == ["NOUN", "AUX", "PART"]


def test_only_what_changed_is_recomputed(first, corpus):
    again = seqloom.train(corpus, **SETTINGS)
    assert recomputed(again) == set() and again.models["crf"].path == first.models["crf"].path
    changed = seqloom.train(corpus, **SETTINGS, hmm={"smoothing": 0.5})
    assert recomputed(changed) == {"train:hmm", "evaluate:hmm", "compare"}


def test_mlflow_has_a_parent_and_a_child_per_model(first, client):
    import mlflow

    parent, child = client.get_run(first.run_id), client.get_run(first.models["crf"].run_id)
    assert (
        parent.info.status == child.info.status == "FINISHED" and child.data.tags["mlflow.parentRunId"] == first.run_id
    )
    assert (
        child.data.params["epochs"] == "3"
        and child.data.metrics["test_accuracy"] == first.models["crf"].test["accuracy"]
    )
    other = client.get_run(first.models["hmm"].run_id).data
    assert other.params.keys() == child.data.params.keys() and other.params["epochs"] == "-"
    assert other.metrics.keys() == {name for name in child.data.metrics if not name.startswith("curve/")}
    assert min(other.metrics[name] for name in ("model_bytes", "train_seconds", "predict_tokens_per_second")) > 0
    assert child.data.metrics["test_f1/PRP.24..2c."] == 1
    assert [point.step for point in client.get_metric_history(child.info.run_id, "curve/dev_accuracy")] == [1, 2, 3]
    assert len({own.dataset.digest for own in child.inputs.dataset_inputs}) == 3
    assert {"zipf.png", "top-ngrams.json", "leaderboard.json", "report.html", "data-report.json"} <= {
        own.path for own in client.list_artifacts(first.run_id)
    }
    shown = {"curves.png", "features.json", "features.svg", "transitions.svg", "test-confusion.svg", "test-errors.json"}
    assert shown <= {own.path for own in client.list_artifacts(child.info.run_id)}
    location = client.get_logged_model(child.outputs.model_outputs[0].model_id).artifact_location
    assert not list(Path(location.removeprefix("file://")).rglob("*.pkl"))
    assert mlflow.pyfunc.load_model(location).predict(["the dog saw"]) == [
        seqloom.load(first.models["crf"].path).tag(["the dog saw"])[0].to_dict()
    ]


def test_a_one_shot_process_leaves_every_task_in_prefects_database(corpus, home):
    arguments = [sys.executable, "-P", "-m", "seqloom", "train", corpus, "--models", "hmm", "--name", "once", "--json"]
    finished = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "Traceback" not in finished.stderr and "Warning" not in finished.stderr
    flow_run = (
        tracking.open_experiment("once")[0]
        .get_run(json.loads(finished.stdout)["run_id"])
        .data.tags["prefect.flow_run_id"]
    )
    with closing(sqlite3.connect(home / "prefect" / "prefect.db")) as database:
        tasks = dict(database.execute("select name, state_type from task_run where flow_run_id = ?", [flow_run]))
        artifacts = database.execute("select key, type from artifact where flow_run_id = ?", [flow_run]).fetchall()
    names = "ingest toy.conllu,tokenize toy.conllu,survey toy.conllu,data report of once,vocabulary of once,"
    names += "count n-grams of toy.conllu,number the words of once,merge counts 0 of once,"
    names += "n-gram statistics of once,learn tokenizer of once,train hmm on once,"
    names += "evaluate hmm on once,record hmm of once,compare models of once,promote hmm as once,report on once"
    assert tasks == dict.fromkeys(names.split(","), "COMPLETED") and ("leaderboard", "table") in artifacts


def test_the_embedded_server_answers_only_its_own_client(first, home):
    server = embedded_server(home / "prefect")
    with httpx.Client(base_url=server.url, trust_env=False) as web:
        secret = tuple(server.secret.split(":"))
        assert server.url.startswith("http://127.0.0.1:") and web.post("/flows/filter", auth=secret).status_code == 200
        assert web.post("/flows/filter").status_code == 401
        for header in ({"Origin": "https://elsewhere.example"}, {"Host": "elsewhere.example"}):
            assert web.post("/flows/filter", auth=secret, headers=header).status_code == 403


def test_a_failing_model_lets_the_others_finish(corpus, client, monkeypatch):
    monkeypatch.setattr(seqloom.MaxEnt, "_learn", lambda *_: 1 / 0)
    with pytest.raises(seqloom.SeqloomError, match=r"^Training maxent failed: division by zero\nThe other models"):
        seqloom.train(corpus, models="maxent,hmm", name="failing")
    runs = client.search_runs([tracking.open_experiment("failing")[1]])
    assert sorted(run.info.status for run in runs) == ["FAILED", "FAILED", "FINISHED"]


def test_a_late_ragged_row_stops_the_run_before_training(toy, file, home, command):
    trained = set((home / "artifacts").glob("train/*"))
    found = command("train", file(toy.conll() * 8 + "Oslo B-LOC\n"), "--models", "hmm")
    assert found.exit_code == 2 and f"line {8 * toy.conll().count(chr(10)) + 1}: expected 3" in found.stderr
    assert set((home / "artifacts").glob("train/*")) == trained and not list(home.rglob("*.building"))


def test_the_vocabulary_comes_from_training_data_unless_refit_takes_all(toy, file):
    given = {
        "dev": file("the dog saw devword .\n" * 60, "dev.txt"),
        "test": file("testword\n", "test.txt"),
        "models": "laplace",
    }
    plain, refit = (
        seqloom.train(file("\n".join(toy.lines)), **given, refit=own).models["laplace"] for own in (False, True)
    )
    assert plain.test == refit.test and plain.test["tokens"] == 2 and plain.test["oov_rate"] == 0.5
    assert [seqloom.load(own.path).score(["devword testword"])[0].oov for own in (plain, refit)] == [2, 0]


def test_a_segmenter_can_be_a_language_models_tokenizer(chinese, file, tmp_path):
    spaced = file("\n".join(map(" ".join, chinese)), "words.txt")
    trained = seqloom.train(spaced, task="segment", models="crf", dev="none", test="none").models["crf"]
    assert trained.dev is None and trained.test is None
    seqloom.load(trained.path).save(tmp_path / "segmenter")
    found = seqloom.train(
        file("\n".join(map("".join, chinese))), tokenizer=str(tmp_path / "segmenter"), models="laplace"
    )
    (tmp_path / "segmenter").rename(tmp_path / "gone")
    (line,) = seqloom.load(found.models["laplace"].path).score(["我们在图书馆学习中文。"])
    assert (line.tokens, line.oov) == (7, 0)


def test_a_mix_follows_its_parts_and_the_run_tells_of_fallbacks(toy, file, capsys):
    path, settings = file("\n".join(toy.lines)), {"models": "mix,laplace,kneser-ney", "refit": True}
    found = seqloom.train(path, **settings)
    assert (
        next(iter(found.models)) == "mix"
        and "kneser-ney: Discounts cannot be estimated at order 1" in capsys.readouterr().err
    )
    assert [own.name for own in seqloom.load(found.models["mix"].path).components] == ["laplace", "kneser-ney"]
    assert {name for name in recomputed(seqloom.train(path, **settings, laplace={"order": 1})) if "train" in name} == {
        "train:laplace",
        "train:mix",
    }


def test_a_series_is_split_by_time_and_scaled_from_training_data(file, command, client):
    path = file("day,level\n" + "".join(f"{day},{day % 7 + 100 * (day >= 360)}\n" for day in range(400)), "levels.csv")
    found = seqloom.train(path, models="window", window={"epochs": 2}).models["window"]
    assert (
        found.dev["points"] == found.test["points"] == 40
        and found.dev["baseline_mse_1"] < 40 < found.test["baseline_mse_1"]
    )
    assert seqloom.load(found.path).mean == pytest.approx(3, abs=0.05)
    assert "test-forecasts.png" in {own.path for own in client.list_artifacts(found.run_id)}
    steps = command("forecast", found.path, path, "--steps", "70").stdout.splitlines()
    assert [json.loads(line)["step"] for line in steps] == list(range(1, 71))


def test_changing_a_gazetteers_content_retrains(corpus, file):
    for entry in ("Oslo", "Unesco"):
        found = seqloom.train(corpus, models="crf", crf={"epochs": 1, "gazetteers": file(entry)})
        assert "train:crf" in recomputed(found)


def test_one_more_file_among_a_hundred_costs_one_shard(toy, file, tmp_path, monkeypatch, home):
    monkeypatch.setattr("seqloom.tasks.plan.SHARD_BYTES", 3000)
    for number in range(100):
        file("\n".join(f"{line} {number}" for line in toy.lines[4 * number : 4 * number + 4]), f"many/{number}.txt")
    seqloom.train(tmp_path / "many", models="laplace")
    stages = ("ingest", "tokenize", "survey", "count")
    before = [len(list((home / "artifacts" / stage).glob("[!.]*"))) for stage in stages]
    file("\n".join(toy.lines[:9]), "many/50b.txt")
    seqloom.train(tmp_path / "many", models="laplace")
    assert [len(list((home / "artifacts" / stage).glob("[!.]*"))) - 1 for stage in stages] == before


def test_the_data_report_tells_of_faults_and_drift(toy, file, tmp_path, capsys, client):
    file(toy.conll() + "Oslo PROPN B-ORG\n\nOslo PROPN B-LOC\n\nsaw VERB O\nYork PROPN I-LOC\n\n", "report/train.conll")
    file(toy.conll().split("\n\n")[0] + "\n\nMay PROPN B-DATE\n", "report/dev.conll")
    seqloom.train(tmp_path / "report", models="hmm", test="none")
    told = capsys.readouterr().err
    last = toy.conll().count("\n")
    assert f"with other labels: 2 ({tmp_path}/report/train.conll, line {last + 1}, {last + 3})" in told
    assert f"conlleval reads them: 1 ({tmp_path}/report/train.conll, line {last + 5})" in told
    assert "dev: sentences that are also in an earlier split, which flatters the scores: 1" in told
    assert "dev: labels that training lacks: B-DATE." in told and "since the last run" not in told
    file("June PROPN B-DATE\n\n" * 300, "report/train-more.conll")
    seqloom.train(tmp_path / "report", models="hmm", test="none")
    assert "+300 sentences; +300 tokens; new labels B-DATE; the mix of labels has shifted by" in capsys.readouterr().err


def test_a_small_corpus_is_read_once_and_before_the_server_is_waited_for(toy, file, monkeypatch):
    from seqloom.corpus import reading
    from seqloom.tasks import orchestration

    events, read, connect = [], reading.read_together, orchestration.connected
    monkeypatch.setattr(reading, "read_together", lambda *given: events.append("read") or read(*given))
    monkeypatch.setattr(orchestration, "connected", lambda server: events.append("wait") or connect(server))
    corpus = file("\n".join([*toy.lines, "read early"]))
    first, again = (seqloom.train(corpus, models="laplace").to_dict()["stages"][0] for _ in range(2))
    assert events == ["read", "wait", "wait"] and (first["cached"], again["cached"]) == (False, True)
