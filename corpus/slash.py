"""Lines of word/TAG, as in the Brown and People's Daily corpora."""

from collections import Counter

import polars as pl

from seqloom.corpus.lines import is_blank
from seqloom.settings.errors import InputError

_PARAGRAPH_ID = r"^\s*\d{8}-\d\d-\d{3}-\d{3}/m(?:\s|$)"
_ITEM = r"[^ \t\u3000]+"
_PAIR = r"^(.+)/([^/]+)$"  # the tag follows the last slash


def share_tagged(lines: pl.DataFrame) -> float:
    items = lines["text"].str.extract_all(_ITEM).explode()
    tags = items.str.extract(_PAIR, 2).drop_nulls()
    if not len(items) or tags.n_unique() > max(100, len(tags) / 8) or not tags.str.contains(r"\p{L}").any():
        return 0.0  # paths, addresses or dates
    return len(tags) / len(items)


def read_sentences(lines: pl.DataFrame, name: str, skipped: Counter[str]) -> pl.DataFrame:
    """Paragraph ids are dropped, and so are the brackets and outer tag of compounds: `[中央/n 电视台/n]nt`."""
    text = pl.col("text").str.replace(_PARAGRAPH_ID, "")
    text = text.str.replace_all(r"(^|\s)\[([^\s/]\S*(?:\s+[^\s\[]\S*)*?/[^\s/\]]+)\]\w+", "$1$2")
    items = lines.with_columns(text).filter(~is_blank()).select("line", pl.col("text").str.extract_all(_ITEM))
    items = items.explode("text").with_columns(pair=pl.col("text").str.extract_groups(_PAIR))
    items = items.with_columns(tokens=pl.col("pair").struct[0], labels=pl.col("pair").struct[1])
    if len(bare := items.filter(pl.col("labels").is_null())):
        cause = f"{bare['text'][0][:40]!r} is not word/TAG"
        raise InputError.at(name, bare["line"][0], f"{cause}. Add the missing part, or name another --format.")
    sentences = items.group_by("line", maintain_order=True).agg("tokens", "labels")
    skipped["blank"] += len(lines) - len(sentences)
    return sentences.with_columns(text=pl.lit(None, pl.String))
