"""The guide's code, applied to a copy of the package, gives a model that works."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
GUIDE = (ROOT / "docs/guides/adding-a-model.md").read_text("utf-8")


def copy_package(target):
    """Laid out as it is installed. Numba's compiled kernels come along."""
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["package-dir"]
    for package, folder in folders.items():
        shutil.copytree(ROOT / folder, target.joinpath(*package.split(".")))


def follow_guide(package):
    """Each block's first line names its file. Python is appended to it, and a diff adds a line after another."""
    blocks = re.findall(r"(?s)```(python|diff)\n# [\w ]*?([\w/]+\.py)\n(.*?)```", GUIDE)
    for language, name, code in blocks:
        path = package / name
        text = path.read_text("utf-8") if path.exists() else ""
        if language == "diff":
            context, added = (line[1:] for line in code.splitlines(keepends=True))
            path.write_text(text.replace(context, context + added), "utf-8")
        else:
            path.write_text(text + code, "utf-8")
    return len(blocks)


def test_the_guides_model_trains_saves_loads_and_answers(tmp_path, file):
    copy_package(tmp_path / "copy")
    assert follow_guide(tmp_path / "copy/seqloom") == 3
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "copy"), "SEQLOOM_HOME": str(tmp_path / "home")}

    def seqloom(*words, text=""):
        command = [sys.executable, "-m", "seqloom", *words]
        done = subprocess.run(command, input=text, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    file("the dog barks\nthe cat sleeps\n" * 50, "news.txt"), file("the dog sleeps\n" * 60, "dev.txt")
    (shown,) = re.findall(r"(?m)^seqloom (train .*)", GUIDE)
    models = seqloom(*shown.split(), "--dev", "dev.txt", "--test", "none", "--json")["models"]
    answer = seqloom("score", models["unigram"]["path"], text="the dog sleeps\n")

    # 400 tokens with the end marks, and 5 words and 2 marks that each gain k = 0.5.
    log_prob = sum(math.log((count + 0.5) / (400 + 0.5 * 7)) for count in (100, 50, 50, 100))
    assert answer["log_prob"] == pytest.approx(log_prob)
    assert models["unigram"]["dev"]["perplexity"] == pytest.approx(math.exp(-log_prob / 4))
    assert models["mix"]["dev"]["perplexity"] < models["unigram"]["dev"]["perplexity"]
