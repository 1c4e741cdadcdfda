"""What an HMM observes: a known word, or the shape and the longest known suffix of an unknown one."""

import re
from functools import cached_property

import numpy as np
import polars as pl

from seqloom.corpus.sentences import Column, Sentences
from seqloom.models import ragged
from seqloom.models.kernels import Ints
from seqloom.predictors.saved import Bundle

_WORD, _SIGNATURE = "=", "~"  # the first character of a symbol's name
_FIRST = "^"  # marks a word that opens its sentence with a capital, where the capital says little
_DIGIT, _LETTER = re.compile(r"\d"), re.compile(r"[^\W\d_]")


def observed(sentences: Sentences) -> Column:
    words, firsts = sentences.words, ragged.firsts(sentences.offsets)
    openers = Column.of([words.values[word] for word in words.ids[firsts].tolist()])
    names = [(_FIRST if word[:1].isupper() else _WORD) + word for word in openers.values]
    ids = words.ids.copy()
    ids[firsts] = len(words.values) + openers.ids
    return Column([*(_WORD + word for word in words.values), *names], ids)


def case_variants(name: str) -> list[str]:
    """Other ways to write the same word."""
    word = name[1:]
    plain = [_WORD + form for form in (word, word.lower(), word.capitalize(), word.upper())]
    return plain + [_FIRST + form[1:] for form in plain if form[1:2].isupper()]


def casing(name: str) -> str:
    word = name[1:]
    case = "A" if word.isupper() and len(word) > 1 else "a" if not word[:1].isupper() else "C"
    return name[0] + case


def signatures(name: str, longest: int) -> list[str]:
    """Ever closer descriptions of a word: any word, its shape, then its shape with each suffix."""
    word = name[1:]
    marks = "d" * bool(_DIGIT.search(word)) + "-" * ("-" in word) + "." * (not _LETTER.search(word))
    shape, ending = f"{_SIGNATURE}{casing(name)}{marks} ", _DIGIT.sub("0", word.lower())
    return [_SIGNATURE, shape, *(shape + ending[-size:] for size in range(1, min(longest, len(ending)) + 1))]


class Symbols:
    def __init__(self, names: list[str], suffix_length: int) -> None:
        self.names, self.suffix_length = names, suffix_length

    @cached_property
    def _index(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    def _number(self, name: str) -> int:
        if name in self._index:
            return self._index[name]
        return next(self._index[own] for own in reversed(signatures(name, self.suffix_length)) if own in self._index)

    def encode(self, sentences: Sentences) -> Ints:
        words = observed(sentences)
        return np.array(list(map(self._number, words.values)), np.int32)[words.ids]

    def column(self, sentences: Sentences) -> Column:
        used, ids = np.unique(self.encode(sentences), return_inverse=True)
        return Column([self.names[symbol] for symbol in used.tolist()], ids)

    def to_bundle(self) -> Bundle:
        return Bundle({"suffix_length": self.suffix_length}, tables={"symbols": pl.DataFrame({"symbol": self.names})})

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "Symbols":
        return cls(bundle.tables["symbols"]["symbol"].to_list(), bundle.facts["suffix_length"])
