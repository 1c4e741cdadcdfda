"""Joins hard-wrapped lines into paragraphs, and splits those into sentences, in English and Chinese."""

import polars as pl

from seqloom.corpus.lines import is_blank
from seqloom.corpus.tokenizers import UNSPACED

_TEXT = pl.col("text")
_WIDE = rf"[{UNSPACED}\u3001-\u303f\uff00-\uffef“”‘’…]"
_CLOSERS, _OPENERS = r"""\p{Pe}\p{Pf}"'""", r"""\p{Ps}\p{Pi}"'"""
_TITLES = "Mrs?|Ms|Messrs|Dr|Prof|Sr|Jr|St|Mt|Ft|Gen|Gov|Sen|Rep|Rev|Hon|Capt|Col|Lt|Sgt|vs?|cf|viz|e\\.g|i\\.e"
_BEFORE_NUMBERS = "Nos?|Figs?|Vol|Ch|Sec|Art|pp?|ca|approx|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec"
_KEEP = "\0"  # stands after a full stop that ends no sentence


def unwrapped(lines: pl.DataFrame) -> pl.DataFrame:
    """A row per paragraph. One ends at a blank line, or before a line that is indented further than the last."""
    indent = _TEXT.str.extract(r"^\s*", 0).str.replace_all("[\t\u3000]", "  ").str.len_chars()
    opens = is_blank() | (indent >= indent.shift().fill_null(0) + 2) | _TEXT.str.starts_with("\u3000\u3000")
    rows = lines.with_columns(paragraph=opens.cum_sum()).filter(~is_blank()).with_columns(_TEXT.str.strip_chars())
    is_tight = _TEXT.str.contains(f"^{_WIDE}") | _TEXT.shift().str.contains(f"{_WIDE}$").fill_null(False)
    is_tight &= _TEXT.str.contains(f"[{UNSPACED}]") | _TEXT.shift().str.contains(f"[{UNSPACED}]")
    rows = rows.with_columns(text=pl.when(is_tight).then(_TEXT).otherwise(" " + _TEXT))
    joined = rows.group_by("paragraph", maintain_order=True).agg(pl.col("line").first(), _TEXT.str.join())
    return joined.select("line", _TEXT.str.strip_chars())


def sentences_of(text: pl.Expr) -> pl.Expr:
    """A list. Nothing but the white space between sentences is lost."""
    return (
        text.str.replace_all(_KEEP, "", literal=True)
        .str.replace_all(rf"((?:^\s*\d+|\b(?:{_TITLES}|[A-HJ-Z]))\.)(\s)", f"${{1}}{_KEEP}$2")
        .str.replace_all(rf"(\b(?:{_BEFORE_NUMBERS})\.)(\s+\d)", f"${{1}}{_KEEP}$2")
        .str.replace_all(rf"([.!?…؟।][{_CLOSERS}]*)\s+([{_OPENERS}¿¡_*]*[\p{{Lu}}\p{{Lo}}\d])", "$1\n$2")
        .str.replace_all(rf"((?:[。！？]|[{UNSPACED}][!?])[。！？!?…{_CLOSERS}]*)\s*", "$1\n")
        .str.replace_all(_KEEP, "", literal=True)
        .str.replace(r"\n$", "")
        .str.split("\n")
    )


def split(lines: pl.DataFrame) -> pl.DataFrame:
    """A row per sentence, numbered as the line that it came from."""
    return lines.with_columns(sentences_of(_TEXT)).explode("text")


def advice(text: pl.Series) -> str | None:
    """For a sample of lines that are being read as sentences, and do not look it."""
    lines = text.str.strip_chars()
    sizes, ends = lines.str.len_chars(), lines.str.contains(rf"[.!?。！？…:：][{_CLOSERS}]*$")
    count = pl.select(sentences_of(pl.lit(lines)).list.len()).to_series()
    widest = sizes.quantile(0.95) or 0
    is_cut_evenly = len(lines) >= 20 and widest < 130 and ((sizes > 0.8 * widest) & ~ends).sum() > len(lines) / 2
    if is_cut_evenly and (count > 1).sum() > len(lines) / 10:
        return "The lines look hard-wrapped, and each is read as a sentence. --sentences wrapped joins and splits them."
    if len(lines) >= 5 and count.sum() > 2.5 * len(lines):
        return "The lines hold several sentences, and each is read as one. --sentences split cuts them."
    return None
