"""The columns that templates read, and the templates used by default."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from seqloom.corpus.columns import feature_name
from seqloom.corpus.phrases import Phrases, read_phrases
from seqloom.corpus.sentences import Column, Sentences
from seqloom.models import ragged
from seqloom.models.keys import KeyIndex
from seqloom.predictors.saved import Bundle
from seqloom.predictors.tagging.lexicon import LEXICON_TEMPLATES, Lexicon
from seqloom.predictors.tagging.symbols import Symbols
from seqloom.predictors.tagging.templates import WORDS, Templates
from seqloom.settings.data import Normalization, Recipe
from seqloom.settings.taggers import FeatureSettings


def grams(view: str, size: int, first: int, last: int) -> list[str]:
    """Every run of `size` neighbours between two distances."""
    return [" ".join(f"{view}[{at}]" for at in range(start, start + size)) for start in range(first, last - size + 2)]


WORD_TEMPLATES = [
    *("bias", "word[0]", "shape[0]", "lower[-1] lower[1]"),
    *grams("lower", 1, -2, 2),
    *grams("lower", 2, -1, 1),
    *(f"prefix{size}[0]" for size in range(1, 5)),
    *(f"suffix{size}[0]" for size in range(1, 6)),
    *("suffix3[-1]", "suffix3[1]", "suffix1[-1]", "suffix1[1]", "prefix1[-1]", "prefix1[1]"),
    *grams("short_shape", 1, -1, 1),
    *grams("short_shape", 2, -1, 1),
    *grams("short_shape", 3, -2, 2),
    *("lower[-1] short_shape[0]", "short_shape[0] lower[1]", "lower[-1] suffix2[0]", "suffix2[0] lower[1]"),
]
CHARACTER_TEMPLATES = [
    *("bias", "lower[-1] lower[1]"),
    *grams("lower", 1, -2, 2),
    *grams("lower", 2, -2, 2),
    *grams("shape", 3, -1, 1),
    *grams("shape", 5, -2, 2),
    *("shape[-1] lower[0]", "lower[0] shape[1]"),
]


def are_characters(sentences: Sentences) -> bool:
    lengths = np.fromiter(map(len, sentences.words.values), np.int64)
    return bool(sentences.words.counts()[lengths == 1].sum() > 0.95 * sentences.tokens)


def _column_templates(name: str) -> list[str]:
    beside_words = [f"lower[0] {name}[{at}]" for at in (-1, 0, 1)] + [f"lower[{at}] {name}[0]" for at in (-1, 1)]
    return [*grams(name, 1, -2, 2), *grams(name, 2, -2, 2), *grams(name, 3, -2, 2), *beside_words]


@dataclass
class Features:
    templates: Templates
    gazetteers: dict[str, Phrases] = field(default_factory=dict)
    symbols: Symbols | None = None  # of the HMM that this model was made from
    lexicon: Lexicon | None = None  # of a segmenter

    @classmethod
    def plan(cls, settings: FeatureSettings, train: Sentences, recipe: Recipe, parent: "Features | None") -> "Features":
        """With a parent, its templates and columns stay, so that all of its weights keep their meaning."""
        gazetteers = dict(parent.gazetteers) if parent else {}
        for number, path in enumerate(settings.gazetteers, 1):
            gazetteers[f"gazetteer{number}"] = Phrases(read_phrases(path), recipe.normalize.but(lowercase=True))
        names = settings.templates
        if names is None:
            names = [*(CHARACTER_TEMPLATES if are_characters(train) else WORD_TEMPLATES)]
            names += LEXICON_TEMPLATES if recipe.task == "segment" else []
            names += [own for number in range(len(train.features)) for own in _column_templates(feature_name(number))]
            names += [own for name in gazetteers for own in (*grams(name, 1, -1, 1), f"{name}[0] short_shape[0]")]
        inherited = parent.templates.names if parent else []
        return cls(
            Templates([*inherited, *names, *settings.extra_templates] or ["bias"]),
            gazetteers,
            parent.symbols if parent else None,
        )

    def notes(self, train: Sentences) -> list[str]:
        """A gazetteer in the wrong form matches nothing, and would otherwise go unnoticed."""
        notes = []
        for name, phrases in self.gazetteers.items():
            found = phrases.find_entries(train.words, train.offsets)
            used = f"{len(found.types.values):,} of {len(phrases.entries):,} entries"
            hint = " Write an entry a line, and any type after a tab." * (not len(found.starts))
            notes.append(f"{name}: {used} occur in the training data, {len(found.starts):,} times.{hint}")
        return notes

    def columns(self, sentences: Sentences) -> dict[str, Column]:
        columns = {WORDS: sentences.words} | {feature_name(n): column for n, column in enumerate(sentences.features)}
        columns |= {name: _match_column(phrases, sentences) for name, phrases in self.gazetteers.items()}
        columns |= self.lexicon.columns(sentences.words, sentences.offsets) if self.lexicon else {}
        return columns | ({"symbol": self.symbols.column(sentences)} if self.symbols else {})

    def to_bundle(self) -> Bundle:
        gazetteers = {name: phrases.normalize.model_dump() for name, phrases in self.gazetteers.items()}
        tables = {
            name: pl.DataFrame(list(phrases.entries.items()), {"phrase": pl.String, "type": pl.String}, orient="row")
            for name, phrases in self.gazetteers.items()
        }
        arrays = {"lexicon": self.lexicon.index.keys} if self.lexicon else {}
        own = Bundle({"templates": self.templates.names, "gazetteers": gazetteers}, arrays, tables)
        return own | self.symbols.to_bundle() if self.symbols else own

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "Features":
        gazetteers = {
            name: Phrases(dict(bundle.tables[name].iter_rows()), Normalization.parse(normalize))
            for name, normalize in bundle.facts["gazetteers"].items()
        }
        symbols = Symbols.from_bundle(bundle) if "symbols" in bundle.tables else None
        lexicon = Lexicon(KeyIndex(bundle.arrays["lexicon"])) if "lexicon" in bundle.arrays else None
        return cls(Templates(bundle.facts["templates"]), gazetteers, symbols, lexicon)


def _match_column(phrases: Phrases, sentences: Sentences) -> Column:
    """Each token's role in the longest phrase around it, with that phrase's type."""
    starts, ends, types = phrases.find(sentences.words, sentences.offsets)
    ids, lengths = np.zeros(sentences.tokens, np.int32), ends - starts
    ids[ragged.ranges(starts, lengths)[0]] = np.repeat(4 * types.ids + 2, lengths)
    ids[ends - 1] = 4 * types.ids + 3
    ids[starts] = 4 * types.ids + np.where(lengths == 1, 4, 1)
    return Column(["O", *(f"{role}-{kind}".rstrip("-") for kind in types.values for role in "BIES")], ids)
