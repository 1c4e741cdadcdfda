"""Pretrained vectors as word2vec or GloVe text: on each line a word, then its numbers."""

from collections.abc import Collection
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from seqloom.corpus.lines import is_blank, read_lines
from seqloom.settings.errors import InputError


def read_vectors(
    path: Path, limit: int, wanted: Collection[str], only_the_start: bool = False
) -> tuple[list[str], NDArray[np.float32]]:
    """The first `limit` words, and later ones that are `wanted`. A word may hold spaces."""
    size, read, frames, fields = 0, 0, [], pl.col("fields")
    for lines in islice(read_lines(path, "utf-8", 4 << 20), 1 if only_the_start else None):
        rows = lines.filter(~is_blank()).select("line", fields=pl.col("text").str.extract_all(r"[^ \t]+"))
        if not size and len(rows):
            first = rows["fields"][0].to_list()
            is_header = len(first) == 2 and all(map(str.isdecimal, first))
            size, rows = (int(first[1]), rows[1:]) if is_header else (len(first) - 1, rows)
            if size < 1:
                raise InputError.at(path, 1, "there are no numbers after the word. Give word2vec or GloVe text.")
        word = fields.list.head(fields.list.len().clip(size) - size)
        numbers = fields.list.tail(size)
        rows = rows.select("line", word=word.list.join(" "), vector=numbers.cast(pl.List(pl.Float32), strict=False))
        is_finite = pl.col("vector").list.eval(pl.element().is_finite().fill_null(False)).list.all()
        if len(bad := rows.filter((pl.col("word") == "") | ~is_finite)):
            raise InputError.at(path, bad["line"][0], f"expected a word and {size} numbers. Correct the line.")
        frames.append(rows.filter((pl.int_range(pl.len()) < limit - read) | pl.col("word").is_in(list(wanted))))
        read += len(rows)
    if not read:
        raise InputError.at(path, None, "there are no vectors here. Give word2vec or GloVe text.")
    table = pl.concat(frames).unique("word", keep="first", maintain_order=True)
    return table["word"].to_list(), table["vector"].list.to_array(size).to_numpy()
