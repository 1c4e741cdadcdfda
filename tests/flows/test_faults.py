"""What goes wrong at night, done to real processes."""

import signal
import sqlite3
from contextlib import closing

import httpx
import psutil
import pytest

import seqloom

EAGER = "from seqloom.models.neural import checkpoints as c; c._LEAST_SECONDS, c._OVERHEAD = 0.2, 1; "
EAGER += "from seqloom.cli import main; main()"
ENDLESS = ["--models", "crf", "--set", "crf.epochs=1000000", "--set", "crf.patience=1000000"]


def train(site, *options):
    """With checkpoints that come sooner than they would."""
    return site.python("-c", EAGER, "train", "corpus.conll", "--json", *options)


def checkpoints(site):
    return list(site.home.glob("artifacts/train/*.resume/*.pt"))


def test_after_kills_and_a_full_disk_the_run_ends_as_an_undisturbed_one(site, lesson):
    corpus = lesson(site.folder / "corpus.conll", range(900), 900)
    settings = {"epochs": 20, "patience": 20, "hidden": 16, "word_size": 16, "character_size": 8}
    options = [
        "--models",
        "hmm,bigru-crf",
        "--name",
        "killed",
        *(f"--set=bigru-crf.{key}={value}" for key, value in settings.items()),
    ]
    for moment in ("Format", "hmm: trained", lambda: checkpoints(site)):
        (run := train(site, *options)).until(moment)
        run.end(signal.SIGKILL)

    saved = checkpoints(site)[0].stat().st_mtime_ns
    (run := train(site, *options)).until(lambda: checkpoints(site)[0].stat().st_mtime_ns != saved)
    for process in run.survivors():  # from now on every write fails, the Prefect server's too
        process.rlimit(psutil.RLIMIT_FSIZE, (0, 0))
    assert run.end() == 1 and "disk has room" in run.said and "Traceback" not in run.said, run.said

    (run := train(site, *options)).until("resumed from a checkpoint")
    run.end(signal.SIGKILL)
    found = train(site, *options).result()
    calm = seqloom.train(corpus, models="hmm,bigru-crf", bigru_crf=settings)
    for name, model in calm.models.items():
        assert (found["models"][name]["dev"], found["models"][name]["test"]) == (model.dev, model.test)
        assert found["models"][name]["train"] == model.train
    assert site.states() == (["CRASHED"] * 5 + ["COMPLETED"], ["KILLED"] * 5 + ["FINISHED"])
    assert site.unfinished() == checkpoints(site) == [] and found["promotion"]["champion"] == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, "cancel"])
def test_a_stopped_run_is_marked_and_leaves_no_process(shared_site, lesson, stop):
    site = shared_site
    lesson(site.folder / "corpus.conll", range(900), 900)
    run = site.seqloom("train", "corpus.conll", *ENDLESS)
    run.until("train: ")
    run.until(
        lambda: site.query("prefect", "select 1 from task_run where name like 'train crf%' and state_type = 'RUNNING'")
    )
    if stop == "cancel":  # what the UI's button comes to
        (server,) = (own for own in run.survivors() if own != run.process)
        port = next(own.laddr.port for own in server.net_connections() if own.status == "LISTEN")
        (flow_run,) = site.query("prefect", "select id from flow_run where state_type = 'RUNNING'")
        secret = tuple(server.environ()["PREFECT_API_AUTH_STRING"].split(":"))
        url = f"http://127.0.0.1:{port}/api/flow_runs/{flow_run}/set_state"
        httpx.post(url, json={"state": {"type": "CANCELLING"}}, auth=secret, trust_env=False).raise_for_status()
    assert run.end(None if stop == "cancel" else stop) == (143 if stop == signal.SIGTERM else 130)
    assert [own[-1] for own in site.states()] == ["CANCELLED", "KILLED"] and site.unfinished() == []
    assert "Traceback" not in run.said


def test_runs_at_once_in_a_new_home_share_their_work_and_one_config_takes_turns(site, lesson):
    lesson(site.folder / "corpus.conll", range(300))
    options = ["train", "corpus.conll", "--name", "both", "--json", "--models"]
    runs = [site.seqloom(*options, models) for models in ("hmm,crf", "hmm,crf", "hmm")]
    results = [run.result() for run in runs]
    assert len({str(own["models"]["hmm"]["test"]) for own in results}) == 1
    assert sum(not stage["cached"] for own in results for stage in own["stages"] if stage["name"] == "train:hmm") == 1
    times = "select start_time, end_time from runs where run_uuid in (?, ?) order by start_time"
    first, second = site.query("mlflow", times, results[0]["run_id"], results[1]["run_id"])
    assert first[1] <= second[0] and results[0]["promotion"]["version"] == results[1]["promotion"]["version"]
    assert site.states() == (["COMPLETED"] * 3, ["FINISHED"] * 3)


def test_while_the_tracking_server_is_away_models_are_kept_for_the_next_run(site, lesson, monkeypatch):
    lesson(site.folder / "corpus.conll", range(300))
    port = site.free_port()
    uri = {"MLFLOW_TRACKING_URI": f"http://user:hunter2@127.0.0.1:{port}", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}

    def start_server():
        options = [f"--port={port}", "--workers=1", "--backend-store-uri=sqlite:///team.db"]
        server = site.python("-m", "mlflow", "server", *options, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
        server.until("Application startup complete")
        return server

    server = start_server()
    options = ["train", "corpus.conll", "--models", "hmm,crf", "--name", "away", "--json"]
    (run := site.seqloom(*options, **uri)).until("train: ")
    for process in server.survivors():
        process.kill()
    assert run.end() == 1 and "the next run records them" in run.said and "hunter2" not in run.said
    kept = run.err[-1].removeprefix("crf: ").strip()
    assert seqloom.load(kept).name == "crf"

    start_server()
    lesson(site.folder / "corpus.conll", range(400))
    found = site.seqloom(*options, **uri).result()
    with closing(sqlite3.connect(site.folder / "team.db")) as database:
        assert [*database.execute("select status, count() from runs group by status")] == [("FINISHED", 6)]
        assert [*database.execute("select count() from tags where value = ?", [kept])] == [(1,)]
        assert [*database.execute("select count() from tags where value like '%hunter2%'")] == [(0,)]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri["MLFLOW_TRACKING_URI"])
    best = seqloom.load(next(iter(found["models"].values()))["path"])
    assert seqloom.load("away@champion").tag([["词1", "词2"]])[0].to_dict() == best.tag([["词1", "词2"]])[0].to_dict()


def test_damaged_artifacts_of_every_stage_are_rebuilt(lesson, tmp_path, home):
    corpus = lesson(tmp_path / "corpus.conll", range(310))
    first = seqloom.train(corpus, models="crf")
    latest = max(home.glob("runs/*/artifacts.txt"), key=lambda path: path.stat().st_mtime)
    for number, artifact in enumerate(latest.read_text().split()):
        largest = max(
            (own for own in (home / "artifacts" / artifact).rglob("*") if own.is_file()),
            key=lambda own: own.stat().st_size,
        )
        largest.unlink() if number % 2 else largest.write_bytes(largest.read_bytes()[:-9])
    again = seqloom.train(corpus, models="crf")
    assert not any(stage.cached for stage in again.stages) and again.models["crf"].test == first.models["crf"].test
