"""Writes tagged sentences as CoNLL columns, CoNLL-U, word/TAG or segmented text."""

import re
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from seqloom.corpus import columns
from seqloom.settings.data import Layout

MISC = len(columns.CONLLU_COLUMNS) - 1
_UPOS = {*"ADJ ADP ADV AUX CCONJ CONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X".split()}  # noqa: SIM905
_GAP = re.compile(r"[ \t\r\n\u3000]+")


class Sentence(NamedTuple):
    tokens: list[str]
    tags: list[str]
    text: str  # of the whole input
    offsets: list[tuple[int, int]]


def conllu_place(labels: list[str], trained_on: Layout, are_spans: bool) -> int:
    """The CoNLL-U column for a model's labels: the one it learnt, else UPOS or XPOS, and for spans MISC."""
    if trained_on.format == "conllu" and trained_on.label_column:
        return columns.column_index(trained_on.label_column, trained_on, "")
    return MISC if are_spans else columns.CONLLU_COLUMNS.index("UPOS" if set(labels) <= _UPOS else "XPOS")


def _unbroken(token: str) -> str:
    """Where spaces separate tokens, one inside a token becomes a no-break space."""
    return _GAP.sub("\xa0", token)


def _conll(sentence: Sentence, place: int | None) -> str:
    return "".join(f"{_GAP.sub(' ', token)}\t{tag}\n" for token, tag in zip(*sentence[:2], strict=True)) + "\n"


def _slash(sentence: Sentence, place: int | None) -> str:
    return " ".join(_unbroken(f"{token}/{tag}") for token, tag in zip(*sentence[:2], strict=True)) + "\n"


def _segmented(sentence: Sentence, place: int | None) -> str:
    return " ".join(map(_unbroken, sentence.tokens)) + "\n"


def _conllu(sentence: Sentence, place: int | None) -> str:
    """The words of a contraction share their offsets, and get a range row."""
    tokens, tags, text, offsets = sentence
    rows = [f"# text = {_GAP.sub(' ', text[offsets[0][0] : offsets[-1][1]])}"]
    first = 0
    while first < len(tokens):
        last = next((n for n in range(first + 1, len(tokens)) if offsets[n] != offsets[first]), len(tokens))
        spacing = "SpaceAfter=No" if last < len(tokens) and offsets[last][0] == offsets[first][1] else "_"
        if last - first > 1:
            rows.append("\t".join([f"{first + 1}-{last}", text[slice(*offsets[first])], *"_" * 7, spacing]))
        for number in range(first, last):
            fields = [str(number + 1), _GAP.sub(" ", tokens[number]), *"_" * 7, spacing if last - first == 1 else "_"]
            rows.append(_labelled(fields, tags[number], place))
        first = last
    return "\n".join(rows) + "\n\n"


def _labelled(fields: list[str], tag: str, place: int | None) -> str:
    if place == MISC and "=" not in tag and tag != "_":
        others = [own for own in fields[MISC].split("|") if own != "_" and not own.startswith("Label=")]
        tag = "|".join([*others, f"Label={tag}"])
    return "\t".join(fields if place is None else [*fields[:place], tag, *fields[place + 1 :]])


WRITERS: dict[str, Callable[[Sentence, int | None], str]] = {
    "conll": _conll,
    "conllu": _conllu,
    "slash": _slash,
    "segmented": _segmented,
}


def rewrite(lines: pl.DataFrame, layout: Layout, tags: list[list[str]], place: int | None) -> list[str]:
    """Each sentence's own rows and comments, with its tags in that CoNLL-U column, or in one more CoNLL column."""
    rows = columns.rows_of(lines, layout).collect()
    # A block of comments alone, such as a file's header, stays with the sentence after it.
    opens = (pl.col("sentence") != pl.col("sentence").shift()) & pl.col("word").any().over("sentence").shift()
    rows = rows.with_columns(number=opens.fill_null(False).cum_sum().clip(0, max(len(tags) - 1, 0)))
    written, remaining = [list[str]() for _ in tags], (tag for own in tags for tag in own)
    for number, word, text, fields in rows.select("number", "word", "text", "fields").iter_rows() if tags else ():
        if word and layout.format == "conllu":
            text = _labelled(fields, next(remaining), place)
        elif word:
            text = text.rstrip(" \t") + ("\t" if "\t" in text.strip() or len(fields) == 1 else " ") + next(remaining)
        written[number].append(text)
    return ["\n".join(own) + "\n\n" for own in written]
