"""Finds the entries of a dictionary or gazetteer among tokens."""

import re
from collections.abc import Mapping
from itertools import accumulate
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from seqloom.corpus.lines import is_blank, read_lines
from seqloom.corpus.schemes import Spans
from seqloom.corpus.sentences import Column, Ints
from seqloom.corpus.tokenizers import UNSPACED, normalize
from seqloom.settings.data import Normalization
from seqloom.settings.errors import InputError

PIECE = rf"[\w&&[^{UNSPACED}]]+|\S"  # no entry starts or ends inside one of these


def read_phrases(path: str | PathLike[str], encoding: str = "utf-8") -> dict[str, str]:
    """An entry a line, and after a tab its label, if it has one."""
    entries: dict[str, str] = {}
    for block in read_lines(Path(path).expanduser(), encoding):
        for line, text in block.filter(~is_blank()).iter_rows():
            phrase, *rest = re.split(r"\s*\t\s*", text.strip())
            if len(rest) > 1:
                raise InputError.at(path, line, "there is more than one tab. Write the entry, a tab and its label.")
            entries[phrase] = "".join(rest)
    return entries


class Phrases:
    """Entries and tokens are compared piece by piece, so `AT&T` is found however the text was cut."""

    def __init__(self, entries: Mapping[str, str], normalize: Normalization) -> None:
        self.entries, self.normalize = entries, normalize
        self.forms = {form: phrase for phrase, form in zip(entries, self._forms([*entries]), strict=True) if form}
        self._beginnings = {start for form in self.forms for start in accumulate(form.split(" "), "{} {}".format)}

    def _forms(self, strings: list[str]) -> list[str]:
        normal = normalize(pl.lit(pl.Series(strings, dtype=pl.String)), self.normalize)
        return pl.select(normal.str.extract_all(PIECE).list.join(" ")).to_series().to_list()

    def find(self, words: Column, offsets: Ints) -> Spans:
        """The leftmost longest matches, each with its entry's label."""
        starts, ends, entries = self.find_entries(words, offsets)
        return Spans(starts, ends, entries.mapped(self.entries.__getitem__))

    def find_entries(self, words: Column, offsets: Ints) -> Spans:
        forms, ids = self._forms(words.values), words.ids.tolist()
        candidates = np.flatnonzero(np.array([form in self._beginnings for form in forms], np.bool_)[words.ids])
        limits = offsets[np.searchsorted(offsets, candidates, side="right")]
        matches: list[tuple[int, int, str]] = []
        for start, limit in zip(candidates.tolist(), limits.tolist(), strict=True):
            if matches and start < matches[-1][1]:
                continue
            form, longest = forms[ids[start]], None
            for end in range(start + 1, limit + 1):
                longest = (start, end, self.forms[form]) if form in self.forms else longest
                if end == limit or (form := f"{form} {forms[ids[end]]}") not in self._beginnings:
                    break
            matches += [longest] if longest else []
        starts, ends = np.array([match[:2] for match in matches], np.int64).reshape(-1, 2).T
        return Spans(starts, ends, Column.of([match[2] for match in matches]))
