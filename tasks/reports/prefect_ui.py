"""What a run shows on its page in the Prefect UI."""

import base64
import mimetypes
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from prefect import artifacts

from seqloom.tasks.reports.data import Table
from seqloom.tasks.reports.display import cell, plain

_MOST_ROWS = 60


def escaped(text: str) -> str:
    """Markdown shows this as it is: it opens no link, image, tag or table cell.

    Bare addresses are linked even when they are written as entities, so the part that marks one is set as code.
    """
    pattern = r"((?:://|www\.|@)+)|[!-/:-@\[-`{-~]"
    line = plain(text).replace("\n", " ")
    return re.sub(pattern, lambda found: f"`{found[1]}`" if found[1] else f"&#{ord(found[0])};", line, flags=re.I)


def data_url(path: Path) -> str:
    return f"data:{mimetypes.guess_type(path)[0]};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _markdown(table: Table) -> str:
    rows = [[escaped(cell(value)) for value in row] for row in [table.header, *table.rows[:_MOST_ROWS]]]
    rows.insert(1, ["---"] * len(table.header))
    more = f"\n\nThe first {_MOST_ROWS} of {len(table.rows):,} rows." * (len(table.rows) > _MOST_ROWS)
    return f"### {escaped(table.title)}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows) + more


def show_text(
    key: str, gist: str, notes: Iterable[str], tables: Iterable[Table], links: Mapping[str, str | None] = {}
) -> None:
    parts = ["\n".join(f"- {escaped(note)}" for note in notes), *map(_markdown, tables)]
    parts.append(" · ".join(f"[{escaped(text)}]({url})" for text, url in links.items() if url))
    artifacts.create_markdown_artifact("\n\n".join(filter(None, parts)), key, escaped(gist[:300]))


def show_table(key: str, table: Table) -> None:
    rows = [dict(zip(table.header, map(cell, row), strict=True)) for row in table.rows]
    artifacts.create_table_artifact(rows, key, table.title)


def show_link(key: str, text: str, url: str | None) -> None:
    if url:
        artifacts.create_link_artifact(url, text, key, f"[{text}]({url})")


def show_image(key: str, subject: str, path: Path) -> None:
    artifacts.create_image_artifact(data_url(path), key, escaped(subject))
