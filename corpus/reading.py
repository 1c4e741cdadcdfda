"""Reads a file of any format as sentences."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import polars as pl

from seqloom.corpus import columns, limits, paragraphs, slash, table_layout, table_sentences, tables
from seqloom.corpus.layouts import SAMPLE_BYTES, SAMPLE_FILES, SAMPLE_LINES, settle_all
from seqloom.corpus.lines import BLOCK_BYTES, display_name, is_blank, read_lines, whole_sentences
from seqloom.corpus.schemes import UNLABELLED
from seqloom.corpus.sources import find_files
from seqloom.settings.data import Layout, Reading


def read_sentences(
    path: Path, layout: Layout, block_bytes: int = BLOCK_BYTES, skipped: Counter[str] | None = None
) -> Iterator[pl.DataFrame]:
    """Frames with a row per sentence: `line` and `text`, and for token formats `tokens` and `labels`.

    In token formats `text` is null unless the file gives the untokenized sentence. `skipped` counts, by reason, the
    lines that add nothing to a sentence.
    """
    skipped, name = Counter() if skipped is None else skipped, display_name(path)
    if layout.shape:
        rows = tables.read_blocks(path, str(layout.format), layout.encoding, table_layout.header_names(layout), skipped)
        found = parse_table(rows, layout, name, skipped)
    else:
        lines = read_lines(path, layout.encoding, block_bytes)
        lines = whole_sentences(lines, name, 10**6) if layout.is_text and layout.sentences == "wrapped" else lines
        found = (sentences for _, sentences in parse_blocks(lines, layout, name, skipped))
    for sentences in found:
        is_empty = is_blank() if layout.is_text else pl.col("tokens").list.len() == 0
        if not (layout.keep_blank_lines and layout.sentences == "line"):
            skipped["blank"] += sentences.select(is_empty.sum()).item()
        if layout.is_text:
            sentences = as_sentences(sentences, layout)
        yield sentences if layout.keep_blank_lines else sentences.filter(~is_empty)


def read_together(files: Sequence[tuple[Path, Layout]], skipped: Counter[str]) -> Iterator[pl.DataFrame]:
    """Files of one layout, with small ones in one block. The column `source` numbers them."""
    waiting, size = list[pl.DataFrame](), 0.0
    for number, (path, layout) in enumerate(files):
        for sentences in read_sentences(path, layout, skipped=skipped):
            waiting.append(sentences.with_columns(source=pl.lit(number, pl.UInt32)))
            if (size := size + sentences.estimated_size()) >= BLOCK_BYTES / 2:
                yield pl.concat(waiting)
                waiting, size = [], 0
    if waiting:
        yield pl.concat(waiting)


def as_sentences(rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    if layout.shape:  # each document as its lines
        text = pl.col("text").str.replace_all(r"\r\n?", "\n") + "\n" * (layout.sentences == "wrapped")
        rows = rows.with_columns(text.str.split("\n")).explode("text")
    rows = paragraphs.unwrapped(rows) if layout.sentences == "wrapped" else rows
    return rows if layout.sentences == "line" else paragraphs.split(rows)


def parse_table(
    blocks: Iterable[tables.Block], layout: Layout, name: str, skipped: Counter[str]
) -> Iterator[pl.DataFrame]:
    labels = set[str]()
    return (_checked(own, layout, name, labels) for own in table_sentences.read_sentences(blocks, layout, skipped))


def parse_blocks(
    blocks: Iterator[pl.DataFrame], layout: Layout, name: str, skipped: Counter[str]
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Lines, and the sentences in them. A line of raw text stays as it is."""
    labels = set[str]()
    for lines in whole_sentences(blocks, name, limits.MOST_TOKENS) if layout.width else blocks:
        if layout.is_text:
            yield lines, lines
        else:
            sentences = (
                columns.read_sentences(lines, layout, name, skipped)
                if layout.width
                else slash.read_sentences(lines, name, skipped)
            )
            yield lines, _checked(sentences, layout, name, labels)


def _checked(sentences: pl.DataFrame, layout: Layout, name: str, labels: set[str]) -> pl.DataFrame:
    limits.check_sentences(sentences, name, labels)
    if layout.unlabelled and "labels" in sentences:
        return sentences.with_columns(pl.col("labels").list.eval(pl.element().replace(layout.unlabelled, UNLABELLED)))
    return sentences


def sample_text(layouts: dict[Path, Layout]) -> pl.Series:
    """The first sentences of raw text in these files."""
    found = pl.Series(dtype=pl.String)
    for path, layout in islice(layouts.items(), SAMPLE_FILES):
        for block in islice(filter(len, read_sentences(path, layout, SAMPLE_BYTES)), int(len(found) < SAMPLE_LINES)):
            found.append(block["text"].head(10 * SAMPLE_LINES).str.head(SAMPLE_BYTES))
    return found


def read_texts(sources: Iterable[str], encoding: str) -> Iterator[str | list[str]]:
    """Each line of text files, and the tokens of each sentence of others."""
    if files := find_files(sources).found:
        for path, layout in settle_all(files, Reading(encoding=encoding), labelled=False).items():
            for sentences in read_sentences(path, layout):
                yield from sentences["tokens" if "tokens" in sentences else "text"].to_list()
