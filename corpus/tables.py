"""JSON Lines, CSV, TSV and Parquet files as blocks of rows with named columns."""

import ast
import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from seqloom.corpus import delimited
from seqloom.corpus.lines import display_name, is_blank, plain_suffix, read_lines
from seqloom.settings.errors import InputError

FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet", ".csv": "csv", ".tsv": "tsv"}
TEXTS = pl.List(pl.String)
_BLOCK_BYTES, _BLOCK_ROWS = 4 << 20, 4096
_MISSING: Any = object()
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+(?:\.\d+)?|None|null"""
_LIST = rf"^\s*\[\s*(?:(?:{_ITEM})[\s,]*)*\]\s*$"  # as JSON, Python or NumPy prints one
_DECODER = json.JSONDecoder(parse_float=str, parse_constant=str)  # so that 1e5 stays as it was typed


def format_of(path: Path) -> str:
    """By its name alone."""
    return FORMATS.get(plain_suffix(path), "text")


@dataclass
class Block:
    file: str
    lines: pl.Series  # where each row stands: its line, or in Parquet its number
    names: list[str]
    rows: Any  # JSON objects, a frame of CSV cells, or an Arrow table
    written: pl.Series | None = None  # the JSON lines themselves
    classes: dict[str, list[str]] = field(default_factory=dict)  # by column, what its numbers stand for

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, row: int, message: str) -> InputError:
        return InputError.at(self.file, self.lines[int(row)], message)

    def find(self, column: str) -> str | None:
        """By name, by name in another spelling, or by number from 1."""
        alike = [name for name in self.names if delimited.key_of(name) == delimited.key_of(column)]
        numbered = self.names[int(column) - 1 :][:1] if column.isdecimal() and int(column) else []
        return next(iter([column] * (column in self.names) + alike + numbered), None)

    def require(self, column: str, option: str) -> str:
        if (name := self.find(column)) is None:
            raise InputError.at(
                self.file, None, f"there is no column '{column}'. Name one with {option}: {', '.join(self.names)}."
            )
        return name

    def values(self, name: str) -> list[Any] | pl.Series:
        if not isinstance(self.rows, list):
            return pl.Series(name, self.rows[name])
        values = [row.get(name, _MISSING) for row in self.rows]
        if _MISSING in values:
            raise self.error(values.index(_MISSING), f"'{name}' is missing. Add it, or name another column.")
        return values

    def sample(self, name: str, count: int = 200) -> list[Any]:
        """The first values that are not null."""
        values = (
            [row.get(name) for row in self.rows[:count]] if isinstance(self.rows, list) else self.values(name)[:count]
        )
        return [value for value in (values if isinstance(values, list) else values.to_list()) if value is not None]

    def strings(self, name: str) -> pl.Series:
        values = self.values(name)
        if isinstance(values, list):
            return self._from_python(values, np.arange(len(self)), name)
        if values.dtype.is_nested() or values.dtype == pl.Binary:
            raise InputError.at(self.file, None, f"the column '{name}' is not text. Name another.")
        return values.cast(pl.String)

    def lists(self, name: str) -> pl.Series:
        """From lists, from their printed form, or from items between spaces. Null is an empty list."""
        values = self.values(name)
        if isinstance(values, list) and not any(isinstance(own, str) for own in values):
            if wrong := [row for row, own in enumerate(values) if not isinstance(own, list | None)]:
                raise self.error(wrong[0], f"'{name}' is no list. Correct it, or name another column.")
            lengths = np.array([len(own or ()) for own in values], np.int64)
            flat = [*chain.from_iterable(filter(None, values))]
            return nested(self._from_python(flat, np.repeat(np.arange(len(self)), lengths), name), lengths)
        if isinstance(values, pl.Series) and isinstance(values.dtype, pl.List | pl.Array):
            if values.dtype.inner.is_nested():
                raise InputError.at(self.file, None, f"the column '{name}' is no list of words. Name another.")
            return values.cast(TEXTS).fill_null([])
        cells = self.strings(name).fill_null("")
        is_printed = cells.str.contains(_LIST)
        if is_printed.sum() * 2 <= (cells != "").sum():
            return cells.str.extract_all(r"[^ \t\r\n]+")
        if len(broken := (~is_printed & (cells != "")).arg_true()):
            raise self.error(broken[0], f"'{name}' is no whole list. Correct it.")
        items = cells.str.extract_all(_ITEM)
        flat_items = items.explode()
        distinct = flat_items.unique()
        spelt = pl.Series([*map(_item, distinct.to_list())], dtype=pl.String)
        return nested(flat_items.replace(distinct, spelt), items.list.len().to_numpy())

    def objects(self, name: str) -> list[Any]:
        """Python values. Those in cells are parsed as JSON or as Python's literals."""
        values = self.values(name)
        values = values if isinstance(values, list) else values.to_list()
        return [literal(own) if isinstance(own, str) else own for own in values]

    def _from_python(self, values: list[Any], rows: Sequence[int] | np.ndarray[Any, Any], name: str) -> pl.Series:
        if set(map(type, values)) - {str, type(None)}:
            if wrong := [at for at, own in enumerate(values) if isinstance(own, list | dict)]:
                raise self.error(rows[wrong[0]], f"'{name}' is not text. Correct it, or name another column.")
            values = [own if own is None or isinstance(own, str) else str(own).lower() for own in values]
        try:
            return pl.Series(name, values, pl.String)
        except UnicodeError:  # JSON can spell half a surrogate pair
            return pl.Series(name, [own and own.encode(errors="replace").decode() for own in values], pl.String)


def literal(cell: str) -> Any:
    """The cell itself, if it is neither."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            return parse(cell) if cell.strip() else None
    return cell


def _item(item: str) -> str | None:
    if item[0] not in "'\"":
        return None if item in ("None", "null") else item
    return item[1:-1] if "\\" not in item else str(literal(item)).encode(errors="replace").decode()


def nested(flat: pl.Series, lengths: np.ndarray[Any, Any]) -> pl.Series:
    import pyarrow

    offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
    return pl.Series(flat.name, pyarrow.LargeListArray.from_arrays(offsets, flat.rechunk().to_arrow()))


def read_blocks(path: Path, kind: str, encoding: str, names: Collection[str], skipped: Counter[str]) -> Iterator[Block]:
    """A CSV file's header is known by any of `names`. `skipped` counts the lines that hold no row."""
    if kind == "parquet":
        return _read_parquet(path)
    return (
        _read_json(path, encoding, skipped)
        if kind == "jsonl"
        else _read_delimited(path, kind, encoding, names, skipped)
    )


def _read_json(path: Path, encoding: str, skipped: Counter[str]) -> Iterator[Block]:
    name = display_name(path)

    def record(line: int, text: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(found := _DECODER.decode(text), dict):
                return found
        raise InputError.at(name, line, "this is no JSON object. Write one object a line, or name another --format.")

    for every in read_lines(path, encoding, _BLOCK_BYTES):
        lines = every.filter(~is_blank()).with_columns(pl.col("text").str.strip_chars())
        skipped["blank"] += len(every) - len(lines)
        if records := [record(*row) for row in lines.iter_rows()]:
            yield Block(name, lines["line"], [*dict.fromkeys(chain.from_iterable(records))], records, lines["text"])


def _read_delimited(
    path: Path, kind: str, encoding: str, names: Collection[str], skipped: Counter[str]
) -> Iterator[Block]:
    header, above, rows = delimited.read_rows(path, kind, encoding, names)
    skipped["header or title"] += above
    waiting, size = list[delimited.Row](), 0

    def block() -> Block:
        columns = [*zip(*(cells for _, cells in waiting), strict=True)] or [()] * len(header)
        frame = pl.DataFrame([pl.Series(name, own, pl.String) for name, own in zip(header, columns, strict=True)])
        return Block(display_name(path), pl.Series("line", [line for line, _ in waiting], pl.UInt32), header, frame)

    for row in rows:
        waiting.append(row)
        if (size := size + sum(map(len, row[1])) + 50) > _BLOCK_BYTES:
            yield block()
            waiting, size = [], 0
    if header:
        yield block()


def _read_parquet(path: Path) -> Iterator[Block]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            schema, first = file.schema_arrow, 1
            classes = class_names(literal((schema.metadata or {}).get(b"huggingface", b"").decode(errors="replace")))
            for batch in file.iter_batches(_BLOCK_ROWS) if file.metadata.num_rows else [schema.empty_table()]:
                rows = pl.int_range(first, first + len(batch), dtype=pl.UInt32, eager=True)
                yield Block(str(path), rows.rename("line"), schema.names, pyarrow.table(batch), classes=classes)
                first += len(batch)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError.at(path, None, f"it cannot be read as Parquet ({error}). Copy it again.") from None


def class_names(info: Any) -> dict[str, list[str]]:
    """The names of each column's classes, from what Hugging Face's `datasets` says of a set."""
    found: dict[str, list[str]] = {}
    if isinstance(info, dict) and isinstance(features := info.get("features"), dict):
        for column, feature in features.items():
            while isinstance(feature, list | dict) and feature and "names" not in feature:
                feature = feature[0] if isinstance(feature, list) else feature.get("feature")
            if isinstance(feature, dict) and isinstance(feature.get("names"), list):
                found[column] = [*map(str, feature["names"])]
    elif isinstance(info, dict):
        for inner in info.values():
            found = class_names(inner) | found
    return found
