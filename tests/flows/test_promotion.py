import json
import random
from pathlib import Path

import httpx
import pytest

import seqloom
from seqloom.settings.reference import Reference
from seqloom.tasks.tracking import connection, registry

TAGGER = {"models": "hmm", "tokenizer": "whitespace", "test": "none"}


def outcome(result):
    return result.promotion.version, result.promotion.promoted, result.promotion.champion


def test_a_diverged_network_registers_nothing(toy, file, command):
    reckless = ["--set", "gru.learning_rate=1e38", "--set", "gru.hidden=4", "--models", "gru", "--name", "diverged"]
    failed = command("train", file("\n".join(toy.lines)), *reckless)
    assert failed.exit_code and "Training diverged in epoch 1" in failed.stderr
    assert not connection.connect().search_model_versions("name = 'diverged'")


def test_a_reference_is_found_without_mlflow_where_mlflow_finds_it(lesson, tmp_path):
    for words in (range(50), range(400)):
        seqloom.train(lesson(tmp_path / "train.conll", words, 500), name="direct", **TAGGER)
    known = registry.Registry("direct")
    for reference in map(Reference.of, ("direct@champion", "direct/1", "direct/02")):
        assert registry._look_up_at_home(reference) == known.folder_of(known.find(reference)) / registry.MODEL
    known.client.delete_model_version("direct", "1")
    assert not any(registry._look_up_at_home(Reference.of(own)) for own in ("direct/1", "direct/3", "direct@other"))


def test_only_a_clearly_better_model_becomes_champion_and_a_rollback_holds(lesson, tmp_path, command):
    dev = lesson(tmp_path / "dev.conll", range(400), 100, seed=9)

    def train(words, seed=0, **settings):
        return seqloom.train(
            lesson(tmp_path / "train.conll", words, 500, seed), dev=dev, name="story", **TAGGER, **settings
        )

    assert outcome(train(range(200))) == (1, True, 1)
    assert not train(range(200)).promotion.is_new
    assert outcome(train(range(200), seed=1)) == (2, False, 1)  # as good, but for chance
    assert outcome(better := train(range(400))) == (3, True, 3)
    assert outcome(worse := train(range(380))) == (4, False, 3)
    assert "Sentences that became wrong" in (page := Path(worse.report).read_text("utf-8")) and "词39" in page
    words = [[f"词{word}" for word in range(400)]]
    assert (
        seqloom.load("story@champion").tag(words)[0].tags == seqloom.load(better.models["hmm"].path).tag(words)[0].tags
    )

    assert command("promote", "story", 1).stdout == "story/1 is champion, after story/3.\n"
    assert outcome(train(range(400))) == (3, False, 1)
    assert (
        command("tag", "story@champion", input="词1 词399\n").stdout
        == command("tag", "story/1", input="词1 词399\n").stdout
    )
    for words, remedy in ((["promote", "story", 9], "story/4"), (["tag", "stroy@champion"], "Did you mean 'story'")):
        assert (found := command(*words)).exit_code == 2 and remedy in found.stderr


def test_sentences_that_either_model_trained_on_do_not_count(lesson, tmp_path):
    old, new = lesson(tmp_path / "old.conll", range(300)), lesson(tmp_path / "new.conll", range(300, 600))
    seqloom.train(old, dev="none", name="leak", **TAGGER)
    for dev in (old, lesson(tmp_path / "copy.conll", range(300, 600))):
        found = seqloom.train(new, dev=dev, name="leak", **TAGGER).promotion
        assert found.champion == 1 and "too little dev data that neither has trained on" in found.reason


def test_a_refit_is_judged_by_the_model_that_never_saw_dev(lesson, tmp_path):
    dev = lesson(tmp_path / "dev.conll", range(400), 100, seed=9)
    for words in (range(200), range(400)):
        found = seqloom.train(lesson(tmp_path / "train.conll", words, 500), dev=dev, name="refit", refit=True, **TAGGER)
    assert outcome(found) == (2, True, 2) and "on 100 dev sentences" in found.promotion.reason


def test_a_name_keeps_its_task_and_labels(toy, lesson, file, tmp_path, home):
    corpus = file(toy.conll(), "toy.conll")
    seqloom.train(corpus, name="kind", **TAGGER)
    trained = set(home.glob("artifacts/train/*"))
    for source, settings, cause in (
        (corpus, {"label_column": 2}, "label column 3, not 2"),
        (corpus, {"models": "laplace"}, "task 'tag', not 'lm'"),
        (lesson(tmp_path / "other.conll", range(99)), {}, "other labels"),
    ):
        with pytest.raises(seqloom.InputError, match=f"The name 'kind' belongs to .*{cause}"):
            seqloom.train(source, name="kind", **TAGGER | settings)
    assert set(home.glob("artifacts/train/*")) == trained
    assert seqloom.train(corpus, **TAGGER, label_column=2).promotion is None


def test_a_smaller_vocabulary_or_plainer_text_never_wins_by_itself(file):
    rng = random.Random(0)
    words = [f"w{number}" for number in range(4000)]
    text = file("\n".join(" ".join(rng.choices(words, [1 / (n + 1) for n in range(4000)], k=9)) for _ in range(1500)))
    given = {"name": "words", "models": "kneser-ney", "tokenizer": "whitespace"}
    first = seqloom.train(text, **given, kneser_ney={"order": 2}).models["kneser-ney"]
    for vocabulary in ({"min_count": 2}, {"max_size": 50}):
        found = seqloom.train(text, **given, kneser_ney={"order": 2}, vocabulary=vocabulary)
        assert found.models["kneser-ney"].dev["perplexity"] < first.dev["perplexity"] and found.promotion.champion == 1
    assert "normalize text differently" in seqloom.train(text, **given, normalize={"digits": True}).promotion.reason


def test_better_language_models_segmenters_and_forecasters_win(toy, chinese, file):
    series = file("".join(f"{day % 7 + random.Random(day).random()}\n" for day in range(600)), "series.csv")
    for source, task, weak, strong in (
        (
            file("\n".join(toy.lines[1:] + [f"the {n} saw" for n in range(900)])),
            "lm",
            {"models": "laplace", "laplace": {"order": 1}},
            {"models": "kneser-ney"},
        ),
        (
            series,
            "forecast",
            {"models": "window", "window": {"epochs": 1, "learning_rate": 1e-5}},
            {"models": "window", "window": {"epochs": 9}},
        ),
    ):
        seqloom.train(source, task=task, name=task, **weak)
        assert outcome(seqloom.train(source, task=task, name=task, **strong)) == (2, True, 2)
    lines = [*dict.fromkeys(map(" ".join, chinese))]
    given = {
        "task": "segment",
        "name": "words-zh",
        "models": "hmm",
        "dev": file("\n".join(lines[:60]), "dev.txt"),
        "test": "none",
    }
    seqloom.train(file("\n".join(lines[60:]), "zh.txt"), **given)
    worse = seqloom.train(file("\n".join(line.replace("图书馆", "图书 馆") for line in lines[60:]), "zh.txt"), **given)
    assert worse.promotion.champion == 1 and "图书 馆" in Path(worse.report).read_text("utf-8")


def test_a_warm_start_from_the_champion_inherits_what_it_has_seen(lesson, tmp_path):
    old, given = lesson(tmp_path / "old.conll", range(300)), TAGGER | {"models": "crf", "name": "warm"}
    seqloom.train(old, dev="none", **given)
    new = lesson(tmp_path / "new.conll", range(300, 600))
    seqloom.train(new, dev="none", **given, crf={"warm_start": "warm@champion"})
    seqloom.promote("warm", 2)
    assert "too little dev data" in seqloom.train(new, dev=old, **given).promotion.reason


def test_mlflow_serves_the_champion_as_seqloom_answers(toy, file, site, monkeypatch):
    import mlflow

    seqloom.train(file(toy.conllu(), "toy.conllu"), models="hmm", name="served")
    lines = ["The dog didn't walks.", "", "他 saw Oslo"]
    expected = json.loads(json.dumps([own.to_dict() for own in seqloom.load("served@champion").tag(lines)]))
    environment = {"MLFLOW_TRACKING_URI": connection.tracking_uri(), "MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false"}
    port = site.free_port()
    options = ["-m", "models:/served@champion", "--env-manager", "local", "--port", port]
    site.python("-m", "mlflow", "models", "serve", *options, **environment).until("Uvicorn running")
    answer = httpx.post(f"http://127.0.0.1:{port}/invocations", json={"inputs": lines}, trust_env=False, timeout=60)
    assert answer.json()["predictions"] == expected
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert json.loads(json.dumps(mlflow.pyfunc.load_model("models:/served@champion").predict(lines))) == expected
