"""A table's rows as sentences: lists of tokens, a token per row, or text with spans."""

from collections import Counter
from collections.abc import Iterable, Iterator

import polars as pl

from seqloom.corpus import spans
from seqloom.corpus.columns import feature_name
from seqloom.corpus.limits import check_length
from seqloom.corpus.schemes import UNLABELLED
from seqloom.corpus.table_layout import DOCUMENT_IDS, named
from seqloom.corpus.tables import Block, nested
from seqloom.settings.data import Layout

_NO_TEXT = pl.lit(None, pl.String).alias("text")


def read_sentences(blocks: Iterable[Block], layout: Layout, skipped: Counter[str]) -> Iterator[pl.DataFrame]:
    """Rows without a token stay, as empty sentences, except where a row is one token."""
    if layout.shape == "rows":
        yield from _from_rows(blocks, layout, skipped)
    for block in () if layout.shape == "rows" else blocks:
        text = block.require(str(layout.text_column), "--text-column")
        if layout.shape == "text":
            yield pl.DataFrame({"line": block.lines, "text": block.strings(text).fill_null("")})
        elif layout.shape == "spans":
            yield spans.read_sentences(block, text, block.find(str(layout.label_column)))
        else:
            yield _from_lists(block, layout)


def _columns(block: Block, layout: Layout) -> dict[str, str]:
    wanted = {"tokens": block.require(str(layout.text_column), "--text-column")}
    wanted |= {"labels": block.require(layout.label_column, "--label-column")} if layout.label_column else {}
    return wanted | {
        feature_name(n): block.require(own, "--feature-columns") for n, own in enumerate(layout.feature_columns)
    }


def _spelt(labels: pl.Series, rows: pl.Series, block: Block, column: str, layout: Layout) -> pl.Series:
    """Class numbers become their names. -1 and -100 mean that a token has no label."""
    labels = labels.str.strip_chars()
    if len(empty := (labels.fill_null("") == "").arg_true()):
        raise block.error(rows[empty[0]], f"a label in '{column}' is empty. Fill it in, or write ? for none.")
    numbers, names = (
        labels.cast(pl.Int64, strict=False),
        layout.label_names or block.classes.get(column) or layout.class_names,
    )
    if numbers.has_nulls():
        return labels
    if names and len(beyond := (numbers >= len(names)).arg_true()):
        cause = f"the label {labels[beyond[0]]} has no name, as there are {len(names)}"
        raise block.error(rows[beyond[0]], f"{cause}. List them all in --label-names.")
    spelt = pl.Series(names).gather(numbers.clip(0)) if names else labels
    return pl.select(pl.when(numbers < 0).then(pl.lit(UNLABELLED)).otherwise(spelt)).to_series()


def _from_lists(block: Block, layout: Layout) -> pl.DataFrame:
    columns = _columns(block, layout)
    lists = {key: block.lists(name) for key, name in columns.items()}
    lengths = lists["tokens"].list.len()
    for key, own in lists.items():
        if len(uneven := (own.list.len() != lengths).arg_true()):
            cause = f"'{columns['tokens']}' has {lengths[uneven[0]]} items and '{columns[key]}' {len(own[uneven[0]])}"
            raise block.error(uneven[0], f"{cause}. Give one for each token.")
    rows = pl.int_range(len(block), eager=True).repeat_by(lengths).explode() if len(block) else lengths
    if len(empty := (lists["tokens"].explode().fill_null("") == "").arg_true()):
        raise block.error(
            rows[empty[0]], f"a token in '{columns['tokens']}' is empty or null. Fill it in, or remove it."
        )
    if "labels" in lists:
        lists["labels"] = nested(
            _spelt(lists["labels"].explode(), rows, block, columns["labels"], layout), lengths.to_numpy()
        )
    features = pl.col("^feature.*$").list.eval(pl.element().fill_null(""))
    raw = named([name for name in block.names if name not in columns.values()], ["text"])
    has_raw = (
        raw
        and len(block.sample(raw, len(block))) == len(block)
        and all(isinstance(own, str) for own in block.sample(raw))
    )
    text = block.strings(raw).alias("text") if raw and has_raw else _NO_TEXT
    return pl.DataFrame({"line": block.lines, **lists}).with_columns(features, text)


def _from_rows(blocks: Iterable[Block], layout: Layout, skipped: Counter[str]) -> Iterator[pl.DataFrame]:
    """A sentence ends where its id changes, and an empty id goes on. Without ids, it ends at an empty row."""
    waiting, keys = pl.DataFrame(), list[str]()
    for block in blocks:
        rows = _token_rows(block, layout, skipped)
        rows, keys = (
            pl.concat([waiting, rows]),
            [name for name in rows.columns if name not in ("line", "id", "document")],
        )
        if layout.sentence_column:
            ids = pl.col("id", "document").forward_fill()
            rows = rows.with_columns(ids).drop_nulls("tokens")
            number = pl.struct("id", "document").rle_id()
        else:
            number = pl.col("tokens").is_null().cum_sum()
        is_last = rows.select(number == number.max()).to_series()
        waiting = rows.filter(is_last)
        check_length(len(waiting), block.file, waiting["line"].first())
        yield _grouped(rows.with_columns(number=number).filter(~is_last), keys)
    if keys:
        yield _grouped(waiting.with_columns(number=0), keys)


def _grouped(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    sentences = rows.drop_nulls("tokens").group_by("number", maintain_order=True).agg(pl.col("line").first(), *keys)
    return sentences.drop("number").with_columns(_NO_TEXT)


def _token_rows(block: Block, layout: Layout, skipped: Counter[str]) -> pl.DataFrame:
    """An empty row, or a document mark, has a null token."""
    columns = _columns(block, layout)
    ids = {"id": layout.sentence_column and block.require(layout.sentence_column, "--sentence-column")}
    ids["document"] = named([name for name in block.names if name not in columns.values()], DOCUMENT_IDS)
    rows = pl.DataFrame(
        {"line": block.lines, **{key: block.strings(name).fill_null("") for key, name in columns.items()}}
    )
    rows = rows.with_columns(
        pl.lit(block.strings(name).str.strip_chars().replace("", None) if name else None, pl.String).alias(key)
        for key, name in ids.items()
    )
    bare = pl.col("tokens").str.strip_chars(" ")  # spaces around a cell's word are padding
    rows = rows.with_columns(tokens=pl.when(bare != "").then(bare).otherwise("tokens"))
    is_blank = rows.select(pl.all_horizontal(pl.col(*columns).str.strip_chars() == "")).to_series()
    is_token = ~is_blank & (rows["tokens"] != "-DOCSTART-")
    skipped["blank"] += int(is_blank.sum())
    skipped["document mark"] += int((~is_token & ~is_blank).sum())
    if len(wrong := (is_token & ((rows["tokens"] == "") | rows["tokens"].str.contains(r"\S.*\n|\n.*\S"))).arg_true()):
        raise block.error(
            wrong[0], f"'{columns['tokens']}' is empty, or runs over several lines. Correct it, or its quotes."
        )
    if "labels" in columns:
        spelt = _spelt(rows["labels"].filter(is_token), is_token.arg_true(), block, columns["labels"], layout)
        rows = rows.with_columns(rows["labels"].clone().scatter(is_token.arg_true(), spelt))
    return rows.with_columns(tokens=pl.when(is_token).then("tokens"))
