"""ARPA files, in and out."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from seqloom.corpus.lines import read_lines, writing
from seqloom.corpus.tokenizers import END, START, UNKNOWN
from seqloom.corpus.vocabulary import Vocabulary
from seqloom.models.kernels import Floats, Ints
from seqloom.models.ngrams import arpa_text
from seqloom.models.ngrams.backoff import NEVER, Backoff
from seqloom.settings.data import RULES, Recipe
from seqloom.settings.errors import InputError

PLAIN = Recipe(tokenizer="whitespace").settled()  # how an ARPA file is read unless its header says otherwise
_HEADER = "# seqloom "
_UNLISTED = -100.0  # of an unknown or end mark that a file lacks, as in KenLM
_RECIPE_KEYS = {"tokenizer", "normalize", "context"}


class Arpa(NamedTuple):
    model: Backoff
    vocabulary: Vocabulary
    recipe: Recipe


def write(arpa: Arpa, path: Path) -> None:
    """ARPA cannot spell a space, so a sign that no token has stands for it. A comment records that and the recipe."""
    model, vocabulary, recipe = arpa
    recipe = recipe if recipe.tokenizer in RULES else recipe.but(tokenizer="whitespace")
    spelt = "\0".join([*vocabulary.tokens, START])
    notes = recipe.model_dump(mode="json", include=_RECIPE_KEYS)
    if re.search("[ \t\r\n]", spelt):
        notes["space"] = next(chr(code) for code in range(ord("▁"), 0x110000) if chr(code) not in spelt)
        spelt = re.sub("[ \t\r\n]", notes["space"], spelt)
    is_plain = notes == PLAIN.model_dump(mode="json", include=_RECIPE_KEYS)
    words, sizes = spelt.encode().split(b"\0"), [size for size in model.sizes if size]
    with writing(path) as stream:
        counts = "".join(f"ngram {order}={size}\n" for order, size in enumerate(sizes, 1))
        stream.write(f"{'' if is_plain else _HEADER + json.dumps(notes) + chr(10)}\\data\\\n{counts}".encode())
        for order in range(1, len(sizes) + 1):
            stream.write(f"\n\\{order}-grams:\n".encode())
            for block in arpa_text.section(model, order, words):
                stream.write(block)
        stream.write(b"\n\\end\\\n")


def read(path: Path, encoding: str = "utf-8") -> Arpa:
    reader = _Reader(path)
    for heading, lines in _sections(path, encoding):
        if heading == "\\end\\":
            return reader.finish()
        reader.take(heading, lines)
    cause = (
        "it ends before \\end\\. Copy it again"
        if reader.declared
        else "it is no ARPA file. Give one, or a model's folder"
    )
    raise InputError.at(path, None, f"{cause}.")


def _sections(path: Path, encoding: str) -> Iterator[tuple[str, pl.DataFrame]]:
    """Blocks of lines that are not blank, each with the heading that it stands under."""
    heading = ""
    for lines in read_lines(path, encoding):
        lines = lines.with_columns(pl.col("text").str.strip_chars(" \t")).filter(pl.col("text") != "")
        first = 0
        for row in lines["text"].str.starts_with("\\").arg_true():
            yield heading, lines[first:row]
            heading, first = lines["text"][row], row + 1
        yield heading, lines[first:]


@dataclass
class _Reader:
    path: Path
    notes: dict[str, str] = field(default_factory=dict)
    declared: list[int] = field(default_factory=list)
    unigrams: list[pl.DataFrame] = field(default_factory=list)
    blocks: dict[int, list[tuple[Ints, Floats, Floats]]] = field(default_factory=dict)
    words: pl.Enum | None = None

    def take(self, heading: str, lines: pl.DataFrame) -> None:
        if not heading:
            for line, text in lines.filter(pl.col("text").str.starts_with(_HEADER + "{")).iter_rows():
                try:
                    self.notes = json.loads(text.removeprefix(_HEADER))
                except ValueError:
                    raise InputError.at(self.path, line, "this comment is damaged. Export the model again.") from None
        elif heading == "\\data\\":
            for line, text in lines.iter_rows():
                if not (found := re.fullmatch(rf"ngram\s+{len(self.declared) + 1}\s*=\s*(\d{{1,18}})", text)):
                    raise InputError.at(
                        self.path, line, f"expected 'ngram {len(self.declared) + 1}=COUNT'. Correct the line."
                    )
                self.declared.append(int(found[1]))
        elif heading not in (headings := [f"\\{order}-grams:" for order in range(1, len(self.declared) + 1)]):
            raise InputError.at(
                self.path, None, f"the heading {heading[:40]} is not among those that \\data\\ announces. Correct it."
            )
        elif (order := headings.index(heading) + 1) == 1:
            self.unigrams.append(self._parse(lines, 1))
        else:
            self._take_grams(self._parse(lines, order), order)

    def _parse(self, lines: pl.DataFrame, order: int) -> pl.DataFrame:
        text, fields = pl.col("text").str.replace_all("\t", " ", literal=True), pl.col("fields")
        lines = lines.with_columns(text)
        if lines["text"].str.contains("  ", literal=True).any():
            lines = lines.with_columns(pl.col("text").str.replace_all(" {2,}", " "))
        parts = {
            "log_prob": fields.list.first(),
            "backoff": fields.list.get(order + 1, null_on_oob=True).fill_null("0"),
        }
        numbers = {
            name: own.cast(pl.Float32, strict=False).fill_nan(None).clip(_UNLISTED, -_UNLISTED)
            for name, own in parts.items()
        }
        words = {f"w{place}": fields.list.get(place, null_on_oob=True) for place in range(1, order + 1)}
        rows = lines.with_columns(fields=pl.col("text").str.split(" ")).select(
            "line", **numbers, **words, size=fields.list.len()
        )
        if len(bad := rows.filter(pl.any_horizontal(pl.all().is_null()) | (pl.col("size") > order + 2))):
            cause = f"expected a log-probability, {order} word{'s' * (order > 1)} and perhaps a back-off weight"
            raise InputError.at(self.path, bad["line"][0], f"{cause}. Correct the line.")
        return rows.drop("size")

    def _vocabulary(self) -> pl.DataFrame:
        """The unigrams in the order of their ids: the unknown and end marks, the words, the start mark."""
        if not self.unigrams:
            raise InputError.at(self.path, None, "it has no \\1-grams: section. Give a whole ARPA file.")
        table, word = pl.concat(self.unigrams), pl.col("w1")
        if len(twice := table.filter(~word.is_first_distinct())):
            raise InputError.at(self.path, twice["line"][0], "this word is listed twice. Remove one.")
        unknown = UNKNOWN if UNKNOWN in table["w1"] or UNKNOWN.upper() not in table["w1"] else UNKNOWN.upper()
        marks = pl.DataFrame({"w1": [unknown, END, START], "log_prob": [_UNLISTED, _UNLISTED, NEVER], "backoff": 0.0})
        table = pl.concat([table.drop("line"), marks], how="diagonal_relaxed").unique(
            "w1", keep="first", maintain_order=True
        )
        return table.sort(word.replace_strict([unknown, END, START], [0, 1, 3], default=2), maintain_order=True)

    def _take_grams(self, rows: pl.DataFrame, order: int) -> None:
        self.words = self.words or pl.Enum(self._vocabulary()["w1"])
        ids = rows.select(pl.col(r"^w\d+$").cast(self.words, strict=False).cat.physical().cast(pl.Int32))
        if len(strangers := rows.filter(ids.select(pl.any_horizontal(pl.all().is_null())).to_series())):
            raise InputError.at(self.path, strangers["line"][0], "a word here is not among the 1-grams. Add it there.")
        self.blocks.setdefault(order, []).append(
            (ids.to_numpy(), rows["log_prob"].to_numpy(), rows["backoff"].to_numpy())
        )

    def finish(self) -> Arpa:
        unigrams = self._vocabulary()
        tables: list[Ints] = []
        log_probs, backoffs = ([unigrams[name].to_numpy().astype(np.float32)] for name in ("log_prob", "backoff"))
        for order, declared in enumerate(self.declared, 1):
            blocks = self.blocks.pop(order, [])
            if (found := sum(len(own[0]) for own in blocks) if order > 1 else sum(map(len, self.unigrams))) != declared:
                raise InputError.at(
                    self.path, None, f"it announces {declared:,} {order}-grams and holds {found:,}. Correct the count."
                )
            if order > 1:
                empty = np.empty((0, order), np.int32), np.empty(0, np.float32), np.empty(0, np.float32)
                ids, listed, weights = map(np.concatenate, zip(empty, *blocks, strict=True))
                kept = (ids[:, 1:] != len(unigrams) - 1).all(axis=1)  # some tools list `</s> <s>`, which no text has
                tables.append(ids[kept])
                log_probs.append(listed[kept])
                backoffs.append(weights[kept])
        tokens = pl.concat([pl.Series([UNKNOWN]), unigrams["w1"][1:-1]])
        space = self.notes.pop("space", None)
        tokens = tokens.str.replace_all(str(space), " ", literal=True) if space else tokens
        vocabulary = Vocabulary(pl.DataFrame({"token": tokens}).with_columns(count=pl.lit(0, pl.Int64)))
        recipe = Recipe.parse(
            PLAIN.model_dump(include=_RECIPE_KEYS) | {key: self.notes[key] for key in _RECIPE_KEYS & self.notes.keys()}
        )
        return Arpa(Backoff.from_tables(tables, log_probs, backoffs), vocabulary, recipe)
