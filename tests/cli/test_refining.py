import json

import polars as pl
import pytest

import seqloom

GOOD = ["the dog saw Oslo .", "Unesco liked a cat .\nthe bird saw a dog ."]
BAD = ["zxq vbn wrt", "<unk> <unk>", "saw saw the the"]


@pytest.fixture(scope="module")
def model(toy, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "general"
    seqloom.KneserNey.fit([*toy.lines, *["<unk> <unk> <unk>"] * 200], order=3).save(path)
    return path


@pytest.fixture
def crawl(file, tmp_path):
    file("\n".join([GOOD[0], "", BAD[0]]), "crawl/a.txt")
    file(
        f'{{"id": 12345678901234567890.0, "text": {json.dumps(GOOD[1])}, "perplexity": "mine"}}\n'
        f'{{"text": "{BAD[1]}"}}\n',
        "crawl/deep/b.jsonl",
    )
    pl.DataFrame({"tags": [[1], [2], []], "text": [GOOD[0], BAD[2], None]}).write_parquet(tmp_path / "crawl/c.parquet")
    return tmp_path / "crawl"


@pytest.mark.parametrize("cut", [["--max-perplexity", "20"], ["--keep", "0.375"]])
def test_filter_keeps_fluent_rows_whole_and_rejects_unknown_words(command, model, crawl, cut):
    out = crawl / "out"
    summary = json.loads(command("filter", model, crawl, "--out", out, "--json", *cut).stdout)
    assert (summary["kept"], summary["rejected"], summary["score_column"]) == (3, 5, "seqloom_perplexity")
    assert pl.read_ndjson(out / "rejected/a.txt.jsonl")["text"].to_list() == ["", BAD[0]]
    kept = (out / "kept/deep/b.jsonl").read_text()
    assert kept.startswith('{"id": 12345678901234567890.0, "text"') and 1 < json.loads(kept)["seqloom_perplexity"] < 20
    assert pl.read_parquet(out / "rejected/c.parquet").select("tags", "text").rows() == [([2], BAD[2]), ([], None)]
    assert (out / "histogram.png").stat().st_size > 1000


def test_filter_resumes_per_shard(model, crawl, tmp_path):
    out = tmp_path / "out"
    seqloom.filter(model, crawl, out, max_perplexity=20)
    written = (out / "kept/c.parquet").stat().st_mtime_ns
    (out / "kept/deep/b.jsonl").unlink()
    (crawl / "a.txt").write_text(f"{GOOD[0]}\n" * 2)
    again = seqloom.filter(model, crawl, out, max_perplexity=20)
    assert (again["shards_reused"], again["kept"]) == (2, 4)
    assert (out / "kept/deep/b.jsonl").exists() and (out / "kept/c.parquet").stat().st_mtime_ns == written
    assert seqloom.filter(model, crawl, out, keep=1)["shards_reused"] == 3


def test_filter_never_replaces_other_files(command, model, crawl, file, tmp_path):
    mine = file("mine", "out/kept/c.parquet")
    assert command("filter", model, crawl, "--out", tmp_path / "out").exit_code == 2 and mine.read_text() == "mine"
    broken = command("filter", model, file('{"text": "a"}\n{"text": [5]}\n', "x.jsonl"), "--out", tmp_path / "other")
    assert broken.exit_code == 2 and "line 2" in broken.stderr and not (tmp_path / "other/kept").exists()


def test_json_lines_and_parquet_can_be_trained_on_and_scored(command, model, crawl):
    assert [seqloom.inspect(crawl / name)["sentences"] for name in ("deep", "c.parquet")] == [3, 2]
    assert len(command("score", model, crawl / "c.parquet", "--per-token").stdout.splitlines()) == 3


def test_mix_reports_the_written_files_own_perplexity(command, model, held_out, file, tmp_path):
    seqloom.KneserNey.fit(["ships sail far ."] * 3, tokenizer="whitespace").save(tmp_path / "domain.arpa")
    dev = file("\n".join([*held_out.lines, *["ships sail far ."] * 30]))
    for out, more in (("both.arpa", ["--max-ngrams", "300"]), ("both", [])):
        found = json.loads(
            command(
                "mix", model, tmp_path / "domain.arpa", "--dev", dev, "--out", tmp_path / out, "--json", *more
            ).stdout
        )
        assert (
            found["perplexity"] == seqloom.evaluate(tmp_path / out, dev).scores["perplexity"] and found["oov_rate"] == 0
        )
        assert found["bits_per_character"] < min(own["bits_per_character"] for own in found["models"])
    assert sum(seqloom.load(tmp_path / "both.arpa").table.sizes) == 300
    assert command("export", tmp_path / "both", tmp_path / "whole.arpa").exit_code == 0
    assert "200" in command("mix", tmp_path / "whole.arpa", "--out", tmp_path / "small", "--max-ngrams", "200").stdout


def test_only_back_off_models_have_an_arpa_form(command, toy, tmp_path):
    seqloom.Laplace.fit(toy.lines).save(tmp_path / "model")
    found = command("export", tmp_path / "model", tmp_path / "a.arpa")
    assert found.exit_code == 2 and "no ARPA form" in found.stderr and not list(tmp_path.glob("*arpa"))
