import os
import random
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

import seqloom.tasks  # noqa: F401  switches telemetry off before any test imports Prefect or MLflow
from seqloom.cli import cli

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One home for all tests, so that its servers start once. No test reaches a server of the user's."""
    path = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEQLOOM_HOME", str(path))
        patch.setenv("PREFECT_HOME", str(path / "prefect"))
        patch.delenv("PREFECT_API_URL", raising=False)
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        yield path


@pytest.fixture(scope="session")
def corpora():
    """The folder of real corpora. Tests that need it are skipped without it."""
    if not os.environ.get("SEQLOOM_TEST_DATA"):
        pytest.skip("SEQLOOM_TEST_DATA is not set")
    return Path(os.environ["SEQLOOM_TEST_DATA"])


@pytest.fixture(scope="session")
def command():
    return lambda *words, input=None: CliRunner().invoke(cli, [*map(str, words)], input, catch_exceptions=False)


@pytest.fixture
def file(tmp_path):
    def write(content, name="corpus.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


class Toy:
    """Sentences of a small grammar, in which `saw` and `walks` are nouns or verbs by context."""

    def __init__(self, count, seed):
        rng = random.Random(seed)
        rows = [[*self._phrase(rng), *self._verb(rng), *self._phrase(rng), (".", "PUNCT", "O")] for _ in range(count)]
        self.words, self.tags, self.entities = ([[token[n] for token in row] for row in rows] for n in range(3))
        self.lines = [" ".join(words) for words in self.words]

    @staticmethod
    def _phrase(rng):
        if rng.random() < 0.4:
            name, kind = rng.choice(
                [
                    ("Oslo", "LOC"),
                    ("New York", "LOC"),
                    ("Rio de Janeiro", "LOC"),
                    ("Red Cross", "ORG"),
                    ("Unesco", "ORG"),
                ]
            )
            return [(word, "PROPN", f"{'I' if n else 'B'}-{kind}") for n, word in enumerate(name.split())]
        adjective = [(rng.choice(["big", "old", "famous", "curious", "green"]), "ADJ", "O")] * rng.randrange(2)
        noun = rng.choice(["dog", "cat", "saw", "walks", "station", "nation", "river", "bird"])
        return [(rng.choice(["the", "a"]), "DET", "O"), *adjective, (noun, "NOUN", "O")]

    @staticmethod
    def _verb(rng):
        negation = [("did", "AUX", "O"), ("n't", "PART", "O")] * (rng.random() < 0.2)
        return [*negation, (rng.choice(["saw", "walks", "visited", "liked", "painted"]), "VERB", "O")]

    def conll(self):
        rows = zip(self.words, self.tags, self.entities, strict=True)
        return "".join("".join(map("{} {} {}\n".format, *row)) + "\n" for row in rows)

    def conllu(self):
        row = "{}\t{}\t_\t{}\t_\t_\t_\t_\t_\t_\n".format
        texts = (line.replace(" n't", "n't").replace(" .", ".") for line in self.lines)
        parts = zip(texts, self.words, self.tags, strict=True)
        return "".join(f"# text = {text}\n" + "".join(map(row, range(1, 99), *own)) + "\n" for text, *own in parts)


@pytest.fixture(scope="session")
def toy():
    return Toy(400, seed=0)


@pytest.fixture(scope="session")
def held_out():
    return Toy(60, seed=1)


@pytest.fixture(scope="session")
def chinese():
    rng = random.Random(0)
    slots = [
        ["我们", "他", "学生", "研究生"],
        ["在", "从"],
        ["北京", "大学", "图书馆", "１９９８年"],
        ["学习", "研究", "喜欢"],
        ["生命", "中文", "书"],
        ["。"],
    ]
    return [[rng.choice(slot) for slot in slots] for _ in range(200)]


@pytest.fixture(scope="session")
def lesson():
    """Writes sentences whose tags follow from the word alone, so a tagger is as good as the words that it has seen."""

    def write(path, words, count=300, seed=0, tags="ABCD"):
        rng, path = random.Random(seed), Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        tag_of = {word: tags[random.Random(word).randrange(len(tags))] for word in words}
        rows = ([f"词{word}\t{tag_of[word]}\n" for word in rng.choices(words, k=8)] for _ in range(count))
        path.write_text("".join("".join(row) + "\n" for row in rows), "utf-8")
        return path

    return write
