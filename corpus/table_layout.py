"""Picks what a table's rows are, and which columns hold the words and the labels."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import polars as pl

from seqloom.corpus import tables
from seqloom.corpus.delimited import key_of
from seqloom.corpus.schemes import forms_spans
from seqloom.corpus.tables import Block
from seqloom.settings.data import Layout, Reading
from seqloom.settings.errors import InputError

# As `key_of` spells them, the likeliest first.
_TEXT = ("text", "sentence", "content", "body", "document", "文本", "正文", "内容", "句子")
_WORDS = ("tokens", "words", "token", "word", "form", "chars", "char", "词")
_LABELS = ("nertags", "nertag", "ner", "tags", "tag", "labels", "label", "upos", "postags", "pos", "标签")
_SPANS = ("spans", "entities", "ents", "annotations", "label", "labels")
_SENTENCE_IDS = ("sentenceid", "sentid", "sentenceidx", "sentencenumber", "sentenceno", "sentence", "sent", "sid")
DOCUMENT_IDS = ("documentid", "docid", "doc", "document")


def header_names(reading: Reading) -> set[str]:
    asked = (reading.text_column, reading.label_column, reading.sentence_column, *reading.feature_columns)
    return {
        *_TEXT,
        *_WORDS,
        *_LABELS,
        *_SPANS,
        *_SENTENCE_IDS,
        *(key_of(own) for own in asked if own and not own.isdecimal()),
    }


def named(columns: Iterable[str], names: Iterable[str]) -> str | None:
    by_key = {key_of(column): column for column in reversed([*columns])}
    return next((by_key[name] for name in names if name in by_key), None)


def _kind_of(values: list[Any]) -> str:
    """`spans`, `lists`, `prose`, `words`, `numbers` or `empty`."""
    values = [tables.literal(own) if isinstance(own, str) and own.startswith("[") else own for own in values]
    if not (filled := [own for own in values if own not in ("", [], None)]):
        return "empty"
    if 2 * len(lists := [own for own in filled if isinstance(own, list)]) > len(filled):
        return "spans" if isinstance(lists[0][0], dict | list | tuple) else "lists"
    texts = pl.Series(
        [own.encode(errors="replace").decode() for own in filled if isinstance(own, str)], dtype=pl.String
    )
    if 2 * texts.str.contains(r"\p{L}").sum() < len(filled):
        return "numbers"
    return (
        "prose"
        if 2 * texts.str.contains(r"\p{L}\S*\s+\S*\p{L}|[\p{Han}\p{Hiragana}\p{Thai}]{5}").sum() > len(filled)
        else "words"
    )


def holds_text(block: Block) -> bool:
    """A table that does not is a series of numbers."""
    kinds = {name: _kind_of(block.sample(name)) for name in block.names}
    usual = named(block.names, (*_TEXT, *_WORDS))
    varied = [
        name for name, kind in kinds.items() if kind == "prose" and len(set(own := block.sample(name))) > len(own) / 2
    ]
    is_wordy = any(
        sum(map(str.isdigit, text := "".join(map(str, block.sample(name))))) < len(text) / 8 for name in varied
    )
    return bool(usual or is_wordy or {"lists", "spans"} & {*kinds.values()} or "numbers" not in kinds.values())


def settle(block: Block, path: Path, asked: Layout, labelled: bool, like: Layout | None) -> Layout:
    """Columns are kept by name, so that files may order them differently."""
    if like and like.shape and block.find(str(like.text_column)) and not asked.text_column:
        inherited = {
            key: getattr(like, key)
            for key in ("label_column", "sentence_column")
            if block.find(getattr(like, key) or "\0")
        }
        inherited |= {
            "text_column": like.text_column,
            "feature_columns": like.feature_columns,
            "label_names": like.label_names,
        }
        asked = asked.but(**{key: getattr(asked, key) or value for key, value in inherited.items()})
    kinds = {name: _kind_of(block.sample(name)) for name in block.names}
    label = block.require(asked.label_column, "--label-column") if labelled and asked.label_column else None
    text = block.require(asked.text_column, "--text-column") if asked.text_column else _text_column(block, kinds, label)
    features = [block.require(own, "--feature-columns") for own in asked.feature_columns]
    others = [name for name in block.names if name not in (text, *features)]
    sentence = block.require(asked.sentence_column, "--sentence-column") if asked.sentence_column else None
    if kinds[text] == "lists" or (label and kinds[label] != "spans" and _is_parallel(block, text, label, 0.5)):
        shape = "lists"
    elif sentence or _is_token(block, text, kinds[text], others):
        shape, sentence = "rows", sentence or named(others, _SENTENCE_IDS) or _grouping(block, others, kinds)
    elif labelled and (spans := label or _span_column(others, kinds)):
        shape, label = "spans", spans
        if kinds[label] not in ("spans", "empty"):
            raise InputError.at(
                path, None, f"'{label}' holds neither a label per token nor spans. Name another --label-column."
            )
    else:
        usual = named(others, _LABELS)
        shape = (
            "lists" if key_of(text) in _WORDS or (labelled and usual and _is_parallel(block, text, usual)) else "text"
        )
    if features and shape in ("text", "spans"):
        raise InputError.at(path, None, "raw text has no feature columns. Use a table with tokens.")
    layout = asked.but(
        shape=shape, text_column=text, label_column=label, sentence_column=sentence, feature_columns=features
    )
    if labelled and shape in ("lists", "rows"):
        return _with_labels(block, path, layout, [name for name in others if name != sentence], kinds, like)
    return layout


def _text_column(block: Block, kinds: dict[str, str], label: str | None) -> str:
    def having(*wanted: str) -> list[str]:
        return [name for name, kind in kinds.items() if kind in wanted and name != label]

    words = named(having("lists", "words", "prose", "numbers", "empty"), _WORDS)
    has_labels = words and any(name != words for name in having("lists"))
    text = named(having("prose", "words", "empty"), _TEXT) or named(having("numbers"), _TEXT[:1])
    has_spans = kinds[label] == "spans" if label else having("spans") and not has_labels
    lone = next((own[0] for own in (having("prose"), having("prose", "words", "lists")) if len(own) == 1), None)
    if found := (text or words if has_spans else words or text) or lone:
        return found
    raise InputError.at(
        block.file, None, f"it is unclear which column holds the text. Name it with --text-column.{_shown(block)}"
    )


def _is_token(block: Block, text: str, kind: str, others: list[str]) -> bool:
    """Whether a row is one token. A column of short texts with an id each is not."""
    ids = block.sample(name) if (name := named(others, _SENTENCE_IDS)) else []
    return key_of(text) in _WORDS[2:] or (
        kind != "prose" and (key_of(text) in _WORDS or len(set(map(str, ids))) < len(ids))
    )


def _span_column(columns: list[str], kinds: dict[str, str]) -> str | None:
    spans = [name for name in columns if kinds[name] == "spans" and key_of(name) not in _WORDS]
    return named(spans, _SPANS) or (
        spans[0] if len(spans) == 1 else named([own for own in columns if kinds[own] == "empty"], _SPANS[:3])
    )


def _is_parallel(block: Block, words: str, labels: str, least: float = 0.9) -> bool:
    """Whether the two have an item each per token."""
    try:
        sizes = [block.lists(name).list.len() for name in (words, labels)]
    except InputError:
        return False
    return bool(((sizes[0] == sizes[1]).sum() >= least * len(block) > 0) and (sizes[1] > 1).any())


def _grouping(block: Block, columns: list[str], kinds: dict[str, str]) -> str | None:
    """A column called `id` that repeats names sentences. One that counts names tokens."""
    name = named(columns, ("id",))
    values = block.sample(name) if name else []
    return name if 2 * sum(a == b for a, b in pairwise(values)) > len(values) else None


def _with_labels(
    block: Block, path: Path, layout: Layout, columns: list[str], kinds: dict[str, str], like: Layout | None
) -> Layout:
    """The last column that forms a span scheme, else one with a usual name, else the only one that fits."""
    classes = _classes_beside(path) | block.classes
    if layout.shape == "lists":
        columns = [
            name
            for name in columns
            if kinds[name] != "spans" and _is_parallel(block, str(layout.text_column), name, 0.5)
        ]
    else:
        columns = [name for name in columns if kinds[name] == "words" or key_of(name) in _LABELS]

    def labels_of(name: str) -> list[str]:
        values = block.lists(name).explode() if layout.shape == "lists" else block.strings(name)
        return classes.get(name) or values.drop_nulls().str.strip_chars().unique().to_list()

    spans = [name for name in columns if forms_spans(labels_of(name))]
    label = (
        layout.label_column
        or next(reversed(spans), None)
        or named(block.names, _LABELS)
        or (columns[0] if len(columns) == 1 else None)
    )
    if not label and columns:
        raise InputError.at(
            path, None, f"it is unclear which column holds the labels. Name it with --label-column.{_shown(block)}"
        )
    if not label or (
        layout.shape == "lists" and label not in columns and kinds[label] != "lists" and not layout.label_column
    ):
        return layout
    inherited = like.class_names if like and like.label_column == label else []
    unlabelled = layout.unlabelled or ("?" if label in spans else None)
    return layout.but(label_column=label, class_names=classes.get(label, inherited), unlabelled=unlabelled)


def _classes_beside(path: Path) -> dict[str, list[str]]:
    files = [folder / name for folder in path.parents[:2] for name in ("dataset_info.json", "dataset_infos.json")]
    found = next((file for file in files if file.is_file()), None)
    return tables.class_names(tables.literal(found.read_text("utf-8-sig", "replace"))) if found else {}


def _shown(block: Block) -> str:
    return "".join(
        f"\n  {name}: {' | '.join(str(own)[:30] for own in block.sample(name, 4))}" for name in block.names[:30]
    )
