"""Normalization, and the tokenizers that follow a rule."""

import re
import unicodedata
from collections.abc import Callable

import polars as pl

from seqloom.corpus.sentences import Column
from seqloom.settings.data import Normalization, Recipe

Segment = Callable[[list[str]], list[list[str]]]
"""A model that cuts each text into tokens."""

UNKNOWN, END, START = "<unk>", "</s>", "<s>"

# Scripts written without spaces between words.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_MARKS = "<unk>|</?s>"
_WORD = _MARKS + r"|\d+(?:[.,:]\d+)+|{letter}+(?:['’-]{letter}+)*|\S{accents}"
PATTERNS = {
    "whitespace": r"\S+",
    "word": _WORD.format(letter=rf"[\w&&[^{UNSPACED}]]", accents=r"\p{M}*"),
    "char": rf"{_MARKS}|(?s:.)",
}
_ASCII_WORD, _CHARACTER = re.compile(_WORD.format(letter=r"\w", accents="")), re.compile(PATTERNS["char"])


def normalize(text: pl.Expr, settings: Normalization) -> pl.Expr:
    if settings.width or settings.unicode != "none":
        text = text.str.normalize("NFKC" if settings.width else "NFC")
    if settings.lowercase:
        text = text.str.to_lowercase()
    if settings.digits:
        text = text.str.replace_all(r"\d", "0")
    if settings.letters_only:
        text = text.str.replace_all(r"(<unk>)|</?s>|[^\p{L}\p{M}<]+|<", " $1 ")
    return text


def is_normal(text: str, settings: Normalization) -> bool:
    """A quick check that `normalize` has nothing to do."""
    if settings.lowercase or settings.digits or settings.letters_only:
        return False
    return unicodedata.is_normalized("NFKC" if settings.width else "NFC", text)


def normalize_words(words: Column, settings: Normalization) -> Column:
    if is_normal(" ".join(words.values), settings):
        return words
    rewritten = pl.select(normalize(pl.lit(pl.Series(words.values, dtype=pl.String)), settings))
    return words.renamed(rewritten.to_series().to_list())


def tokenize(text: pl.Expr, tokenizer: str) -> pl.Expr:
    """A list of tokens. `char` keeps one space between words. Marks that frame a line, `<s> … </s>`, are dropped."""
    if tokenizer == "char":
        text = text.str.strip_chars().str.strip_prefix(START).str.strip_suffix(END).str.strip_chars()
        return text.str.replace_all(r"\s+", " ").str.extract_all(PATTERNS[tokenizer])
    edge = r"\s+" if tokenizer == "whitespace" else r"\s*"
    return (
        text.str.replace_all(rf"^\s*{START}(?:{edge}|$)", "")
        .str.replace(rf"(?:^|{edge}){END}\s*$", "")
        .str.extract_all(PATTERNS[tokenizer])
    )


def tokenize_line(line: str, recipe: Recipe) -> list[str] | None:
    """A plain line's tokens, without the fixed cost of a query. None for a line that needs `tokenize`."""
    if "s>" in line or not (line := line.rstrip("\r\n")).isprintable() or not is_normal(line, recipe.normalize):
        return None
    if recipe.tokenizer == "whitespace":
        return line.split()
    if recipe.tokenizer == "char":
        return _CHARACTER.findall(" ".join(line.split()))
    return _ASCII_WORD.findall(line) if recipe.tokenizer == "word" and line.isascii() else None


def segmented(sentences: pl.DataFrame, segment: Segment | None) -> pl.DataFrame:
    """Gives raw text the `tokens` that a model cuts from it."""
    if segment is None or "tokens" in sentences:
        return sentences
    return sentences.with_columns(tokens=pl.Series(segment(sentences["text"].to_list()), dtype=pl.List(pl.String)))


def model_tokens(sentences: pl.DataFrame, recipe: Recipe) -> pl.Expr:
    """What a language model reads of each sentence. Gold tokens are normalized, but never cut again."""
    if "tokens" not in sentences:
        return tokenize(normalize(pl.col("text"), recipe.normalize), recipe.tokenizer)
    token = normalize(pl.element(), recipe.normalize)
    token = token.str.strip_chars() if recipe.normalize.letters_only else token
    return pl.col("tokens").list.eval(token.filter(token != ""))


def share_unspaced(text: pl.Series) -> float:
    unspaced, letters = (int(text.str.count_matches(kind).sum()) for kind in (f"[{UNSPACED}]", r"\p{L}"))
    return unspaced / max(letters, 1)


def guess_tokenizer(text: pl.Series) -> str:
    """`whitespace` where someone has already cut the text into tokens; otherwise `char` or `word`, by script."""
    chunks = text.str.extract_all(r"\S+").explode().drop_nulls()
    if not len(chunks):
        return "word"
    clinging = chunks.str.contains(r"\p{L}[,;:!?，。！？、；：،؟।]").sum() / len(chunks)
    if share_unspaced(text) > 0.5:
        return "whitespace" if clinging < 0.01 and chunks.str.len_chars().sum() < 4 * len(chunks) else "char"
    return "word" if clinging > 0.005 or text.str.contains(r"\p{L}[.]\s*$").sum() > 0.2 * len(text) else "whitespace"
