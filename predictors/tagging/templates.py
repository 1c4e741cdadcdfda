"""Feature templates as data. `suffix3[0]` and `lower[-1] feature1[0]` each give every token one attribute."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqloom.corpus.sentences import Column
from seqloom.models import ragged
from seqloom.models.kernels import Ints
from seqloom.models.keys import Keys, template_keys, view_keys
from seqloom.settings.errors import InputError
from seqloom.settings.taggers import TEMPLATE_PART

WORDS = "words"
_BLOCK_TOKENS = 700
_PLAIN_QUOTES = dict(zip("‘’“”", "''\"\"", strict=True))
_RENDERINGS = {"word": 0, "lower": 1, "prefix": 1, "suffix": 1, "shape": 2, "short_shape": 2, "kind": 3}
_spellings = np.zeros((0x110000, 4), np.int32)  # code point + 1 of each rendering, filled as characters turn up


def render(character: str) -> str:
    """A character as it is, in lower case with digits as 0, as its shape, and as its kind."""
    plain, category = _PLAIN_QUOTES.get(character, character), unicodedata.category(character)
    shape = {"Lu": "X", "Lt": "X", "Ll": "x", "Nd": "d", "Mn": "m", "Mc": "m"}.get(category, plain)
    if category in ("Lo", "Lm"):  # no case: a numeral, or the initial of the script
        shape = "n" if character.isnumeric() else unicodedata.name(character, "?")[0]
    kind = "O" if category == "Lo" else category[0].replace("S", "P")
    return character + ("0" if category == "Nd" else plain.lower()[0]) + shape + kind


def spell(strings: list[str]) -> tuple[Ints, Ints]:
    """The renderings (characters, 4) of all the strings' characters, and the strings' offsets."""
    codes = np.frombuffer("".join(strings).encode("utf-32-le", "surrogatepass"), np.uint32)
    if not (found := _spellings.take(codes, axis=0)).all():
        for code in np.unique(codes[found[:, 0] == 0]).tolist():
            _spellings[code] = [ord(form) + 1 for form in render(chr(code))]
        found = _spellings.take(codes, axis=0)
    return found, ragged.offsets_of(np.fromiter(map(len, strings), np.int64, len(strings)))


class View(NamedTuple):
    rendering: int
    collapses: bool
    taken: int

    @classmethod
    def named(cls, name: str) -> "View":
        kind = name.rstrip("0123456789")
        taken = int(name.removeprefix(kind) or 0) * (-1 if kind == "suffix" else 1)
        return cls(_RENDERINGS[kind], kind in ("short_shape", "kind"), taken)

    def of(self, string: str) -> str:
        """What the key of this view stands for."""
        taken = string[self.taken :] if self.taken <= 0 else string[: self.taken]
        rendered = "".join(render(character)[self.rendering] for character in taken)
        return re.sub(r"(?s)(.)\1+", r"\1", rendered) if self.collapses else rendered


class Part(NamedTuple):
    column: str
    view: View
    distance: int


def _parse(template: str) -> list[Part]:
    matches = filter(None, map(TEMPLATE_PART.fullmatch, template.split()))
    return [Part(m["column"] or WORDS, View.named(m["view"] or m["inner"] or "word"), int(m["at"])) for m in matches]


class Templates:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(dict.fromkeys(" ".join(name.split()) for name in names))
        self.parts = [_parse(name) for name in self.names]
        flat = [(template, part) for template, parts in enumerate(self.parts) for part in parts]
        self.columns = list(dict.fromkeys([WORDS, *(part.column for _, part in flat)]))
        views = {name: list(dict.fromkeys(p.view for _, p in flat if p.column == name)) for name in self.columns}
        self._views = [np.array(own, np.int64).reshape(-1, 3) for own in views.values()]
        pairs = [(name, view) for name, own in views.items() for view in own]
        places = [(self.columns.index(name), views[name].index(view)) for name, view in pairs]
        table = [(template, pairs.index(part[:2]), part.distance) for template, part in flat]
        self._tables = np.array(places, np.int64).reshape(-1, 2), np.array(table, np.int64).reshape(-1, 3)
        digests = (hashlib.sha256(name.encode()).digest()[:8] for name in self.names)
        self._salts = np.frombuffer(b"".join(digests), "<u8").copy()

    def __len__(self) -> int:
        return len(self.names)

    def bind(self, columns: Mapping[str, Column], offsets: Ints) -> "Extraction":
        """Computes each view once per distinct string."""
        if missing := [name for name in self.columns if name not in columns]:
            raise InputError(
                f"A template reads '{missing[0]}', which is no view or column. Columns: {', '.join(columns)}."
            )
        used = [columns[name] for name in self.columns]
        by_string = np.empty((sum(len(column.values) for column in used), max(map(len, self._views))), np.uint64)
        strings, first = np.empty((len(used), offsets[-1]), np.int32), 0
        for column, views, row in zip(used, self._views, strings, strict=True):
            view_keys(*spell(column.values), views, by_string[first:])
            np.add(column.ids, first, out=row)
            first += len(column.values)
        return Extraction(by_string, strings, offsets, *self._tables, self._salts)

    def describe(self, template: int, columns: Mapping[str, Column], offsets: Ints, token: int) -> str:
        """A token's attribute in words, such as `suffix3[0]=ing`."""
        sentence = np.searchsorted(offsets, token, side="right")
        first, last, values = offsets[sentence - 1], offsets[sentence], []
        for name, view, distance in self.parts[template]:
            at, column = token + distance, columns[name]
            values.append("<s>" if at < first else "</s>" if at >= last else view.of(column.values[column.ids[at]]))
        return f"{self.names[template]}={' '.join(values)}".removesuffix("=" * (not values))


class Extraction(NamedTuple):
    by_string: Keys
    strings: Ints
    offsets: Ints
    views: Ints
    parts: Ints
    salts: Keys

    def blocks(self, first: int = 0, last: int | None = None) -> Iterator[tuple[slice, Keys]]:
        """The keys (templates, tokens) of sentences first:last, in blocks that fit the cache, with their tokens."""
        offsets = self.offsets[first : None if last is None else last + 1]
        is_small = offsets[-1] - offsets[0] <= _BLOCK_TOKENS
        for start, stop in pairwise(
            [0, len(offsets) - 1] if is_small else ragged.blocks(offsets - offsets[0], _BLOCK_TOKENS)
        ):
            keys = template_keys(
                self.by_string, self.strings, offsets[start : stop + 1], self.views, self.parts, self.salts
            )
            yield slice(offsets[start], offsets[stop]), keys
