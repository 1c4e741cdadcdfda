"""Files with a document per row: lines of text, JSON Lines or Parquet."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from seqloom.corpus.lines import is_blank, plain_suffix, read_lines, writing
from seqloom.settings.errors import InputError

FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet"}
_BLOCK_BYTES, _BLOCK_ROWS = 4 << 20, 4096


class Documents(NamedTuple):
    lines: pl.Series  # where each stands: its line, or in Parquet its row
    texts: pl.Series
    rows: Any  # each with all its columns: a Series of JSON objects, or an Arrow table
    columns: set[str]


def format_of(path: Path) -> str:
    return FORMATS.get(plain_suffix(path), "text")


def read_documents(path: Path, kind: str, column: str | None, encoding: str) -> Iterator[Documents]:
    """`column` is a name or a number from 1; by default `text`, or the only column of text."""
    if kind == "parquet":
        yield from _read_parquet(path, column)
        return
    for lines in read_lines(path, encoding, _BLOCK_BYTES):
        if kind == "text":
            yield Documents(
                lines["line"], lines["text"], lines.select(pl.struct("text").struct.json_encode()).to_series(), {"text"}
            )
        elif len(lines := lines.filter(~is_blank())):
            records = [_record(path, *row) for row in lines.iter_rows()]
            column = _pick(path, {name: isinstance(value, str) for name, value in records[0].items()}, column)
            texts = [_text(path, line, record, column) for line, record in zip(lines["line"], records, strict=True)]
            yield Documents(
                lines["line"],
                pl.Series("text", texts, pl.String),
                lines["text"].str.strip_chars(),
                set().union(*records),
            )


def _record(path: Path, line: int, text: str) -> dict[str, Any]:
    try:
        if isinstance(record := json.loads(text), dict):
            return record
    except (ValueError, RecursionError):
        pass
    raise InputError.at(path, line, "this is no JSON object. Write one object a line, or name another --format.")


def _text(path: Path, line: int, record: dict[str, Any], column: str) -> str | None:
    if not isinstance(text := record.get(column, 0), str | None):
        raise InputError.at(
            path, line, f"'{column}' is missing or is not text. Correct it, or name another --text-column."
        )
    return text and text.encode(errors="replace").decode()  # JSON can spell half a surrogate pair


def _pick(path: Path, is_text: dict[str, bool], column: str | None) -> str:
    names, texts = list(is_text), [name for name in is_text if is_text[name]]
    if column and column not in names and column.isdecimal() and 1 <= int(column) <= len(names):
        return names[int(column) - 1]
    if found := [name for name in names if name == (column or "text")] or [
        name for name in names if name.lower() == (column or "text").lower()
    ]:
        return found[0]
    if not column and len(texts) == 1:
        return texts[0]
    raise InputError.at(
        path, None, f"there is no column '{column or 'text'}'. Name one with --text-column: {', '.join(names)}."
    )


def _read_parquet(path: Path, column: str | None) -> Iterator[Documents]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            empty, first = file.schema_arrow.empty_table(), 1
            kinds = pl.DataFrame(empty).schema
            column = _pick(path, {name: kind == pl.String for name, kind in kinds.items()}, column)
            if kinds[column] not in (pl.String, pl.Categorical, pl.Enum, pl.Null):
                raise InputError.at(path, None, f"the column '{column}' is not text. Name another with --text-column.")
            for batch in file.iter_batches(_BLOCK_ROWS) if file.metadata.num_rows else [empty]:
                texts = pl.Series("text", batch[column]).cast(pl.String)
                rows = pl.int_range(first, first + len(batch), dtype=pl.UInt32, eager=True)
                yield Documents(rows.rename("line"), texts, pyarrow.table(batch), set(kinds))
                first += len(batch)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError.at(path, None, f"it cannot be read as Parquet ({error}). Copy it again.") from None


def read_text_lines(path: Path, kind: str, column: str | None, encoding: str) -> Iterator[pl.DataFrame]:
    """The documents' own lines, each numbered as its document is."""
    for documents in read_documents(path, kind, column, encoding):
        lines = documents.texts.fill_null("").str.replace_all(r"\r\n?", "\n").str.split("\n")
        yield pl.DataFrame({"line": documents.lines, "text": lines}).explode("text")


@contextmanager
def document_writer(
    path: Path, kind: str, score_name: str
) -> Iterator[Callable[[Documents, pl.Series, pl.Series], None]]:
    """Takes documents, their scores and which of them to write. Each row stays as it was, with one more column."""
    writers: list[Any] = []

    def write_json(documents: Documents, scores: pl.Series, wanted: pl.Series) -> None:
        rows = pl.DataFrame({"row": documents.rows, "score": scores.cast(pl.String).fill_null("null")}).filter(wanted)
        lines = pl.concat_str(
            pl.col("row").str.strip_suffix("}"), pl.lit(f", {json.dumps(score_name)}: "), "score", pl.lit("}\n")
        )
        stream.write(rows.select(lines.str.join().cast(pl.Binary)).item())

    def write_parquet(documents: Documents, scores: pl.Series, wanted: pl.Series) -> None:
        from pyarrow import parquet

        table = documents.rows.append_column(score_name, scores.to_arrow()).filter(wanted.to_arrow())
        writers[:] = writers or [parquet.ParquetWriter(stream, table.schema, compression="zstd")]
        writers[0].write_table(table)

    with writing(path) as stream:
        try:
            yield write_parquet if kind == "parquet" else write_json
        finally:
            for writer in writers:
                writer.close()
