"""Text as the tokens of a language model. Whatever can be done once per distinct chunk of text is."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from seqloom.corpus import tokenizers
from seqloom.corpus.lines import is_blank, read_lines
from seqloom.corpus.sentences import Column, Sentences
from seqloom.corpus.shards import plain_text
from seqloom.corpus.tokenizers import END, START
from seqloom.models import ragged
from seqloom.models.interning import intern
from seqloom.models.kernels import Flags, Ints
from seqloom.settings.data import Recipe
from seqloom.settings.errors import InputError

Texts = Sequence[str] | Sequence[Sequence[str]] | pl.DataFrame | Path | Sentences
"""Lines of text, lists of tokens, a frame with either as its column `text` or `tokens`, or the path of a text file."""

_FEW_CHUNKS = 500  # below this, Python numbers their pieces sooner than Polars starts to
_WIDE_SPACE = re.compile("[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")


def prepare(texts: Texts, recipe: Recipe, segment: tokenizers.Segment | None = None) -> Sentences:
    """Normalizes and cuts text as the recipe says. Lists of tokens are only normalized."""
    if isinstance(texts, Sentences):
        return texts
    if isinstance(texts, str | Path):
        texts = as_frame(texts, recipe.layout.encoding)
    texts = texts if isinstance(texts, pl.DataFrame | list) else list(texts)
    if segment is None and recipe.tokenizer in ("whitespace", "word") and (joined := _joined(texts)) is not None:
        return _by_chunk(joined, recipe)
    frame = as_frame(texts, recipe.layout.encoding)
    if recipe.tokenizer == "subword" and segment:  # which normalizes, and cuts gold tokens too
        return Sentences.of(segment(plain_text(frame).to_list()))
    frame = tokenizers.segmented(frame, segment)
    return Sentences.from_frame(frame.select(tokens=tokenizers.model_tokens(frame, recipe)))


def as_frame(texts: Texts, encoding: str) -> pl.DataFrame:
    if isinstance(texts, Path):
        blocks = (lines.filter(~is_blank()).select("text") for lines in read_lines(texts, encoding))
        return pl.concat([pl.DataFrame(schema={"text": pl.String}), *blocks])
    if isinstance(texts, str | Sentences):
        raise InputError("Give a list of lines or a pathlib.Path, not one string.")
    return texts if isinstance(texts, pl.DataFrame) else _from_lines(list(texts))


def _from_lines(lines: Sequence[str] | Sequence[Sequence[str]]) -> pl.DataFrame:
    if all(isinstance(line, str) for line in lines):
        return pl.DataFrame({"text": lines}, {"text": pl.String})
    if any(isinstance(line, str) for line in lines):
        raise InputError("Give lines of text or lists of tokens, not both at once.")
    return pl.DataFrame({"tokens": [*map(list, lines)]}, {"tokens": pl.List(pl.String)})


def _joined(texts: Sequence[str] | Sequence[Sequence[str]] | pl.DataFrame) -> bytes | None:
    """The lines as one piece of UTF-8, if they are lines of text with no line feed of their own."""
    if isinstance(texts, pl.DataFrame):
        joined = None if "tokens" in texts else texts["text"].str.join("\n").cast(pl.Binary)[0]
    else:
        try:
            joined = b"\n".join(map(str.encode, texts))  # type: ignore[arg-type]
        except TypeError:
            joined = None
        except UnicodeEncodeError:
            raise InputError("The text holds half a surrogate pair, which is no character. Decode it anew.") from None
    return joined if joined is not None and joined.count(b"\n") == len(texts) - 1 else None


def _by_chunk(joined: bytes, recipe: Recipe) -> Sentences:
    chunks, ids, offsets = intern(joined)
    words, spelt = Column(chunks, ids), " ".join(chunks)
    is_spaced = spelt.isascii() or not _WIDE_SPACE.search(spelt)
    if not (recipe.tokenizer == "whitespace" and is_spaced and tokenizers.is_normal(spelt, recipe.normalize)):
        pieces = tokenizers.normalize(pl.col("text"), recipe.normalize).str.extract_all(
            tokenizers.PATTERNS[recipe.tokenizer]
        )
        words, offsets = _in_pieces(words, offsets, pieces)
        spelt = " ".join(words.values)
    return _unframed(words, offsets) if START in spelt or END in spelt else Sentences(words, offsets)


def cut_further(sentences: Sentences, wanted: Flags) -> Sentences:
    """With each of the wanted distinct words cut by the `word` rule, as `bark,` into `bark` and `,`."""
    pieces = pl.col("text").str.extract_all(tokenizers.PATTERNS["word"])
    pieces = pl.when(pl.lit(pl.Series(wanted))).then(pieces).otherwise(pl.concat_list("text"))
    return Sentences(*_in_pieces(sentences.words, sentences.offsets, pieces))


def _in_pieces(words: Column, offsets: Ints, pieces: pl.Expr) -> tuple[Column, Ints]:
    """`pieces` cuts a `text`, and is asked once per distinct word."""
    frame = pl.DataFrame({"text": words.values}, {"text": pl.String}).select(tokens=pieces)
    cut = Sentences.of(frame["tokens"].to_list()) if len(frame) < _FEW_CHUNKS else Sentences.from_frame(frame)
    positions, bounds = ragged.take_rows(cut.offsets, words.ids)
    return Column(cut.words.values, cut.words.ids[positions]), bounds[offsets]


def _unframed(words: Column, offsets: Ints) -> Sentences:
    """Without the marks that frame a line, as in `<s> … </s>`."""
    framing = np.zeros(len(words.ids), np.bool_)
    for mark, places in ((START, ragged.firsts(offsets)), (END, ragged.lasts(offsets))):
        framing[places] |= words.test(mark.__eq__)[places]
    return Sentences(words.take(np.flatnonzero(~framing)), ragged.offsets_of(~framing)[offsets])
