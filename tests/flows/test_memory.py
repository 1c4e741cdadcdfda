import gzip
import json
import random
from pathlib import Path

import pytest

import seqloom
from seqloom.models.ngrams import spilled


@pytest.mark.parametrize("context", ["sentence", "stream"])
def test_a_budget_changes_no_result(file, tmp_path, monkeypatch, context, command, home):
    rng = random.Random(0)
    lines = [" ".join(f"w{int(rng.paretovariate(0.5))}" for _ in range(rng.randrange(1, 20))) for _ in range(6000)]
    path = file(gzip.compress("\n".join(lines).encode()), "one.txt.gz")
    given = {"models": "kneser-ney", "context": context, "test": "none", "dev": file("\n".join(lines[:99]), "dev.txt")}
    plain = seqloom.train(path, **given).models["kneser-ney"]
    seqloom.load(plain.path).save(tmp_path / "plain")

    estimates, estimate = [], spilled.estimate
    monkeypatch.setattr(spilled, "estimate", lambda *arguments: estimates.append(1) or estimate(*arguments))
    monkeypatch.setattr("seqloom.corpus.reading.BLOCK_BYTES", 50_000)
    monkeypatch.setattr("seqloom.corpus.reading.read_sentences.__defaults__", (50_000, None))
    monkeypatch.setattr("seqloom.tasks.statistics.PARTITION_ROWS", 20_000)
    result = seqloom.train(path, **given, memory="2MB", force=True)
    tight = result.models["kneser-ney"]
    assert estimates and tight.dev == plain.dev
    assert {own.name: own.read_bytes() for own in Path(tight.path).iterdir()} == {
        own.name: own.read_bytes() for own in (tmp_path / "plain").iterdir()
    }

    statistics = max(home.glob("artifacts/statistics/*/parts.json"), key=lambda own: own.stat().st_mtime)
    assert len(json.loads(statistics.read_text())["counts"]) > 2
    expected = seqloom.inspect(path, context=context)["top"]
    assert json.loads((statistics.parent / "report/top-ngrams.json").read_text()) == json.loads(json.dumps(expected))
    assert (
        command("score", tight.path, given["dev"], "--memory", "1MB").stdout
        == command("score", tight.path, given["dev"]).stdout
    )
    with pytest.raises(seqloom.InputError, match="Raise 'memory', or use 'prune'"):
        seqloom.train(path, **given, memory="2MB", kneser_ney={"max_ngrams": 9000})
