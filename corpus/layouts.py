"""Picks a file's format and columns."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from seqloom.corpus import columns, slash, table_layout, tables
from seqloom.corpus.delimited import key_of
from seqloom.corpus.lines import display_name, is_blank, plain_suffix, read_lines
from seqloom.corpus.schemes import forms_spans
from seqloom.settings.data import TABLES, Format, Layout, Reading
from seqloom.settings.errors import InputError

SAMPLE_BYTES, SAMPLE_LINES, SAMPLE_FILES = 256 << 10, 2000, 20
COLUMN_SUFFIXES = {".conll", ".iob", ".iob2", ".bio", ".bioes", ".bmes"}


def first_lines(path: Path, encoding: str) -> pl.DataFrame | None:
    """None if the file has no text."""
    blocks = read_lines(path, encoding, SAMPLE_BYTES)
    return next((block for block in blocks if not block.select(is_blank().all()).item()), None)


def sample_lines(paths: Sequence[Path], encoding: str) -> pl.DataFrame:
    """The first lines of the first file, and if those are few, of the next ones."""
    found: list[pl.DataFrame] = []
    for path in paths:
        if (lines := first_lines(path, encoding)) is not None:
            found += [lines.clear(1).with_columns(text=pl.lit(""))] * bool(found) + [lines]
        if sum(map(len, found)) >= SAMPLE_LINES or len(found) > 2 * SAMPLE_FILES:
            break
    if not found:
        raise InputError.at(paths[0], None, "the file is empty. Add text to it, or leave it out.")
    return pl.concat(found)


def table_format(path: Path, reading: Reading) -> str | None:
    """None for a file of lines. CoNLL columns are often named .tsv, and JSON Lines or a table .txt."""
    if reading.format or (kind := tables.format_of(path)) in ("jsonl", "parquet", "csv"):
        return own if (own := reading.format or kind) in TABLES else None
    if not path.is_file() or (sample := first_lines(path, reading.encoding)) is None:
        return None
    top = sample.filter(~is_blank())["text"].head(10)
    if top.str.contains(r'^\s*\{\s*".*\}\s*$').all():
        return "jsonl"
    names = table_layout.header_names(reading)
    for line in top[: 10 if kind == "tsv" else 1]:
        known = [cell for cell in re.split("[\t,;|]" if kind == "tsv" else "\t", line) if key_of(cell) in names]
        if len(known) > 1 or (
            known and kind == "tsv" and _guess_format(sample, columns.conll_rows(sample), "", Reading()) != "conll"
        ):
            return "tsv"
    is_text = kind == "tsv" and _guess_format(sample, columns.conll_rows(sample), "", Reading()) == "text"
    has_sentences = 1 < sample.select(is_blank().sum()).item() <= len(sample) / 3
    return "tsv" if is_text and top.str.contains("\t").any() and not (has_sentences and reading.label_column) else None


def first_cells(path: Path, encoding: str) -> set[str]:
    """What the first lines hold between any separators, spelt as headers are compared."""
    top = sample_lines([path], encoding)["text"].head(10).str.extract_all(r"[^,;|\t]+").explode()
    return set(map(key_of, top))


def first_rows(paths: Sequence[Path], kind: str, reading: Reading) -> tuple[Path, tables.Block]:
    for path in paths:
        for block in tables.read_blocks(path, kind, reading.encoding, table_layout.header_names(reading), Counter()):
            if len(block):
                return path, block
    raise InputError.at(paths[0], None, "there are no rows here. Add some, or leave the file out.")


def settle(paths: Sequence[Path], reading: Reading, labelled: bool = True, like: Layout | None = None) -> Layout:
    """Fills in whatever `reading` leaves to the data, for files of one kind."""
    if kind := table_format(paths[0], reading):
        path, block = first_rows(paths, kind, reading)
        layout = table_layout.settle(
            block, path, Layout.parse(reading.subset(Reading) | {"format": kind}), labelled, like
        )
    else:
        layout = settle_on(sample_lines(paths, reading.encoding), paths[0], reading, labelled, like)
    if layout.label_column and _place(layout, layout.label_column, paths[0]) == _place(
        layout, str(layout.text_column), paths[0]
    ):
        raise InputError.at(
            paths[0], None, f"column {layout.label_column} holds the words. Name another --label-column."
        )
    return layout


def _place(layout: Layout, column: str, path: Path) -> int | str:
    return columns.column_index(column, layout, str(path)) if layout.width else column


def settle_on(sample: pl.DataFrame, path: Path, reading: Reading, labelled: bool, like: Layout | None = None) -> Layout:
    """A file that is laid out `like` the training data is read as that was, however little it holds."""
    layout = Layout.parse(reading.subset(Reading))
    is_conllu = reading.format == "conllu" or (not reading.format and plain_suffix(path) == ".conllu")
    rows = columns.conll_rows(sample.head(0) if is_conllu else sample)
    width = columns.usual_width(rows)
    kind = "conllu" if is_conllu else reading.format or _guess_format(sample, rows, plain_suffix(path), reading)
    if like and not reading.format and like.format == "conll" and width == like.width:
        kind = "conll" if (rows["fields"].list.len() == width).sum() > 0.9 * len(rows) else kind
    if like and kind == like.format and (kind != "conll" or width == like.width or not labelled):
        inherited = ("text_column", "label_column", "feature_columns", "unlabelled")
        layout = layout.but(**{key: getattr(layout, key) or getattr(like, key) for key in inherited})
    elif like and kind == like.format:
        layout = layout.but(feature_columns=layout.feature_columns or like.feature_columns)
    layout = layout.but(format=kind, label_column=layout.label_column if labelled else None)
    if kind == "conllu":
        label_column = (layout.label_column or "UPOS").upper() if labelled else None
        unlabelled = layout.unlabelled or ("_" if label_column in ("UPOS", "XPOS", "4", "5") else None)
        own = {"text_column": layout.text_column or "FORM", "label_column": label_column, "unlabelled": unlabelled}
        return layout.but(width=len(columns.CONLLU_COLUMNS), **own)
    if kind == "conll":
        if not len(rows):
            raise InputError.at(path, None, "the file holds no sentences. Add some, or leave it out.")
        return columns.pick_columns(rows, layout.but(width=width), display_name(path), labelled)
    if layout.feature_columns:
        raise InputError.at(path, None, f"{kind} files have no feature columns. Use a file with columns.")
    return layout.but(text_column=None, label_column=None)


def settle_all(
    paths: Sequence[Path], reading: Reading, labelled: bool, like: Layout | None = None
) -> dict[Path, Layout]:
    """Files that end alike are taken to be of one kind. Any that are blank are left out, unless all are."""
    kinds: dict[str, list[Path]] = {}
    for path in paths:
        if (
            path.stat().st_size > 64
            or tables.format_of(path) == "parquet"
            or first_lines(path, reading.encoding) is not None
        ):
            kinds.setdefault(plain_suffix(path).rstrip("0123456789"), []).append(path)
    layouts: dict[Path, Layout] = {}
    for own in kinds.values() or [list(paths)]:
        layouts |= dict.fromkeys(own, layout := settle(own, reading, labelled, like))
        like = like or layout
    return {path: layouts[path] for path in paths if path in layouts}


def _guess_format(sample: pl.DataFrame, rows: pl.DataFrame, suffix: str, reading: Reading) -> Format:
    rows = rows.filter(~pl.col("comment"))
    width, fields = columns.usual_width(rows), pl.col("fields")
    numbered = rows.select(pl.col("text").str.contains(r"^\d+(?:[-.]\d+)?\t").mean()).item() or 0
    if width == len(columns.CONLLU_COLUMNS) and numbered > 0.8:
        return "conllu"
    if suffix in COLUMN_SUFFIXES or reading.label_column or reading.text_column:
        return "conll"
    if slash.share_tagged(sample) > 0.8:
        return "slash"
    # A few ragged rows must not turn a column file into text: they are errors, which its reader reports.
    regular = rows.filter(fields.list.len() == width)
    if width > 1 and len(regular) >= 0.6 * len(rows):
        has_sentences = max(1, len(regular) / 300) < regular["sentence"].n_unique() <= len(regular) / 2
        for values in (regular["fields"].list.get(place) for place in range(1, width)):
            kinds = values.unique()
            are_capitals = (
                1 < len(kinds) <= max(100, len(regular) / 8) and kinds.str.contains(r"^[^\p{Ll}\p{Lo}]+$").all()
            )
            are_few = has_sentences and len(regular) >= 0.95 * len(rows) and 1 < len(kinds) <= len(regular) / 5
            if forms_spans(kinds.to_list()) or are_few or (are_capitals and kinds.str.contains("[A-Z]").any()):
                return "conll"
    return "text"
