import re
import runpy
from pathlib import Path

import pytest

from seqloom.settings.loading import load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples_run_and_links_lead_somewhere(page, toy, held_out, file, tmp_path, monkeypatch):
    text, names = page.read_text("utf-8"), {}
    file(toy.conllu(), "train.conllu"), file(held_out.conllu(), "dev.conllu")
    monkeypatch.chdir(tmp_path)
    for code in re.findall(r"(?s)```python\n(.*?)```", text):
        exec(code, names)
    assert [link for link in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", text) if not (page.parent / link).exists()] == []


def test_the_settings_page_is_current():
    assert runpy.run_path(str(ROOT / "docs/make_settings.py"))["page"]() == (ROOT / "docs/settings.md").read_text(
        "utf-8"
    )


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name)
def test_example_configs_are_valid(path):
    assert load_config(path).model_fields_set
