"""Runs each guide's own config and commands, on small generated data."""

import json
import random
import re
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest
import yaml

import seqloom
from seqloom.settings.loading import load_job

GUIDES = Path(__file__).parents[1] / "docs/guides"
JOBS = ["keep-a-tagger-current.md", "speech-recogniser.md", "filter-a-crawl.md", "compare-models.md"]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))


def links(page):
    return [
        (page.parent / path, anchor) for path, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text("utf-8"))
    ]


def example(page):
    (path,) = (path for path, _ in links(page) if path.suffix == ".yaml")
    return path


def leaderboard(result):
    return re.findall(r"(?m)^ +([a-z-]+) +\d.* to \d", result.stdout)


@pytest.fixture
def follow(command, tmp_path, monkeypatch):
    """Gives the results of a guide's seqloom commands, in order. `up` never ends, so only its schedule is read."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run(name):
        shutil.copy(example(GUIDES / name), tmp_path)
        results = []
        for line in "".join(blocks(GUIDES / name, "sh")).splitlines():
            match shlex.split(line):
                case ["cp", source, target]:
                    shutil.copy(source, target)
                case ["seqloom", "up", config]:
                    assert load_job(Path(config)).schedule.cron
                case ["echo", text, "|", "seqloom", *words]:
                    results.append(command(*words, input=f"{text}\n"))
                case ["seqloom", *words]:
                    results.append(command(*words))
                case _:
                    pytest.fail(f"No way to run: {line}")
            assert all(result.exit_code == 0 for result in results), f"{line}\n{results[-1].output}"
        return results

    return run


@pytest.mark.parametrize("page", [GUIDES / name for name in JOBS], ids=lambda page: page.name)
def test_a_guide_shows_its_example(page):
    assert [*map(yaml.safe_load, blocks(page, "yaml"))] == [yaml.safe_load(example(page).read_text("utf-8"))]


def test_new_labels_make_a_new_champion_that_can_be_rolled_back(follow, toy, file):
    def conll(with_oslo):
        rows = [own for own in zip(toy.words, toy.entities, strict=True) if ("Oslo" in own[0]) == with_oslo]
        return "".join("".join(map("{} {}\n".format, *row)) + "\n" for row in rows)

    file(conll(with_oslo=False), "corpus/first.conll")
    people = (f"Ada B-PER\nmet O\n{number} O\nbirds O\n. O\n\n" for number in range(300))
    file(conll(with_oslo=True) + "".join(people), "new.conll")
    _, first, tagged, second, _, _ = follow("keep-a-tagger-current.md")
    assert "tagger/1 is the first champion" in first.stderr and "tagger/2 is the new champion" in second.stderr
    assert tagged.stdout == "Unesco/B-ORG visited/O New/B-LOC York/I-LOC ./O\n"
    models = ("tagger/2", "tagger@champion", "shipped")
    found = [seqloom.load(model).tag([["Ada", "met", "7", "birds", "."]])[0].tags[0] for model in models]
    assert [tag == "B-PER" for tag in found] == [True, False, False]


def test_the_recognisers_model_has_the_lexicons_words_and_beats_both_parts(follow, command, toy, held_out, file):
    rng = random.Random(0)
    orders = [f"call {rng.choice(['home', 'work'])} {rng.choice(['now', 'later'])}" for _ in range(200)]
    lexicon = {word for line in [*toy.lines, *orders] for word in line.split()} - {"Oslo"} | {"unheard"}
    file("".join(f"{word} AH B\n" for word in sorted(lexicon)), "lexicon.txt")
    file("\n".join(orders), "domain.txt"), file("\n".join(toy.lines), "general.txt")
    file("\n".join(held_out.lines[:30] + orders[:30]), "dev.txt")
    file("\n".join(held_out.lines[30:] + orders[30:60]), "test.txt")
    follow("speech-recogniser.md")
    arpa = Path("small.arpa").read_text("utf-8")
    unigrams = {row.split()[1] for row in arpa.split("\\1-grams:")[1].split("\\2-grams:")[0].strip().splitlines()}
    assert arpa.startswith("\\data\\") and re.findall(r"ngram (\d)=", arpa) == ["1", "2", "3"]
    assert unigrams == lexicon | {"<s>", "</s>", "<unk>"}
    mixed, *parts = (
        json.loads(command("evaluate", model, "test.txt", "--json").stdout)["perplexity"]
        for model in ("small.arpa", "domain@champion", "general@champion")
    )
    assert mixed < min(parts)


def test_the_filter_keeps_raw_fluent_text_and_rejects_gibberish(follow, toy, held_out, file):
    rng = random.Random(0)
    good = [line.replace(" .", ".").upper() for line in held_out.lines[:30]]
    bad = [" ".join("".join(rng.choices("qxzjkv", k=6)) for _ in range(5)) for _ in range(70)]
    file("\n".join(toy.lines), "trusted/text.txt")
    file("".join(json.dumps({"text": text}) + "\n" for text in bad + good), "crawl/a.jsonl")
    _, by_share, _, _ = follow("filter-a-crawl.md")
    summary = json.loads(Path("clean/summary.json").read_text())
    assert re.search(r"kept +30\b", by_share.stdout)
    assert (summary["threshold"], summary["shards_reused"]) == (500, 1)
    assert pl.read_ndjson("clean/kept/a.jsonl")["text"].to_list() == good
    assert pl.read_ndjson("clean/rejected/a.jsonl")["text"].to_list() == bad


def test_one_table_ranks_the_models_and_a_change_retrains_only_one(follow, toy, held_out, file):
    file(toy.conllu(), "train.conllu"), file(held_out.conllu(), "dev.conllu")
    file(type(toy)(60, seed=2).conllu(), "test.conllu")
    taggers, changed, language_models = follow("compare-models.md")
    assert sorted(leaderboard(taggers)) == ["crf", "hmm", "maxent"]
    assert sorted(re.findall(r"(\S+): unchanged", changed.stderr)) == ["hmm", "maxent"]
    assert json.loads(changed.stdout)["models"]["crf"]["test"]["accuracy"] > 0.95
    assert sorted(leaderboard(language_models)) == ["kneser-ney", "laplace", "mix"]
