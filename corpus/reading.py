"""Picks a file's format and columns, and reads it as sentences."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from seqloom.corpus import columns, slash
from seqloom.corpus.lines import BLOCK_BYTES, display_name, is_blank, plain_suffix, read_lines, whole_sentences
from seqloom.corpus.schemes import UNLABELLED, forms_spans
from seqloom.settings.data import Format, Reading
from seqloom.settings.errors import InputError

SAMPLE_BYTES = 256 << 10
_COLUMN_SUFFIXES = {".conll", ".iob", ".iob2", ".bio", ".bioes", ".bmes"}
_TABLE_SUFFIXES = {".csv", ".json", ".jsonl", ".parquet"}


def sample_lines(path: Path, encoding: str) -> pl.DataFrame:
    """The first lines of a file that has any text."""
    for block in read_lines(path, encoding, SAMPLE_BYTES):
        if not block.select(is_blank().all()).item():
            return block
    raise InputError.at(path, None, "the file is empty. Add text to it, or leave it out.")


def settle(path: Path, reading: Reading, labelled: bool = True) -> Reading:
    """Fills in whatever `reading` leaves to the data."""
    if not reading.format and plain_suffix(path) in _TABLE_SUFFIXES:
        raise InputError.at(path, None, "tables and JSON are not read. Export the text, or use --format text.")
    return settle_on(sample_lines(path, reading.encoding), path, reading, labelled)


def settle_on(sample: pl.DataFrame, path: Path, reading: Reading, labelled: bool) -> Reading:
    reading = reading.but(format=reading.format or _guess_format(sample, plain_suffix(path), reading))
    if reading.format == "conllu":
        label_column = (reading.label_column or "UPOS").upper() if labelled else None
        unlabelled = reading.unlabelled or ("_" if label_column in ("UPOS", "XPOS", "4", "5") else None)
        return reading.but(text_column=reading.text_column or "FORM", label_column=label_column, unlabelled=unlabelled)
    if reading.format == "conll":
        if not len(rows := columns.conll_rows(sample)):
            raise InputError.at(path, None, "the file holds no sentences. Add some, or leave it out.")
        reading = reading if labelled else reading.but(label_column=None)
        return columns.pick_columns(rows, reading, display_name(path), labelled)
    if reading.feature_columns:
        raise InputError.at(path, None, f"{reading.format} files have no feature columns. Use a file with columns.")
    return reading.but(text_column=None, label_column=None)


def _guess_format(sample: pl.DataFrame, suffix: str, reading: Reading) -> Format:
    rows = columns.conll_rows(sample).filter(~pl.col("comment"))
    width, fields = columns.usual_width(rows), pl.col("fields")
    numbered = rows.select(pl.col("text").str.contains(r"^\d+(?:[-.]\d+)?\t").mean()).item() or 0
    if suffix == ".conllu" or (width == len(columns.CONLLU_COLUMNS) and numbered > 0.8):
        return "conllu"
    if suffix in _COLUMN_SUFFIXES or reading.label_column or reading.text_column:
        return "conll"
    if slash.share_tagged(sample) > 0.8:
        return "slash"
    # A few ragged rows must not turn a column file into text: they are errors, which its reader reports.
    regular = rows.filter(fields.list.len() == width)
    if width > 1 and len(regular) >= 0.6 * len(rows):
        has_sentences = 1 < regular["sentence"].n_unique() <= len(regular) / 2
        for values in (regular["fields"].list.get(place) for place in range(1, width)):
            kinds = values.unique()
            are_capitals = len(kinds) > 1 and kinds.str.contains(r"^[^\p{Ll}\p{Lo}]+$").all()
            are_few = has_sentences and len(regular) >= 0.95 * len(rows) and 1 < len(kinds) <= len(regular) / 5
            if forms_spans(kinds.to_list()) or are_few or (are_capitals and kinds.str.contains("[A-Z]").any()):
                return "conll"
    return "text"


def read_sentences(path: Path, reading: Reading, block_bytes: int = BLOCK_BYTES) -> Iterator[pl.DataFrame]:
    """Frames with a row per sentence: `line` and `text`, and for token formats `tokens` and `labels`.

    `reading` is settled. In token formats `text` is null unless the file gives the untokenized sentence.
    """
    for sentences in _read_format(path, reading, block_bytes):
        if reading.unlabelled and "labels" in sentences:
            yield sentences.with_columns(
                pl.col("labels").list.eval(pl.element().replace(reading.unlabelled, UNLABELLED))
            )
        else:
            yield sentences


def _read_format(path: Path, reading: Reading, block_bytes: int) -> Iterator[pl.DataFrame]:
    name, blocks, width = display_name(path), read_lines(path, reading.encoding, block_bytes), 0
    if reading.format == "text":
        yield from (lines if reading.keep_blank_lines else lines.filter(~is_blank()) for lines in blocks)
    elif reading.format == "slash":
        yield from (slash.read_sentences(lines, name) for lines in blocks)
    else:
        for lines in whole_sentences(blocks, name):
            if reading.format == "conllu":
                width = len(columns.CONLLU_COLUMNS)
            if width := width or columns.usual_width(columns.split_fields(lines[:20_000])):
                yield columns.read_sentences(lines, reading, name, width)
