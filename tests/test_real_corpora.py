"""Known figures of real corpora, which SEQLOOM_TEST_DATA holds as NAME/FILE.xz."""

import lzma
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import seqloom
from seqloom.corpus.sentences import Column, Sentences
from seqloom.predictors.tagging import metrics
from seqloom.settings.loading import load_config

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(("config", "pairs", "triples"), [("stream", 309, 59), ("sentences", 297, 53)])
def test_time_machine_counts(corpora, config, pairs, triples):
    found = seqloom.inspect(corpora / "timemachine", config=EXAMPLES / f"timemachine-{config}.yaml")
    assert (found["tokens"], found["types"]) == (32_775, 4_579)
    assert found["top"]["1"][:3] == [("the", 2261), ("i", 1267), ("and", 1245)]
    assert (found["top"]["2"][0], found["top"]["3"][0]) == (("of the", pairs), ("the time traveller", triples))


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("ud-english-ewt/en_ewt-ud-train.conllu.xz", {"format": "conllu", "sentences": 12_544, "tokens": 204_577}),
        ("conll2000/train.txt.xz", {"label_column": "3", "sentences": 8_936, "tokens": 211_727}),
        ("conll2003/eng.train.xz", {"label_column": "4", "sentences": 14_041, "tokens": 203_621}),
        ("uner-chinese-gsdsimp/zh_gsdsimp-ud-train.iob2.xz", {"label_column": "3", "tokens": 98_616}),
        ("resume-ner/train.char.bmes.xz", {"sentences": 3_821, "tokens": 124_099}),
        ("peoples-daily-199801/199801.txt.xz", {"format": "slash", "tokens": 1_121_447}),
        ("ptb/ptb.train.txt.xz", {"tokenizer": "whitespace", "tokens": 887_521, "types": 9_999}),
        ("wikitext-2/wiki.valid.tokens.xz", {"tokenizer": "whitespace", "tokens": 213_886}),
        ("sighan2005-pku/pku_test_gold.utf8.xz", {"tokenizer": "whitespace", "tokens": 104_372}),
        ("sanguo-yanyi", {"task": "lm", "tokenizer": "char"}),
    ],
)
def test_corpora_are_read_with_no_options(corpora, path, expected):
    assert expected.items() <= seqloom.inspect(corpora / path).items()


def test_both_peoples_daily_files_have_the_same_words(corpora):
    plain = seqloom.inspect(corpora / "peoples-daily-199801/199801.txt.xz", statistics={"order": 1})
    marked = seqloom.inspect(
        corpora / "peoples-daily-199801/199801.gbk.txt.xz", encoding="gbk", statistics={"order": 1}
    )
    assert marked["tokens"] == 1_121_447 and all(
        plain[key] == marked[key] for key in ("tokens", "labels", "types", "top")
    )


def test_span_scores_equal_conllevals(corpora):
    rows = [own.split("\n") for own in (corpora / "formats/conlleval/output.txt").read_text().strip().split("\n\n")]
    words, gold, predicted = ([[row.split()[place] for row in own] for own in rows] for place in (0, 2, 3))
    sentences = Sentences.of(words, gold)
    found = metrics.evaluate(sentences, Column.of(sum(predicted, [])), np.zeros(sentences.tokens, bool), True)  # noqa: RUF017
    overall = [found.scores[key] for key in ("accuracy", "precision", "recall", "f1")]
    ours = [*overall, *found.tables["labels"].select("precision", "recall", "f1").to_numpy().ravel()]
    assert [f"{100 * own:.2f}" for own in ours] == re.findall(
        r"\d+\.\d\d", (corpora / "formats/conlleval/expected.txt").read_text()
    )


def test_valid_conllu_files_are_written_back(corpora, command, tmp_path):
    seqloom.Hmm.fit([["a"]], [["X"]]).save(tmp_path / "model")
    for path in (corpora / "formats/conllu").iterdir():
        expected = re.sub(r"(?m)^(\d+\t[^\t]*\t[^\t]*\t)[^\t]*", r"\1X", path.read_text())
        assert command("tag", tmp_path / "model", path, "--to", "conllu").stdout == expected


def test_taggers_on_english(corpora):
    found = seqloom.train(corpora / "ud-english-ewt", models="hmm,crf").models
    assert found["hmm"].test["tokens"] == 25_094 and found["hmm"].test["accuracy"] > 0.926
    assert found["crf"].test["accuracy"] > 0.95 and found["crf"].test["token_f1"] > 0.985


def test_a_chinese_novel_is_continued(corpora):
    model = seqloom.load(seqloom.train(corpora / "sanguo-yanyi", models="laplace").models["laplace"].path)
    assert model.generate("诸葛", temperature=0, max_tokens=1) == "诸葛亮"


@pytest.mark.parametrize(("order", "perplexity"), [(3, 148.281), (5, 141.186)])
def test_kneser_ney_matches_kenlm(corpora, order, perplexity):
    train, test = (
        lzma.decompress((corpora / f"ptb/ptb.{name}.txt.xz").read_bytes()).decode().splitlines()
        for name in ("train", "test")
    )
    model = seqloom.KneserNey.fit(train, tokenizer="whitespace", order=order)
    scores = model.evaluate(test).scores
    assert model.table.sizes[1:] == [264_990, 586_558, 717_733, 737_952][: order - 1]
    assert (scores["tokens"], scores["perplexity"]) == (82_430, pytest.approx(perplexity, rel=1e-4))


def test_arpa_files_give_kenlms_scores(corpora):
    for line in (corpora / "formats/arpa/expected.tsv").read_text().splitlines()[1:]:
        name, context, word, expected = line.split("\t")
        found = seqloom.load(corpora / "formats/arpa" / name).log_prob(word, context.split())
        assert found / np.log(10) == pytest.approx(float(expected), abs=1e-4)


def test_the_textbook_reads_as_many_characters(corpora):
    assert seqloom.inspect(corpora / "timemachine", config=EXAMPLES / "timemachine-textbook.yaml")["tokens"] == 170_580


@pytest.mark.parametrize("name", ["sunspots", "melbourne-temperatures"])
def test_forecasts_beat_repeating_the_last_value(corpora, name):
    scores = seqloom.train(corpora / name, models="window").models["window"].test
    assert all(scores[f"mse_{steps}"] < scores[f"baseline_mse_{steps}"] for steps in (1, 4, 16, 64))


def test_the_gpu_benchmark_runs_on_a_bare_host(corpora, monkeypatch):
    pytest.importorskip("triton")
    pytest.importorskip("torchcrf")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    absent = "dict.fromkeys(['polars', 'pyarrow', 'pydantic', 'prefect', 'mlflow'])"
    script = f"import runpy, sys; sys.modules |= {absent}; runpy.run_path('gpu.py', run_name='__main__')"
    folder = Path(__file__).parents[1] / "benchmarks"
    done = subprocess.run([sys.executable, "-c", script, corpora.resolve()], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count(" ms |") > 20 and "goal 67" in done.stdout
    assert load_config(folder.parent / "examples/ptb-gpu.yaml", {}).gru.layers == 2
