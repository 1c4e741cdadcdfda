"""What a command imports decides how soon it answers."""

import subprocess
import sys

import pytest

import seqloom

SCRIPT = """
import sys
from seqloom.cli import main
try:
    main()
finally:
    print(*sys.modules, file=sys.stderr)
"""


def imported(*words):
    done = subprocess.run(
        [sys.executable, "-P", "-c", SCRIPT, *words], input="the dog saw", capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stdout, done.stderr
    return set(done.stderr.split())


def test_help_imports_no_large_library():
    assert not imported("--help") & {"prefect", "mlflow", "torch", "numba", "polars", "numpy"}


@pytest.mark.parametrize("verb", ["tag", "score"])
def test_applying_a_compiled_model_imports_neither_torch_nor_numbas_compiler(toy, tmp_path, verb):
    (seqloom.Crf.fit(toy.words, toy.tags) if verb == "tag" else seqloom.KneserNey.fit(toy.lines)).save(
        tmp_path / "model"
    )
    imported(verb, tmp_path / "model")
    assert not imported(verb, tmp_path / "model") & {"prefect", "mlflow", "torch", "scipy.linalg"}
