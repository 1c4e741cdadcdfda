"""Files with a token per row and a blank line after each sentence: CoNLL-U and CoNLL columns."""

from collections import Counter

import polars as pl

from seqloom.corpus.lines import is_blank
from seqloom.corpus.schemes import forms_spans
from seqloom.settings.base import suggest
from seqloom.settings.data import Layout
from seqloom.settings.errors import InputError

CONLLU_COLUMNS = ["ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"]
_TEXT, _FIELDS = pl.col("text"), pl.col("fields")
_METADATA = r"^#\s*(?:[\w.:-]+(?: id)?\s*=(?:\s|$)|[\w.:-]+=\S+$|newdoc$|newpar$)"
_RAW_TEXT = r"^#\s*text\s*=\s*(.*\S)"


def split_fields(lines: pl.DataFrame) -> pl.DataFrame:
    """Adds `sentence` and `fields` to the lines that are not blank. If rows have tabs, only tabs separate."""
    is_break = is_blank()
    if lines["text"].str.contains("-DOCSTART-", literal=True).any():
        is_break |= _TEXT.str.contains(r"^\s*-DOCSTART-(?:\s|$)")
    rows = lines.with_columns(is_break=is_break).with_columns(sentence=pl.col("is_break").cum_sum())
    rows, trimmed = rows.filter(~pl.col("is_break")).drop("is_break"), _TEXT.str.strip_chars(" \t")
    tabbed = rows.filter(~_TEXT.str.starts_with("#")).select(trimmed.str.contains("\t", literal=True).mean()).item()
    if not tabbed or tabbed < 0.5:
        return rows.with_columns(fields=_tidied(rows, trimmed, r"[ \t]{2,}|\t", " ").str.split(" "))
    tidy = _tidied(rows, _TEXT.str.strip_chars_end(" \t"), r" +\t *|\t +", "\t")
    return rows.with_columns(fields=tidy.str.strip_chars_start(" ").str.split("\t"))


def _tidied(rows: pl.DataFrame, text: pl.Expr, gap: str, separator: str) -> pl.Expr:
    """Most files have no such gap, and one search of the whole block costs far less than one in each row."""
    return text.str.replace_all(gap, separator) if rows["text"].str.join("\n").str.contains(gap)[0] else text


def usual_width(rows: pl.DataFrame) -> int:
    """The commonest number of fields; of two that are as common, the larger."""
    plain = rows.filter(~_TEXT.str.starts_with("#"))
    return int((plain if len(plain) else rows).select(_FIELDS.list.len().mode().max()).item() or 0)


def mark_comments(rows: pl.DataFrame, width: int) -> pl.DataFrame:
    """A comment stands above its sentence and cannot be a row: `# SYM` is a token, and `# sent_id = 4` is not."""
    hashed = rows["text"].str.starts_with("#")
    candidates = hashed.clone()
    if (
        hashed.any()
        and not rows.filter(~hashed).select(_FIELDS.list.first().str.contains(r"^\d+$").mean() > 0.99).item()
    ):
        misfit = _TEXT.str.contains(r"^#+(?: |$)") & (_FIELDS.list.len() != width)
        candidates.scatter(
            hashed.arg_true(), rows.filter(hashed).select(misfit | _TEXT.str.contains(_METADATA)).to_series()
        )
    candidate = pl.lit(candidates)
    tokens_so_far = (~candidate).cum_sum()
    opens = (pl.col("sentence") != pl.col("sentence").shift()).fill_null(True)
    before_sentence = pl.when(opens).then(tokens_so_far - (~candidate).cast(pl.UInt32)).forward_fill()
    return rows.with_columns(comment=tokens_so_far == before_sentence)


def conll_rows(lines: pl.DataFrame) -> pl.DataFrame:
    rows = split_fields(lines)
    return mark_comments(rows, usual_width(rows))


def conllu_rows(lines: pl.DataFrame) -> pl.LazyFrame:
    rows = (
        lines.with_columns(blank=is_blank())
        .with_columns(sentence=pl.col("blank").cum_sum())
        .lazy()
        .filter(~pl.col("blank"))
    )
    return rows.with_columns(fields=_TEXT.str.strip_chars(" \t").str.split("\t"), comment=_TEXT.str.starts_with("#"))


def rows_of(lines: pl.DataFrame, layout: Layout) -> pl.LazyFrame:
    """With `word`: whether a row is no comment, and in CoNLL-U no multiword range (3-4) or empty node (5.1)."""
    if layout.format != "conllu":
        return mark_comments(split_fields(lines), layout.width).lazy().with_columns(word=~pl.col("comment"))
    return conllu_rows(lines).with_columns(
        word=~pl.col("comment") & ~_FIELDS.list.first().str.contains(r"^\d+[-.]\d+$")
    )


def read_sentences(lines: pl.DataFrame, layout: Layout, name: str, skipped: Counter[str]) -> pl.DataFrame:
    """A row per sentence: `line`, `tokens`, `labels`, a list per feature column, and `text` where a comment has it."""
    is_conllu = layout.format == "conllu"
    wanted = {"tokens": layout.text_column} | ({"labels": layout.label_column} if layout.label_column else {})
    wanted |= {feature_name(number): column for number, column in enumerate(layout.feature_columns)}
    places = {key: column_index(str(column), layout, name) for key, column in wanted.items()}
    cells = {key: _FIELDS.list.get(place, null_on_oob=True) for key, place in places.items()}
    cells |= {"width": _FIELDS.list.len(), "number": _FIELDS.list.first().cast(pl.UInt32, strict=False)}
    rows = rows_of(lines, layout).select("sentence", "line", "text", "comment", "word", **cells).collect()
    _check_widths(rows, layout.width, name, "tab-separated " if is_conllu else "")
    words = rows.filter("word")
    blank, comments = (
        lines.select(is_blank().sum()).item() if not is_conllu else len(lines) - len(rows),
        int(rows["comment"].sum()),
    )
    skipped.update({"blank": blank, "comment": comments, "document mark": len(lines) - len(rows) - blank})
    skipped["multiword range or empty node"] += len(rows) - comments - len(words)
    for key in wanted.keys() & {"tokens", "labels"}:
        if len(empty := (words[key] == "").arg_true()):
            raise InputError.at(
                name, words["line"][empty[0]], f"column {wanted[key]} is empty. Fill it in, or remove the row."
            )
    if is_conllu:
        _check_numbering(words, name)
    texts = (
        rows.lazy()
        .filter("comment")
        .select("sentence", _TEXT.str.extract(_RAW_TEXT))
        .drop_nulls()
        .unique("sentence", keep="last")
    )
    sentences = (
        words.set_sorted("sentence").group_by("sentence", maintain_order=True).agg(pl.col("line").first(), *wanted)
    )
    return sentences.join(texts.collect(), "sentence", how="left", maintain_order="left").drop("sentence")


def feature_name(number: int) -> str:
    return f"feature{number + 1}"


def _check_widths(rows: pl.DataFrame, width: int, name: str, kind: str) -> None:
    if len(ragged := (~rows["comment"] & (rows["width"] != width)).arg_true()):
        line, text, found = rows.select("line", "text", "width").row(ragged[0])
        cause = f"expected {width} {kind}columns but found {found} in {text[:80]!r}"
        raise InputError.at(name, line, f"{cause}. Correct the row, or name another --format.")


def _check_numbering(words: pl.DataFrame, name: str) -> None:
    number = pl.col("number")
    restarts = (number == 1) & (pl.col("sentence") == pl.col("sentence").shift())
    if len(wrong := words.filter(number.is_null() | restarts)):
        cause = f"the word number is {wrong['text'][0].split()[0][:20]!r}"
        raise InputError.at(
            name, wrong["line"][0], f"{cause}. Count words from 1, with a blank line between sentences."
        )


def column_index(column: str, layout: Layout, name: str) -> int:
    names = CONLLU_COLUMNS if layout.format == "conllu" else []
    if column.upper() in names:
        return names.index(column.upper())
    if column.isdecimal() and 1 <= int(column) <= layout.width:
        return int(column) - 1
    remedy = suggest(column.upper(), names) if names else f"Give a number from 1 to {layout.width}."
    raise InputError.at(name, None, f"there is no column '{column}'. {remedy}")


def pick_columns(rows: pl.DataFrame, layout: Layout, name: str, labelled: bool) -> Layout:
    """Skips an index column, and takes for labels the last column that forms a span scheme, else the last."""
    width = layout.width
    regular = rows.filter(~pl.col("comment") & (_FIELDS.list.len() == width))
    values = {str(place + 1): regular["fields"].list.get(place) for place in range(width)}
    text_column = layout.text_column or ("2" if width > 1 and _counts_up(values["1"]) else "1")
    text_place = column_index(text_column, layout, name)
    if not labelled:
        return layout.but(text_column=text_column)
    candidates = [column for column in list(values)[text_place + 1 :] if column not in layout.feature_columns]
    spans = [column for column, own in values.items() if forms_spans(own.unique().to_list())]
    label_column = layout.label_column or next((column for column in reversed(candidates) if column in spans), None)
    if not label_column and candidates and not _is_free_text(last := values[candidates[-1]]):
        says_something = last.n_unique() > 1 and not last.str.contains(r"^[\d._-]+$").all()
        label_column = candidates[-1] if says_something or len(candidates) == 1 else None
    if label_column:
        unlabelled = layout.unlabelled or ("?" if label_column in spans else None)
        return layout.but(text_column=text_column, label_column=label_column, unlabelled=unlabelled)
    shown = "".join(f"\n  {column}: {' '.join(own.unique(maintain_order=True)[:8])}" for column, own in values.items())
    raise InputError.at(name, None, f"it is unclear which column holds the labels. Name it with --label-column.{shown}")


def _counts_up(column: pl.Series) -> bool:
    numbers = column.cast(pl.Int64, strict=False)
    return bool(numbers.is_not_null().all() and ((numbers.diff().fill_null(1) == 1) | (numbers <= 1)).all())


def _is_free_text(column: pl.Series) -> bool:
    return column.n_unique() > max(100, len(column) / 8)
