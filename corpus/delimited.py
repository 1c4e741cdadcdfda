"""CSV and TSV files as spreadsheets, data frames and scripts write them."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from seqloom.corpus.lines import MAX_LINE_BYTES, display_name, read_lines
from seqloom.settings.errors import InputError

Row = tuple[int, list[str]]  # the line on which it starts, and its cells
_SAMPLE_LINES, _MOST_TITLES = 1000, 10
_ESCAPED = re.compile(r'"[^"]*(?:""[^"]*)+"')
_NUMBER = re.compile(r"\s*-?\d+(?:\.\d+)?\s*")


class Dialect(NamedTuple):
    separator: str
    quoted: bool = True  # whether a quote opens a field. In most TSV it is a character like any other


def parse(lines: Iterable[str], dialect: Dialect, name: str) -> Iterator[Row]:
    if not dialect.quoted:
        for number, line in enumerate(lines, 1):
            cells = line.split(dialect.separator)
            yield number, [*map(_unescaped, cells)] if '""' in line else cells
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    source = (f"{line.rstrip(' ')}\n" for line in lines)
    reader, number = csv.reader(source, delimiter=dialect.separator, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError.at(name, number, f'{error}. Close the quote, and write one inside a field as "".') from None


def _unescaped(cell: str) -> str:
    """Only a writer's quoting doubles quotes and puts more around them."""
    return cell[1:-1].replace('""', '"') if _ESCAPED.fullmatch(cell) else cell


def is_empty(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _sample(lines: list[str], dialect: Dialect) -> tuple[list[list[str]], bool]:
    """The rows up to the first that cannot be parsed, and whether there was none."""
    rows: list[list[str]] = []
    try:
        rows += (cells for _, cells in parse(lines, dialect, "") if not is_empty(cells))
    except InputError as error:
        return rows, len(lines) == _SAMPLE_LINES and "end of data" in str(error)
    return rows, True


def _regularity(rows: list[list[str]]) -> tuple[float, int]:
    """The share of rows with the commonest width, not counting titles, and that width."""
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda own: (widths[own], own), default=1)
    titles = next((number for number, row in enumerate(rows[:_MOST_TITLES]) if len(row) == width), 0)
    return widths[width] / max(len(rows) - titles, 1), width


def _guess_dialect(lines: list[str], separator: str, names: Collection[str]) -> Dialect:
    """The one under which a header appears, and else the one under which the rows are most alike."""

    def merit(dialect: Dialect) -> tuple[bool, bool, float, bool, bool]:
        rows, is_whole = _sample(lines, dialect)
        share, width = _regularity(rows)
        has_header = any(len(row) == width and _is_named(row, names) for row in rows[:_MOST_TITLES])
        is_clean = is_whole or dialect.separator != "\t"
        return (
            has_header and is_clean,
            width > 1 and share > 0.8 and is_clean,
            round(share, 2),
            dialect.separator == separator,
            not any(row[0][:1] == '"' and _is_header(row, names) for row in rows[:_MOST_TITLES]),
        )

    return max([Dialect("\t", False), *map(Dialect, "\t,;|")], key=merit)


def key_of(name: str) -> str:
    """Headers are compared without case, spacing or marks."""
    return re.sub(r"[\W_]+", "", name.lower()) or name


def _is_named(row: list[str], names: Collection[str]) -> bool:
    return any(key_of(cell) in names for cell in row)


def _find_header(rows: list[Row], names: Collection[str]) -> tuple[list[str], int]:
    """The columns' names, which without a header are numbers, and the first line of data."""
    filled = [row for row in rows if not is_empty(row[1])]
    width = _regularity([cells for _, cells in filled])[1]
    wide = [(line, cells) for line, cells in filled if len(cells) == width]
    full = [(line, cells) for line, cells in wide if sum(map(bool, cells)) > 1 or _is_named(cells, names)] or wide
    if not full:
        return [], 1
    # A title may fill one cell of its row. It has no more, unless a known header follows.
    place = next((n for n, (_, cells) in enumerate(full[:_MOST_TITLES]) if _is_header(cells, names)), 0)
    (line, top), body = full[place], [cells for _, cells in full[place + 1 :]]
    if not (_is_header(top, names) or _stands_out(top, body)):
        return [str(number + 1) for number in range(width)], filled[0][0] if len(filled[0][1]) > 1 else line
    cells = [cell.strip() for cell in top]
    return [own if own and cells.count(own) == 1 else str(n) for n, own in enumerate(cells, 1)], line + 1


def _is_header(row: list[str], names: Collection[str]) -> bool:
    """A row of data may hold the word `text` too, but then also numbers or longer cells."""
    return _is_named(row, names) and not any(_NUMBER.fullmatch(cell) or len(cell) > 64 for cell in row)


def _stands_out(top: list[str], body: list[list[str]]) -> bool:
    """Whether it has a word above a column of numbers, or only a word or two above a column of sentences."""
    for cell, column in zip(top, zip(*body, strict=True), strict=False):
        filled = [own for own in column if own.strip()]
        if filled and not _NUMBER.fullmatch(cell) and all(map(_NUMBER.fullmatch, filled)):
            return True
        is_name = re.fullmatch(r"[A-Za-z_]\w{0,24}", cell) and all(len(own) < 25 for own in top)
        if is_name and sum(" " in own.strip() or len(own) > 25 for own in filled) > 0.9 * len(column):
            return True
    return False


def read_rows(path: Path, kind: str, encoding: str, names: Collection[str]) -> tuple[list[str], int, Iterator[Row]]:
    """The header, the number of lines before the data, and the rows. A header is known by any of `names`."""
    name = display_name(path)
    lines = (line for block in read_lines(path, encoding) for line in block["text"].to_list())
    head = [*islice(lines, _SAMPLE_LINES)]
    dialect = _guess_dialect(head, "\t" if kind == "tsv" else ",", names)
    rows = parse(chain(head, lines), dialect, name)
    sample = [*islice(rows, _SAMPLE_LINES)]
    header, first = _find_header(sample, names)

    def checked() -> Iterator[Row]:
        for line, cells in chain((row for row in sample if row[0] >= first), rows):
            if len(cells) != len(header):
                if not is_empty(cells if len(cells) < len(header) else cells[len(header) :]):
                    cause = f"expected {len(header)} columns but found {len(cells)}"
                    raise InputError.at(name, line, f"{cause}. Correct the row, or put quotes around its text.")
                cells = (cells + [""] * len(header))[: len(header)]
            yield line, cells

    return header, first - 1, checked()
