"""A report as one HTML file that loads nothing and runs no script."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment

from seqloom.tasks.reports.data import Table
from seqloom.tasks.reports.display import cell, plain
from seqloom.tasks.reports.prefect_ui import data_url


class Section(NamedTuple):
    title: str
    notes: Sequence[str] = ()
    tables: Sequence[Table] = ()
    images: Sequence[Path] = ()


def _cell(value: Any) -> str:
    return plain("\n".join(value) if isinstance(value, list) else cell(value))


def write_page(path: Path, title: str, sections: Sequence[Section], links: Mapping[str, str | None]) -> None:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"cell": _cell, "data_url": data_url}
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    path.write_text(template.render(title=title, sections=sections, links=links), "utf-8")
