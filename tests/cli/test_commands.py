import json
import subprocess
import sys

import pytest

import seqloom


@pytest.fixture(scope="module")
def models(toy, chinese, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    seqloom.Laplace.fit(toy.lines).save(folder / "lm")
    seqloom.Crf.fit(toy.words, toy.tags, epochs=3).save(folder / "pos")
    seqloom.Crf.fit(toy.words, toy.entities, epochs=3).save(folder / "ner")
    seqloom.Crf.fit(chinese, epochs=3).save(folder / "segment")
    return folder


def records(result):
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def imported_by(*arguments):
    timings = subprocess.run(
        [sys.executable, "-P", "-X", "importtime", "-m", "seqloom", *arguments],
        input="a",
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.rpartition("|")[2].strip() for line in timings.stderr.splitlines()}


def test_commands_import_only_what_they_need(models):
    assert not imported_by("--help") & {"prefect", "mlflow", "torch", "numba", "polars"}
    imported_by("tag", models / "pos")  # compiles any kernel that is new; only that needs SciPy's BLAS
    assert not imported_by("tag", models / "pos") & {"prefect", "mlflow", "torch", "scipy.linalg"}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "no such file"),
        (" \n\n", [], "the file is empty"),
        (b"fine\ncaf\xe9\n", [], "line 2: this is not utf-8"),
        ("text", ["--set", "gru.hiden=3"], "Did you mean 'gru.hidden'"),
        ("text", ["--models", "gur"], "Did you mean 'gru'"),
        ("text", ["--models", "gru,crf"], "cannot do the task"),
        ("text", ["--task", "tag"], "needs labels"),
        ("text", ["--tokenizer", "words"], "no tokenizer 'words'"),
        ("text", ["--device", "cuda"], "finds no GPU"),
        ("a/X b/Y", ["--set", "crf.gazetteers=absent.txt"], "absent.txt"),
        ("a/X b/Y", ["--set", "crf.extra_templates=sufix3[0]"], "sufix3"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_writes_nothing(
    command, file, tmp_path, monkeypatch, content, options, message
):
    monkeypatch.setenv("SEQLOOM_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    found = command("train", tmp_path / "absent" if content is None else file(content), *options)
    assert (found.exit_code, found.stdout, found.stderr.count("\n")) == (2, "", 1) and message in found.stderr
    assert not (tmp_path / "home").exists()


def test_inspect(command, file):
    path = file("Oslo B-LOC\n\x1b[31m O\n\nOslo B-LOC\nis O\nbig I-X\n\nUN B-X\n")
    (found,) = records(command("inspect", path, "--json"))
    assert {key: found[key] for key in ("format", "sentences", "tokens", "types")} == {
        "format": "conll",
        "sentences": 3,
        "tokens": 6,
        "types": 5,
    }
    assert found["labels"]["B-LOC"] == 2 and found["top"]["1"][0] == ["Oslo", 2] and "line 4" in found["notes"][0]
    assert "\\x1b[31m" in command("inspect", path).stdout


def test_evaluate(command, models, held_out, file):
    path = file(held_out.conll())
    (spans,), (plain,) = (
        records(command("evaluate", models / name, path, "--json", *more))
        for name, more in (("ner", []), ("pos", ["--label-column", "2"]))
    )
    assert spans["f1"] == plain["accuracy"] == 1 and spans["tokens"] == sum(map(len, held_out.words))
    (language,) = records(command("evaluate", models / "lm", file("\n".join(held_out.lines)), "--json"))
    assert language["tokens"] == spans["tokens"] + 60
    assert "LOC" in command("evaluate", models / "ner", file(held_out.conll())).stdout


def test_tag_and_score_answer_every_line_in_order(command, models):
    text = "\nNew York saw\u2028a dog.\n\nVisit NASA\nCall IBM"
    tagged, scored = (
        records(command(name, models / model, input=text)) for name, model in (("tag", "ner"), ("score", "lm"))
    )
    assert [len(own["tokens"]) for own in tagged] == [0, 6, 0, 2, 2] == [own["tokens"] - 1 for own in scored]
    assert {"start": 0, "end": 8, "label": "LOC", "text": "New York"}.items() <= tagged[1]["spans"][0].items()
    assert records(command("tag", models / "ner", input="")) == []


@pytest.mark.parametrize(
    ("model", "to", "expected"),
    [
        ("pos", "slash", "Oslo/PROPN saw/VERB Unesco/PROPN ./PUNCT\n"),
        ("ner", "conll", "Oslo\tB-LOC\nsaw\tO\nUnesco\tB-ORG\n.\tO\n\n"),
        ("pos", "segmented", "Oslo saw Unesco .\n"),
        ("pos", "conllu", "3\tUnesco\t_\tPROPN\t_\t_\t_\t_\t_\tSpaceAfter=No\n"),
        ("ner", "conllu", "\tSpaceAfter=No|Label=B-ORG\n"),
    ],
)
def test_tag_writes_other_formats(command, models, model, to, expected):
    assert expected in command("tag", models / model, "--to", to, input="Oslo saw Unesco.\n").stdout


def test_tagging_a_column_file_keeps_its_other_columns_and_rows(command, models, file):
    rest = "\tx\tA=b\t0\troot\t_\tM=1\n"
    text = f"# newdoc\n# text = Oslo saw\n1-2\tOslosaw\t_\t_{rest}"
    text += f"1\tOslo\to\t{{}}{rest}1.1\te\te\tX{rest}2\tsaw\tsee\t{{}}{rest}\n"
    assert command("tag", models / "pos", "--to", "conllu", input=text.format("_", "X")).stdout == text.format(
        "PROPN", "VERB"
    )
    pinned = command("tag", models / "pos", "--to", "conllu", "--label-column", "UPOS", input=text.format("_", "ADJ"))
    assert pinned.stdout == text.format("PROPN", "ADJ")
    assert (
        command("tag", models / "ner", file("Oslo N\nsaw V\n", "a.conll"), "--to", "conll").stdout
        == "Oslo N B-LOC\nsaw V O\n\n"
    )


def test_lines_that_only_look_like_columns_are_raw_text(command, models, held_out):
    assert len(records(command("tag", models / "pos", input="Visit NASA\nCall IBM\n" * 15))) == 30
    assert len(records(command("tag", models / "pos", input=held_out.conll()))) == 60


def test_tag_options(command, models, file):
    ranked = records(
        command(
            "tag",
            models / "pos",
            "--uncertain-first",
            "--n-best",
            "2",
            "--marginals",
            input="the dog saw a cat.\nsaw zzz saw\n",
        )
    )
    assert (
        [own["line"] for own in ranked] == [2, 1] and len(ranked[0]["n_best"]) == 2 and len(ranked[0]["marginals"]) == 3
    )
    found = command(
        "tag",
        models / "segment",
        "--to",
        "segmented",
        "--dictionary",
        file("\ufeff北京大学\r\n"),
        input="他在北京大学学习\n\n",
    )
    assert found.stdout == "他 在 北京大学 学习\n\n"


def test_generate(command, models):
    assert command("generate", models / "lm", "--prompt", "Rio", "--temperature", "0").stdout.startswith(
        "Rio de Janeiro"
    )
    assert command("generate", models / "lm", "--prompt", "New", "--next", "1").stdout.startswith("York\t0.9")


def test_the_wrong_kind_of_model_is_named(command, models):
    found = command("tag", models / "lm", input="a")
    assert found.exit_code == 2 and "is a language model" in found.stderr
