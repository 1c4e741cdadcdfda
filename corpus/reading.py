"""Picks a file's format and columns, and reads it as sentences."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import polars as pl

from seqloom.corpus import columns, documents, slash
from seqloom.corpus.lines import BLOCK_BYTES, display_name, is_blank, plain_suffix, read_lines, whole_sentences
from seqloom.corpus.schemes import UNLABELLED, forms_spans
from seqloom.corpus.sources import find_files
from seqloom.settings.data import Format, Layout, Reading
from seqloom.settings.errors import InputError

SAMPLE_BYTES = 256 << 10
_SAMPLE_LINES, _SAMPLE_FILES = 2000, 20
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
        if sum(map(len, found)) >= _SAMPLE_LINES or len(found) > 2 * _SAMPLE_FILES:
            break
    if not found:
        raise InputError.at(paths[0], None, "the file is empty. Add text to it, or leave it out.")
    return pl.concat(found)


def settle(paths: Sequence[Path], reading: Reading, labelled: bool = True, like: Layout | None = None) -> Layout:
    """Fills in whatever `reading` leaves to the data, for files of one kind."""
    if reading.format in ("csv", "tsv") or (not reading.format and plain_suffix(paths[0]) == ".csv"):
        raise InputError.at(
            paths[0], None, "a table of numbers needs --task forecast. For text, use JSON Lines or Parquet."
        )
    if (kind := reading.format or documents.format_of(paths[0])) in ("jsonl", "parquet"):
        column = reading.text_column or (like.text_column if like and like.is_text else None)
        return Layout.parse(reading.subset(Reading)).but(format=kind, text_column=column)
    return settle_on(sample_lines(paths, reading.encoding), paths[0], reading, labelled, like)


def settle_on(sample: pl.DataFrame, path: Path, reading: Reading, labelled: bool, like: Layout | None = None) -> Layout:
    """A file that is laid out `like` the training data is read as that was, however little it holds."""
    layout = Layout.parse(reading.subset(Reading))
    rows = columns.conll_rows(sample)
    width = columns.usual_width(rows)
    kind = reading.format or _guess_format(sample, rows, plain_suffix(path), reading)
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
        if path.stat().st_size > 64 or first_lines(path, reading.encoding) is not None:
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
    if suffix == ".conllu" or (width == len(columns.CONLLU_COLUMNS) and numbered > 0.8):
        return "conllu"
    if suffix in COLUMN_SUFFIXES or reading.label_column or reading.text_column:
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


def read_sentences(path: Path, layout: Layout, block_bytes: int = BLOCK_BYTES) -> Iterator[pl.DataFrame]:
    """Frames with a row per sentence: `line` and `text`, and for token formats `tokens` and `labels`.

    In token formats `text` is null unless the file gives the untokenized sentence.
    """
    if layout.format in ("jsonl", "parquet"):
        blocks = documents.read_text_lines(path, layout.format, layout.text_column, layout.encoding)
    else:
        blocks = read_lines(path, layout.encoding, block_bytes)
    return (sentences for _, sentences in parse_blocks(blocks, layout, display_name(path)))


def parse_blocks(
    blocks: Iterator[pl.DataFrame], layout: Layout, name: str
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Lines, and the sentences in them."""
    for lines in whole_sentences(blocks, name) if layout.width else blocks:
        if layout.is_text:
            yield lines, lines if layout.keep_blank_lines else lines.filter(~is_blank())
            continue
        sentences = columns.read_sentences(lines, layout, name) if layout.width else slash.read_sentences(lines, name)
        if layout.unlabelled and "labels" in sentences:
            sentences = sentences.with_columns(
                pl.col("labels").list.eval(pl.element().replace(layout.unlabelled, UNLABELLED))
            )
        yield lines, sentences


def sample_text(layouts: dict[Path, Layout]) -> pl.Series:
    """The first lines of raw text in these files."""
    found = pl.Series(dtype=pl.String)
    for path, layout in islice(layouts.items(), _SAMPLE_FILES):
        for block in islice(filter(len, read_sentences(path, layout, SAMPLE_BYTES)), int(len(found) < _SAMPLE_LINES)):
            found.append(block["text"].head(10 * _SAMPLE_LINES))
    return found


def read_texts(sources: Iterable[str], encoding: str) -> Iterator[str | list[str]]:
    """Each line of text files, and the tokens of each sentence of others."""
    if files := find_files(sources).found:
        for path, layout in settle_all(files, Reading(encoding=encoding), labelled=False).items():
            for sentences in read_sentences(path, layout):
                yield from sentences["tokens" if "tokens" in sentences else "text"].to_list()
