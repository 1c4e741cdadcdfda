"""A numeric column of a CSV, TSV or Parquet file, in the order of time."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqloom.corpus import delimited
from seqloom.corpus.lines import display_name, plain_suffix, read_lines
from seqloom.settings.data import Reading
from seqloom.settings.errors import InputError

_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y")
_TIME_NAMES = {"t", "time", "timestamp", "date", "year", "step", "index", "id"}
_VALUE = re.compile(r"[-+−(]?[.,]?\d[\d\s.,:/eE+TZ-]*\)?$|(?i:n/?a|nan|null|none)$|#[A-Z/0]+[!?]?$")
_LINE = "\0line"


class Series(NamedTuple):
    values: NDArray[np.float64]
    column: str
    first: int = 0  # the values before this one are only history


def read_series(path: Path, reading: Reading, usual_column: str | None = None) -> Series:
    """The asked column, else the usual one, else the only numeric one that does not count time."""
    name, is_parquet = display_name(path), (reading.format or plain_suffix(path)[1:]) == "parquet"
    table, separator = (_read_parquet(path), "") if is_parquet else _read_delimited(path, reading.encoding)
    if not len(table):
        raise InputError.at(name, None, "there are no rows of numbers here. Add some.")
    columns = [own for own in table.columns if own != _LINE]
    numbers = {own: _as_numbers(table[own], separator) for own in columns}
    numeric = [own for own in columns if numbers[own].count() > len(table) / 2 and not table[own].dtype.is_temporal()]
    by_name = {own.lower(): own for own in columns} | {
        str(n): own for n, own in enumerate(columns, 1) if str(n) not in columns
    }
    asked = reading.label_column or reading.text_column
    measures = [own for own in numeric if own.lower() not in _TIME_NAMES] or numeric
    measures = [own for own in measures if not (numbers[own].diff().drop_nulls() == 1).all()] or measures
    column = by_name.get((asked or usual_column or "\0").lower()) or (
        measures[0] if len(measures) == 1 and not asked else None
    )
    if column is None:
        cause = f"there is no column '{asked}'" if asked else "it is unclear which column to forecast"
        raise InputError.at(name, None, f"{cause}. Name one with --label-column: {', '.join(columns)}.")
    if len(bad := table.filter(~numbers[column].is_finite().fill_null(False))):
        raise InputError.at(
            name,
            bad[_LINE][0],
            f"'{column}' holds {str(bad[column][0] or '')[:40]!r}, which is no number. Fill it in, or remove the row.",
        )
    times = next(
        (own for other in columns if other != column and (own := _as_times(table[other], numbers[other])) is not None),
        None,
    )
    if times is not None and len(timeless := table.filter(times.is_null())):
        raise InputError.at(
            name, timeless[_LINE][0], "this row has no date like the others'. Correct it, or remove the row."
        )
    if times is not None and len(twice := table.filter(~times.is_first_distinct())):
        raise InputError.at(
            name, twice[_LINE][0], "this row's time has occurred before. Give one series, with one row per time."
        )
    return Series((numbers[column] if times is None else numbers[column].gather(times.arg_sort())).to_numpy(), column)


def _read_parquet(path: Path) -> pl.DataFrame:
    try:
        return pl.read_parquet(path, glob=False).with_row_index(_LINE, 1)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError.at(path, None, f"it cannot be read as Parquet ({error}). Check the path.") from None


def _read_delimited(path: Path, encoding: str) -> tuple[pl.DataFrame, str]:
    """The table and its separator. Titles and empty rows are passed over. Without a header, columns are numbered."""
    lines = [text for block in read_lines(path, encoding) for text in block["text"]]
    filled = [line for line in lines[:200] if line.strip()]
    separator = next((own for own in "\t;" if 2 * sum(own in line for line in filled) > len(filled)), ",")
    parsed = delimited.parse(lines, delimited.Dialect(separator), display_name(path))
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in parsed if not delimited.is_empty(cells)]
    header, first = _find_header([row for _, row in rows[:200]])
    for line, row in rows[first:]:
        if len(row) != len(header):
            raise InputError.at(
                display_name(path), line, f"expected {len(header)} columns but found {len(row)}. Correct the row."
            )
    names = [own if own and header.count(own) == 1 else str(n) for n, own in enumerate(header, 1)]
    schema = {_LINE: pl.Int64, **dict.fromkeys(names, pl.String)}
    return pl.DataFrame([[line, *row] for line, row in rows[first:]], schema, orient="row"), separator


def _find_header(rows: list[list[str]]) -> tuple[list[str], int]:
    """The column names, and the first row of data: the first with a number, a date or a mark for a missing value."""

    def is_data(row: list[str]) -> bool:
        is_title = len(rows[-1]) > 1 and not any(row[1:]) and (len(row) == 1 or not _VALUE.match(row[0]))
        return not is_title and any(map(_VALUE.match, row))

    first = next((number for number, row in enumerate(rows) if is_data(row)), len(rows))
    first += rows[first : first + 1] == [["", "0"]]  # the header that pandas gives a bare series
    return rows[first - 1] if first else [""] * len(rows[0] if rows else ()), first


def _as_numbers(column: pl.Series, separator: str) -> pl.Series:
    """`1,234` is a fraction between semicolons and thousands between commas. Otherwise other rows must settle it."""
    if column.dtype != pl.String:
        return (
            column.cast(pl.Float64) if column.dtype.is_numeric() else pl.Series([None] * len(column), dtype=pl.Float64)
        )
    column = column.str.normalize("NFKC").str.replace("−", "-", literal=True)
    column = column.str.replace_all(r"(\d) (\d{3})", "$1$2")
    with_commas = column.filter(column.str.contains(",", literal=True))
    could_group = with_commas.str.contains(r"^-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?$").all()
    if could_group and (separator == "," or column.str.contains(r",.*[,.]|^[^,]*\.\d\d?$").any()):
        column = column.str.replace_all(",", "", literal=True)
    elif len(with_commas) and (separator == ";" or not could_group):
        column = column.str.replace_all(r"\.(\d{3})\b", "$1").str.replace(",", ".", literal=True)
    return column.cast(pl.Float64, strict=False)


def _as_times(column: pl.Series, numbers: pl.Series) -> pl.Series | None:
    """Dates that can be read both day first and month first are read in the way that leaves the file in order."""
    if column.dtype.is_temporal():
        return column
    if column.name.lower() in _TIME_NAMES - {"id"} and not numbers.has_nulls() and numbers.is_unique().all():
        return numbers
    if column.dtype != pl.String:
        return None
    spelt = (
        column.str.replace(r"^(\d{4}[-/]\d\d?)$", "${1}-01")
        .str.replace(r"^(\d{4})/(\d\d?)-", "$1-$2-")
        .str.replace("T", " ", literal=True)
    )
    clock = {0: "", 1: " %H:%M", 2: " %H:%M:%S%.f"}.get((spelt[0] or "").count(":"), "")
    readings = [spelt.str.to_datetime(form + clock, strict=False) for form in _DATE_FORMATS]
    most = max(own.count() for own in readings)
    readings = [own for own in readings if own.count() == most > len(column) / 2]
    in_order = [own for own in readings if own.is_sorted() or own.is_sorted(descending=True)]
    return next(iter(in_order or readings), None)


def point_keys(values: NDArray[np.float64]) -> NDArray[np.uint64]:
    """A point is known by its value and the 31 before it, which stay the same when the series grows at either end."""
    bits, keys = np.append(np.zeros(31), values).view(np.uint64), np.zeros(len(values), np.uint64)
    for first in range(32):
        keys = (keys ^ keys >> np.uint64(29) ^ bits[first : first + len(values)]) * np.uint64(0xBF58476D1CE4E5B9)
    return keys
