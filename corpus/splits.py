"""Holds out dev and test data, by a hash that no release changes.

A sentence's place in [0, 1) depends on its text alone, without labels, case or spacing. Dev is the low end and test
the high end. As a corpus grows the ends only shrink, so no training sentence ever moves into dev or test.
"""

import unicodedata
import zlib
from dataclasses import dataclass

import numpy as np
import polars as pl

from seqloom.settings.data import SplitSettings

SPLITS = ("train", "dev", "test")
_WIDE_SPACES = "\x85\u1680\u2028\u2029"  # NFKC has made plain spaces of the others
_BLOCK_CHARACTERS = 2000  # the mean length of a block of running text


@dataclass(frozen=True)
class Holdout:
    dev: float = 0.0
    test: float = 0.0
    in_blocks: bool = False


def held_out_share(characters: int, settings: SplitSettings) -> float:
    """Halves in steps, so that a little new data leaves the stored shards valid."""
    share = settings.share
    while share * characters > settings.max_characters:
        share /= 2
    return share


def _folded(line: str) -> bytes:
    line = unicodedata.normalize("NFKC", line).lower()
    for space in _WIDE_SPACES:
        line = line.replace(space, "")
    return line.encode()


def text_keys(text: pl.Series) -> pl.Series:
    """64 bits per sentence: CRC-32 and Adler-32 of its bare text, mixed by SplitMix64's finalizer."""
    lines = text.str.replace_all("\n", " ", literal=True).to_list()
    joined = b"\n".join(own.encode().lower() if own.isascii() else _folded(own) for own in lines)
    bare = joined.translate(None, b" \t\r\f\v").split(b"\n")[: len(text)]
    high, low = (np.fromiter(map(checksum, bare), np.uint64, len(bare)) for checksum in (zlib.crc32, zlib.adler32))
    keys = high << np.uint64(32) | low
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
    return pl.Series("key", keys)


def assign(text: pl.Series, holdout: Holdout) -> pl.DataFrame:
    """The `split` and `key` of each sentence. In running text, a block goes where its first sentence does."""
    key = pl.col("key")
    place = (key // 2**32).cast(pl.Float64) / 2**32
    if holdout.in_blocks:
        opens_block = (key % _BLOCK_CHARACTERS) < pl.col("characters")
        place = pl.when(opens_block).then(place).forward_fill().fill_null(0.5)
    split = pl.when(place < holdout.dev).then(pl.lit("dev")).when(place >= 1 - holdout.test).then(pl.lit("test"))
    sentences = pl.DataFrame(
        {"key": text_keys(text), "characters": text.str.len_chars() - text.str.count_matches(" ", literal=True)}
    )
    return sentences.select(split=split.otherwise(pl.lit("train")).cast(pl.Enum(SPLITS)), key=key)
