"""Raw text as the characters that a segmenter or a cutter labels, and the tokens that their labels make."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from seqloom.corpus import tokenizers
from seqloom.corpus.phrases import PIECE, Phrases
from seqloom.corpus.schemes import Spans
from seqloom.corpus.sentences import Column, Sentences
from seqloom.models import ragged
from seqloom.models.kernels import Flags, Ints
from seqloom.predictors.saved import Bundle

_NOT_SPACES = "\x1c\x1d\x1e\x1f"  # white space to Python alone
_SENTENCE_END = r"^(?:[.!?。！？…؟।]+|\S+[.!?])$"
_CLOSER = r"^(?:[\p{Pe}\p{Pf}.!?。！？]+)$"


class Cuts(NamedTuple):
    """Tokens of raw texts."""

    sentences: Sentences
    inputs: Ints  # text i is the sentences inputs[i]:inputs[i + 1]
    starts: Ints  # where each token starts and ends in its own text
    ends: Ints

    def by_input(self) -> list[list[str]]:
        tokens = self.sentences.words.strings()
        return [tokens[first:last] for first, last in pairwise(self.sentences.offsets[self.inputs].tolist())]


class Bonds(NamedTuple):
    """Per character: whether a token must open there, whether none may, and whether no sentence may."""

    must_open: Flags
    must_join: Flags
    same_sentence: Flags


class Cutting(ABC):
    """A model that can be another's tokenizer."""

    @abstractmethod
    def cut(self, characters: "Characters", bonds: Bonds) -> Cuts: ...

    @abstractmethod
    def to_bundle(self) -> Bundle: ...

    def segment(self, texts: list[str]) -> list[list[str]]:
        """The tokens of each text."""
        characters = Characters.of(texts)
        return self.cut(characters, characters.bonds()).by_input()


def is_space(character: str) -> bool:
    return character.isspace() and character not in _NOT_SPACES


def squeezed(text: str) -> str:
    """Without white space."""
    return "".join(text.split()) if text.isprintable() else "".join(own for own in text if not is_space(own))


@dataclass(frozen=True)
class Characters:
    texts: Sequence[str]
    joined: str
    origins: Ints  # where each text starts in `joined`
    positions: Ints  # where each character that is not white space stands in `joined`
    column: Column
    offsets: Ints  # text i has the characters offsets[i]:offsets[i + 1]

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Characters":
        joined = "\n".join(texts)
        every = Column.of_characters(joined)
        positions = np.flatnonzero(~every.test(is_space))
        origins = ragged.offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
        return cls(texts, joined, origins, positions, every.take(positions), np.searchsorted(positions, origins))

    @cached_property
    def after_space(self) -> Flags:
        return np.diff(self.positions, prepend=-2) > 1

    def places(self) -> Ints:
        """Where each character stands in its own text."""
        return self.positions - np.repeat(self.origins[:-1], np.diff(self.offsets))

    def bonds(self, matches: Spans | None = None, whole: bool = True) -> Bonds:
        """White space separates, and a combining mark clings. A match is cut out, if `whole` in one piece."""
        clings = self.column.test(lambda own: unicodedata.category(own)[0] == "M" or own == "\u200d")
        must_open, inside = np.append(self.after_space, True), np.zeros_like(clings)
        if matches:
            inside[ragged.ranges(matches.starts + 1, matches.ends - matches.starts - 1)[0]] = True
            must_open[matches.starts] = must_open[matches.ends] = True
        must_open = must_open[:-1] & ~(inside & whole)
        return Bonds(must_open, (clings | (inside & whole)) & ~must_open, inside)

    def _openings(self, pattern: str) -> tuple[pl.Series, Ints]:
        """The matches of a pattern that covers all characters, and the character at which each opens."""
        pieces = pl.Series(self.texts, dtype=pl.String).str.extract_all(pattern).explode()
        return pieces, ragged.offsets_of(pieces.str.len_chars().to_numpy())

    def find(self, dictionary: Phrases) -> Spans:
        """A dictionary's matches, as ranges of characters. None spans more gaps than its entry has."""
        pieces, bounds = self._openings(PIECE)
        starts, ends, entries = dictionary.find_entries(
            Column.from_series(pieces), np.searchsorted(bounds, self.offsets)
        )
        starts, ends, gaps = bounds[starts], bounds[ends], np.cumsum(self.after_space)
        allowed = np.array([len(entry.split()) - 1 for entry in entries.values], np.int64)[entries.ids]
        kept = np.flatnonzero(gaps[ends - 1] - gaps[starts] <= allowed)
        return Spans(starts[kept], ends[kept], entries.take(kept).mapped(dictionary.entries.__getitem__))

    def cut_by_rule(self, rule: str, bonds: Bonds) -> Cuts:
        opens = np.zeros(len(self.positions), np.bool_)
        opens[self._openings(r"\S" if rule == "char" else tokenizers.PATTERNS[rule])[1][:-1]] = True
        opens = (opens | bonds.must_open) & ~bonds.must_join
        return self.cut(opens, np.zeros_like(opens) if rule == "whitespace" else self.sentence_starts(opens, bonds))

    def sentence_starts(self, opens: Flags, bonds: Bonds) -> Flags:
        """By rule: after closing punctuation, unless a lower-case letter follows or the full stop ends a short form."""
        firsts, starts = np.flatnonzero(opens), np.zeros_like(opens)
        token, spaced = pl.col("token"), pl.col("spaced")
        tokens = pl.DataFrame(
            {"token": pl.Series(self.slices(firsts), dtype=pl.String), "spaced": self.after_space[firsts]}
        )
        abbreviated = (token == ".") & token.shift().str.contains(r"^\p{Lu}\p{Ll}{0,2}$").fill_null(False)
        trails = token.str.contains(_CLOSER) | (token.is_in(['"', "'"]) & ~spaced)
        ended = pl.when(token.str.contains(_SENTENCE_END)).then(~abbreviated).when(~trails).then(False).forward_fill()
        apart = spaced | token.str.contains(rf"^[{tokenizers.UNSPACED}\p{{Pi}}]")
        begins = ended.shift() & ~trails & apart & ~token.str.contains(r"^\p{Ll}")
        starts[firsts] = tokens.select(begins.fill_null(False)).to_series().to_numpy()
        return starts & ~bonds.same_sentence

    def _bounds(self, firsts: Ints) -> tuple[Ints, Ints]:
        return self.positions[firsts], self.positions[np.append(firsts, len(self.positions))[1:] - 1] + 1

    def slices(self, firsts: Ints) -> list[str]:
        return list(map(self.joined.__getitem__, map(slice, *(side.tolist() for side in self._bounds(firsts)))))

    def cut(self, opens: Flags, opens_sentence: Flags) -> Cuts:
        """Tokens and sentences that open at the flagged characters. A text always opens both."""
        opens_sentence = opens_sentence & opens
        opens_sentence[ragged.firsts(self.offsets)] = True
        firsts = np.flatnonzero(opens | opens_sentence)
        offsets = np.append(np.flatnonzero(opens_sentence[firsts]), len(firsts))
        by_input = np.searchsorted(firsts, self.offsets)
        origins = np.repeat(self.origins[:-1], np.diff(by_input))
        starts, ends = (side - origins for side in self._bounds(firsts))
        return Cuts(
            Sentences(Column.of(self.slices(firsts)), offsets), np.searchsorted(offsets, by_input), starts, ends
        )


def allowed_roles(bonds: Bonds, opens_token: Flags) -> Flags:
    """(characters, states), for states of which `opens_token` says whether they start a token."""
    return ~np.where(opens_token, bonds.must_join[:, None], bonds.must_open[:, None])


def spelt_out(sentences: Sentences) -> Sentences:
    """Words as their characters, labelled B, M, E or S."""
    words = sentences.words.mapped(squeezed)
    letters = Column.of_characters("".join(words.values))
    sizes = np.fromiter(map(len, words.values), np.int64)
    positions, bounds = ragged.take_rows(ragged.offsets_of(sizes), words.ids)
    return Sentences(letters.take(positions), bounds[sentences.offsets], Column([*"BMES"], roles_between(bounds)))


def roles_between(bounds: Ints) -> Ints:
    """0, 1, 2 or 3 for each character that begins, continues, ends or is the whole of a token."""
    opens = np.zeros(bounds[-1] + 1, np.int32)
    opens[bounds] = 1
    return np.array([1, 2, 0, 3], np.int32).take(np.asarray(2 * opens[:-1] + opens[1:], np.int32))
