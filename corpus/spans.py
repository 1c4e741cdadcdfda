"""Text with character spans, as tokens with IOB2 labels. A token is cut where a span starts or ends inside it."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from seqloom.corpus.tables import Block, nested
from seqloom.corpus.tokenizers import PATTERNS

_KEYS = (
    ("start", "start_offset", "begin", "start_char", "startOffset"),
    ("end", "end_offset", "end_char", "endOffset"),
    ("label", "type", "tag", "entity", "entity_type", "labels"),
)


class _Span(NamedTuple):
    start: int
    end: int
    label: str


def _parse(item: Any, text: str) -> _Span:
    """Without white space at its ends. Raises a ValueError that says what is wrong."""
    if isinstance(item, dict):
        item = item["value"] if isinstance(item.get("value"), dict) else item
        parts, quoted = (
            [next((item[key] for key in keys if item.get(key) is not None), None) for keys in _KEYS],
            item.get("text"),
        )
    else:
        parts, quoted = [*item] if isinstance(item, list | tuple) else [], None
    try:
        start, end, label = int(parts[0]), int(parts[1]), parts[2][0] if isinstance(parts[2], list) else parts[2]  # type: ignore[arg-type]
    except (IndexError, TypeError, ValueError, OverflowError):
        label = None
    if not isinstance(label, str | int) or not str(label).strip():
        raise ValueError("is not start, end and label. Correct it")
    if not 0 <= start < end <= len(text) or not (covered := text[start:end]).strip():
        raise ValueError(
            f"covers nothing of a text of {len(text)} characters. Count characters from 0, and end after the last"
        )
    if isinstance(quoted, str) and quoted.split() != covered.split():
        raise ValueError(f"covers {covered[:40]!r} instead. Count code points from 0, and end after the last")
    start += len(covered) - len(covered.lstrip())
    return _Span(start, start + len(covered.strip()), str(label).strip())


def _apart(spans: list[_Span]) -> list[_Span]:
    """Of spans that overlap, the first stays, and of those that start together the longest."""
    kept: list[_Span] = []
    for span in sorted(spans, key=lambda own: (own.start, -own.end, own.label)):
        kept += [span] * (not kept or span.start >= kept[-1].end)
    return kept


def read_sentences(block: Block, text_column: str, span_column: str | None) -> pl.DataFrame:
    """Beside the usual columns, `cut_spans` and `nested_spans` count those that cut a token, and those left out."""
    column = block.strings(text_column).fill_null("")
    texts, origins = column.to_list(), np.append(0, np.cumsum(column.str.len_chars().to_numpy(), dtype=np.int64))
    spans, dropped = list[_Span](), np.zeros(len(block), np.uint32)
    for row, items in enumerate(block.objects(span_column) if span_column else ()):
        own = set()
        for item in items if isinstance(items, list) else [items] * (items is not None):
            try:
                own.add(_parse(item, texts[row]))
            except ValueError as error:
                raise block.error(row, f"the span {str(item)[:80]} {error}.") from None
        origin, kept = int(origins[row]), _apart([*own])
        spans += [_Span(origin + start, origin + end, label) for start, end, label in kept]
        dropped[row] = len(own) - len(kept)
    # All texts end to end, in pieces that are tokens or white space.
    pieces = column.str.extract_all(rf"{PATTERNS['word']}|\s+").explode()
    edges = np.append(0, np.cumsum(pieces.str.len_chars().to_numpy(), dtype=np.int64))
    bounds = np.array([span[:2] for span in spans], np.int64).reshape(-1, 2)
    cutting = ~np.isin(bounds, edges).all(axis=1)
    every = np.union1d(edges, bounds)
    is_token = pieces.str.contains(r"\S").to_numpy()[np.searchsorted(edges, every[:-1], side="right") - 1]
    starts, ends = every[:-1][is_token], every[1:][is_token]
    tokens = pl.Series([*map("".join(texts).__getitem__, map(slice, starts.tolist(), ends.tolist()))], dtype=pl.String)
    bounds = np.concatenate([[[-1, -1]], bounds])
    number = np.searchsorted(bounds[:, 0], starts, side="right") - 1
    names = pl.Series(["O", "O", *(f"{prefix}-{span.label}" for span in spans for prefix in "BI")])
    labels = names.gather((2 * number + (starts > bounds[number, 0])) * (starts < bounds[number, 1]))
    lengths = np.diff(np.searchsorted(starts, origins))
    cut = np.bincount(np.searchsorted(origins, bounds[1:, 0][cutting], side="right") - 1, minlength=len(block))
    found = {"tokens": nested(tokens, lengths), "labels": nested(labels, lengths), "text": column}
    return pl.DataFrame({"line": block.lines, **found, "cut_spans": cut.astype(np.uint32), "nested_spans": dropped})
