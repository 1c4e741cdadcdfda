import re
import runpy
from pathlib import Path

import pytest

from seqloom.cli import cli
from seqloom.settings.loading import load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
REFERENCE = runpy.run_path(str(ROOT / "docs/make_reference.py"))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_python_examples_run(page, toy, held_out, file, tmp_path, monkeypatch):
    names = {}
    file(toy.conllu(), "train.conllu"), file(held_out.conllu(), "dev.conllu")
    monkeypatch.chdir(tmp_path)
    for code in re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8")):
        exec(code, names)
    assert "seqloom" in names


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES + GUIDES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


@pytest.mark.parametrize("name", REFERENCE["PAGES"])
def test_a_generated_page_is_current(name):
    assert REFERENCE["PAGES"][name]() == (ROOT / "docs" / name).read_text("utf-8"), "Run python docs/make_reference.py"


def test_every_command_but_the_demo_has_its_function_listed():
    assert REFERENCE["FUNCTIONS"].keys() == cli.commands.keys() - {"demo"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name)
def test_example_configs_are_valid(path):
    assert load_config(path).model_fields_set
