import json
from pathlib import Path

import pytest

import seqloom
from seqloom.tasks.state import history
from seqloom.tasks.state.store import Store
from seqloom.tasks.tracking import connection
from seqloom.tasks.tracking.registry import Registry

GIVEN = {"models": "hmm", "tokenizer": "whitespace", "test": "none", "name": "nightly"}


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQLOOM_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def files(home):
    return sum(path.is_file() for folder in ("artifacts", "mlflow/artifacts") for path in (home / folder).rglob("*"))


def test_keep_bounds_the_home_and_spares_what_is_needed(own_home, lesson, tmp_path, command):
    dev = lesson(tmp_path / "dev.conll", range(400), 100, seed=99)

    def night(seed, words=range(200), **settings):
        return seqloom.train(lesson(tmp_path / "train.conll", words, 500, seed), dev=dev, **GIVEN, **settings)

    other = seqloom.train(lesson(tmp_path / "other.conll", range(50)), **GIVEN | {"name": "other"})
    first, _, _, _ = night(0, range(400)), night(1), night(2), night(3)
    client = connection.connect()
    client.set_registered_model_alias("nightly", "mine", "2")
    client.create_registered_model("by-hand")
    client.create_model_version("by-hand", client.get_model_version("nightly", "3").source)
    counts = []
    for seed in range(4, 9):
        last = night(seed, keep=2)
        counts.append(files(own_home))
    assert len(set(counts[2:])) == 1
    assert [int(own.version) for own in Registry("nightly").versions()] == [1, 2, 8, 9]
    for model in ("nightly@champion", "nightly@mine", "by-hand/1", last.models["hmm"].path, other.models["hmm"].path):
        assert seqloom.load(model).tag([["词1"]])[0].tags
    assert not Path(first.models["hmm"].path).exists() and len(client.search_runs(["2"])) == 18

    live = history.Record("live", "live", "nightly", "another config")
    with history.recording(live):
        held = Store(own_home / "artifacts", pin=live.pin).get("ingest", "live", lambda folder: {})
        stray = Store(own_home / "artifacts").get("ingest", "stray", lambda folder: {})
        before = files(own_home)
        planned = json.loads(command("clean", "--keep", 1, "--dry-run", "--json").stdout)
        assert files(own_home) == before and planned["versions"] == ["nightly/8"]
        assert seqloom.clean(1) == planned and files(own_home) < before
        assert held.path.exists() and not stray.path.exists()
    live.unsettled.unlink()
    assert all(stage.cached for stage in night(8).stages) and len(history.records()) == 6
