"""Learns from a corpus where its tokens and sentences start, so that raw text can be cut the same way."""

import re
from collections import Counter
from typing import Any, Self

import numpy as np
import polars as pl

from seqloom.corpus import tokenizers
from seqloom.corpus.sentences import Column, Sentences
from seqloom.models import chain, ragged
from seqloom.predictors.base import Job, Predictor
from seqloom.predictors.evaluation import Evaluation
from seqloom.predictors.saved import Bundle
from seqloom.predictors.tagging import metrics
from seqloom.predictors.tagging.alignment import Alignment, align
from seqloom.predictors.tagging.characters import Bonds, Characters, Cuts, Cutting, allowed_roles, roles_between
from seqloom.predictors.tagging.features import CHARACTER_TEMPLATES, grams
from seqloom.predictors.tagging.sparse import Fit, Observed, SparseModel
from seqloom.predictors.tagging.templates import WORDS, Templates
from seqloom.settings.data import Normalization
from seqloom.settings.taggers import LinearSettings

# States: a character begins, continues, ends or is a token; then begins or is a token that opens a sentence.
_OPENS = np.array([True, False, False, True, True, True])
_CLOSES = np.array([False, False, True, True, False, True])
_OPENS_SENTENCE = np.arange(6) >= 4
_BARRIER = np.where(np.append(_CLOSES, True)[:, None] == np.append(_OPENS, True), 0.0, -np.inf)

SETTINGS = LinearSettings(epochs=4, dropout=0.15, margin=1.0, learning_rate=0.2, prune=0.03)
_FEWEST_TOKENS = 2000  # with less to learn from, the rule cuts better
_MOST_CHARACTERS = 1_500_000
_PARAGRAPH = 5  # sentences that are joined for training
_REACH = 12  # characters seen of a chunk, on either side
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_SPACED_TEMPLATES = [
    *("left[0]", "left.lower[0]", "right.lower[0]", "left.lower[0] right.lower[0]", "left.suffix3[0] right.prefix3[0]"),
    *("left.short_shape[0] right.short_shape[0]", "left.kind[0] right.kind[0]", "left.lower[0] right.kind[0]"),
    *(
        "left.kind[0] right.lower[0]",
        "left.prefix4[0] kind[0]",
        "right.suffix3[0] kind[0]",
        "left.suffix2[0] right.prefix2[0]",
    ),
    *("before.lower[0] shape[0]", "before.short_shape[0] right.short_shape[0]", "before.suffix1[0] right[0]"),
    *("kind[-1] gap[0] kind[0]", "lower[-1] gap[0] lower[0]", "shape[-1] gap[0] shape[0] gap[1] shape[1]"),
    *("shape[-2] gap[-1] shape[-1] gap[0] shape[0]", "lower[0] gap[1] right.lower[1]"),
]
_UNSPACED_TEMPLATES = [*CHARACTER_TEMPLATES, *grams("kind", 2, -1, 0), "gap[0]"]


class Cutter(Predictor[LinearSettings], Cutting):
    """A CRF over characters. It is saved inside the models that use it."""

    name, settings_class = "cutter", LinearSettings
    sparse: SparseModel | None = None
    contractions: dict[str, list[str]]
    rule = "word"  # stands in where nothing was learnt
    joins = False  # whether a token may hold a space

    @classmethod
    def learn(cls, job: Job, settings: LinearSettings = SETTINGS) -> Self:
        cutter, train = cls(job.recipe, settings), job.train
        cutter.contractions = {}
        cutter.rule = "char" if all(len(word) == 1 for word in train.words.values) else "word"
        unspaced = _is_unspaced(train)
        if cutter.rule == "char" or (train.tokens < _FEWEST_TOKENS and not unspaced):
            return cutter
        train = _some_paragraphs(train, np.random.default_rng(job.seed))
        alignment = align(train)
        characters = _paragraphs(alignment, "" if unspaced else " ")
        bounds = ragged.offsets_of(alignment.sizes)
        states = roles_between(bounds)
        openers = bounds[ragged.firsts(train.offsets)]
        states[openers] = np.where(states[openers] == 0, 4, 5)
        cutter.joins = bool((characters.after_space & ~_OPENS[states]).sum() > train.tokens / 200)
        seen = dict(zip(train.words.values, train.words.counts().tolist(), strict=True))
        for (form, words), count in reversed(Counter(alignment.contractions).most_common()):
            if count > max(seen.get(form, 0), 1):
                cutter.contractions[form] = list(words)
        templates = Templates(_UNSPACED_TEMPLATES if unspaced else _SPACED_TEMPLATES)
        fit = Fit(
            settings.but(epochs=int(np.clip(4_000_000 // len(states), settings.epochs or 1, 12))),
            _BARRIER,
            job.report,
            seed=job.seed,
        )
        cutter.sparse = fit.run(templates, _observe(characters, templates), states)
        return cutter

    def cut(self, characters: Characters, bonds: Bonds) -> Cuts:
        if self.sparse is None:
            return characters.cut_by_rule(self.rule, bonds)
        if self.joins:
            bonds = bonds._replace(must_open=bonds.must_open & ~characters.after_space)
        allowed = allowed_roles(bonds, _OPENS) & ~(bonds.same_sentence[:, None] & _OPENS_SENTENCE)
        breaks = np.searchsorted(characters.positions, [gap.start() for gap in _BLANK_LINE.finditer(characters.joined)])
        breaks = breaks[breaks < len(allowed)]
        allowed[breaks[~bonds.same_sentence[breaks]]] = _OPENS_SENTENCE
        states, _ = chain.best_paths(
            chain.restricted(self.sparse.scores(_observe(characters, self.sparse.templates)), allowed)
        )
        return self._expanded(characters.cut(_OPENS[states], _OPENS_SENTENCE[states]))

    def _expanded(self, cuts: Cuts) -> Cuts:
        """Each contraction as its words, which share its offsets."""
        if not self.contractions:
            return cuts
        words = cuts.sentences.words
        by_value = Sentences.of([self.contractions.get(value, [value]) for value in words.values])
        positions, bounds = ragged.take_rows(by_value.offsets, words.ids)
        starts, ends = (np.repeat(side, np.diff(bounds)) for side in (cuts.starts, cuts.ends))
        return Cuts(
            Sentences(by_value.words.take(positions), bounds[cuts.sentences.offsets]), cuts.inputs, starts, ends
        )

    def evaluate(self, gold: Sentences) -> Evaluation:
        characters, alignment = running_text(gold)
        cuts = self.cut(characters, characters.bonds())
        return Evaluation(metrics.raw_text_scores(gold, alignment.sizes, characters, cuts), "token_f1")

    def _pack(self) -> Bundle:
        facts: dict[str, Any] = {"rule": self.rule, "joins": self.joins, "contractions": self.contractions}
        if self.sparse is None:
            return Bundle(facts)
        return Bundle(facts | {"templates": self.sparse.templates.names}) | self.sparse.to_bundle()

    def _unpack(self, bundle: Bundle) -> None:
        self.rule, self.joins, self.contractions = (bundle.facts[key] for key in ("rule", "joins", "contractions"))
        if "templates" in bundle.facts:
            self.sparse = SparseModel.from_bundle(bundle, Templates(bundle.facts["templates"]), _BARRIER)


def running_text(gold: Sentences) -> tuple[Characters, Alignment]:
    """All the sentences as one text, with no hint of where each ends."""
    alignment = align(gold)
    return Characters.of([("" if _is_unspaced(gold) else " ").join(alignment.texts)]), alignment


def _is_unspaced(sentences: Sentences) -> bool:
    return tokenizers.share_unspaced(pl.Series(sentences.words.values, dtype=pl.String)) > 0.5


def _some_paragraphs(train: Sentences, rng: np.random.Generator) -> Sentences:
    """Runs of neighbouring sentences in random order, up to the size that a cutter needs."""
    bounds = np.append(np.arange(0, len(train), _PARAGRAPH), len(train))
    rows = ragged.take_rows(bounds, rng.permutation(len(bounds) - 1))[0]
    sizes = ragged.row_sums(np.fromiter(map(len, train.words.values), np.int64)[train.words.ids], train.offsets)
    return train.take(rows[: np.searchsorted(np.cumsum(sizes[rows]), _MOST_CHARACTERS) + 1])


def _paragraphs(alignment: Alignment, separator: str) -> Characters:
    texts = alignment.texts
    return Characters.of(
        [separator.join(texts[first : first + _PARAGRAPH]) for first in range(0, len(texts), _PARAGRAPH)]
    )


def _observe(characters: Characters, templates: Templates) -> Observed:
    """Beside each character: what its chunk has to the left and from there on, and the chunk before one it opens."""
    opens = characters.after_space
    columns = {
        WORDS: tokenizers.normalize_words(characters.column, Normalization(width=True)),
        "gap": Column(["", " "], opens.astype(np.int32)),
    }
    if "left" in templates.columns:
        chunks = Column.of(characters.slices(np.flatnonzero(opens)))
        places = ragged.take_rows(ragged.offsets_of(np.fromiter(map(len, chunks.values), np.int64)), chunks.ids)[0]
        cuts = [(chunk, at) for chunk in chunks.values for at in range(len(chunk))]
        columns["left"] = Column([chunk[max(at - _REACH, 0) : at] for chunk, at in cuts], places)
        columns["right"] = Column([chunk[at : at + _REACH] for chunk, at in cuts], places)
        before = np.full(len(opens), len(chunks.values))
        before[opens] = np.roll(chunks.ids, 1)
        before[ragged.firsts(characters.offsets)] = len(chunks.values) + 1
        columns["before"] = Column([*(chunk[-_REACH:] for chunk in chunks.values), "", "\n"], before)
    return Observed(columns, characters.offsets)
