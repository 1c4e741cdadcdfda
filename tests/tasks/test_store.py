import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from seqloom.settings.config import Config
from seqloom.tasks.plan import make_plan
from seqloom.tasks.state.store import Store


def build(folder):
    (folder / "data").write_text("whole")
    return {"size": 5}


def test_an_artifact_is_built_once_per_input(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda n: Store(tmp_path).get("stage", n % 2, build), range(8)))
    assert sum(not own.cached for own in found) == len({own.path for own in found}) == 2
    assert not Store(tmp_path, force=True).get("stage", 0, build).cached


@pytest.mark.parametrize(
    "damage",
    [
        shutil.rmtree,
        lambda path: (path / "data").write_text("who"),
        lambda path: (path / "manifest.json").write_text("{"),
    ],
)
def test_a_damaged_artifact_is_rebuilt(tmp_path, damage):
    damage(Store(tmp_path).get("stage", 0, build).path)
    again = Store(tmp_path).get("stage", 0, build)
    assert not again.cached and (again.path / "data").read_text() == "whole"


def test_a_failed_build_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        Store(tmp_path).get("stage", 0, lambda folder: build(folder) and 1 / 0)
    assert [path for path in tmp_path.rglob("*") if path.suffix != ".lock"] == [tmp_path / "stage"]


def test_small_files_share_shards_that_a_new_file_hardly_disturbs(file, tmp_path, monkeypatch):
    monkeypatch.setattr("seqloom.tasks.plan.SHARD_BYTES", 1000)
    for number in range(0, 200, 2):
        file(f"text number {number} " * 6, f"part{number}.txt")
    before = make_plan(Config(source=tmp_path)).shards
    file("something new", "part51.txt")
    assert 3 < len(before) < 30
    assert sum(shard not in before for shard in make_plan(Config(source=tmp_path)).shards) == 1


def test_files_named_dev_or_test_are_never_trained_on(file, tmp_path):
    for name in ("train.txt", "dev.txt", "test.txt", "more.txt"):
        file("some text", f"corpus/{name}")

    def splits(**given):
        plan = make_plan(Config(source=tmp_path / "corpus", **given))
        return {source.path.stem: shard.split for shard in plan.shards for source in shard.sources}

    assert splits() == {"train": "train", "more": "train", "dev": "dev", "test": "test"}
    assert splits(test=tmp_path / "corpus/more.txt") == {"train": "train", "dev": "dev", "more": "test"}
