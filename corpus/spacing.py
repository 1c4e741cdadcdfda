"""Joins tokens into text."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqloom.corpus.sentences import Column, Sentences
from seqloom.corpus.tokenizers import UNSPACED

Flags = NDArray[np.bool_]
_WIDE = rf"[{UNSPACED}\u3001-\u303f\uff00-\uffef]"
_CLINGS_LEFT = r"^(?:[.,;:!?%…،؟।\p{Pe}\p{Pf}]+|''|(?i:['’](?:s|re|ve|ll|d|m)?|n['’]t))$"
_CLINGS_RIGHT = r"^(?:[\p{Ps}\p{Pi}\p{Sc}¿¡#]|``?|\p{L}{1,2}['’])$"


def gaps_before(sentences: Sentences, natural: bool) -> Flags:
    """Whether a space goes before each token: not in scripts without spaces, and if `natural` not at punctuation."""
    words = pl.Series(sentences.words.values, dtype=pl.String)

    def matching(pattern: str) -> Flags:
        return words.str.contains(pattern).to_numpy()[sentences.words.ids]

    clings_left, clings_right = matching(f"^{_WIDE}"), matching(f"{_WIDE}$")
    if natural:
        quotes = matching('^"$')
        before = np.cumsum(quotes, dtype=np.int64) - quotes.astype(np.int64)
        closes = (before - np.repeat(np.append(before, 0)[sentences.offsets[:-1]], np.diff(sentences.offsets))) % 2 == 1
        clings_left |= matching(_CLINGS_LEFT) | (quotes & closes)
        clings_right |= matching(_CLINGS_RIGHT) | (quotes & ~closes)
    gaps = ~(clings_left | np.roll(clings_right, 1))
    gaps[sentences.offsets[sentences.offsets < len(gaps)]] = False
    return gaps


def join_tokens(sentences: Sentences, gaps: Flags) -> list[str]:
    values = sentences.words.values
    pieces = Column([*values, *(" " + value for value in values)], sentences.words.ids + len(values) * gaps)
    return list(map("".join, sentences.nested(pieces.strings())))
