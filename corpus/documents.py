"""Files with a document per row, read and written back whole: lines of text, or a table."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from seqloom.corpus import table_layout, tables
from seqloom.corpus.lines import read_lines, writing
from seqloom.settings.data import Layout, Reading

_BLOCK_BYTES = 4 << 20


class Documents(NamedTuple):
    texts: pl.Series
    rows: Any  # each with all its columns: a Series of JSON objects, or an Arrow table
    columns: set[str]


def read_documents(path: Path, kind: str, asked: Reading) -> Iterator[Documents]:
    if kind == "text":
        for lines in read_lines(path, asked.encoding, _BLOCK_BYTES):
            yield Documents(lines["text"], _as_json(lines.select("text")), {"text"})
        return
    column = asked.text_column
    for block in tables.read_blocks(path, kind, asked.encoding, table_layout.header_names(asked), Counter()):
        column = column or block.find("text") or table_layout.settle(block, path, Layout(), False, None).text_column
        rows = block.written if kind == "jsonl" else block.rows if kind == "parquet" else _as_json(block.rows)
        yield Documents(block.strings(block.require(str(column), "--text-column")), rows, set(block.names))


def _as_json(rows: pl.DataFrame) -> pl.Series:
    return rows.to_struct().struct.json_encode()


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
