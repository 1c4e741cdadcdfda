"""Runs a tagger over gold data, and gathers the scores that fit its kind."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from seqloom.corpus.schemes import UNLABELLED, read_spans
from seqloom.corpus.sentences import Column, Sentences
from seqloom.corpus.tokenizers import normalize_words
from seqloom.models import chain
from seqloom.predictors.evaluation import Evaluation
from seqloom.predictors.tagging import metrics
from seqloom.predictors.tagging.characters import squeezed
from seqloom.predictors.tagging.cutter import running_text
from seqloom.settings.errors import InputError

if TYPE_CHECKING:
    from seqloom.predictors.tagging.base import Tagger


def assess(tagger: "Tagger[Any]", gold: Sentences) -> Evaluation:
    units, known = tagger.units_of(gold), set(tagger.known_words)
    if units.labels is None or not units.labels.test(lambda label: label != UNLABELLED).any():
        raise InputError("There are no labelled tokens to evaluate on. Check --label-column.")
    predicted = _best_labels(tagger, units)
    unknown = normalize_words(gold.words, tagger.recipe.normalize).test(lambda word: word not in known)
    if tagger.segments:
        unknown = unknown[gold.words.test(lambda word: bool(squeezed(word)))]
        words = read_spans(units.labels, units.offsets)
        found = metrics.evaluate(units, predicted, np.repeat(unknown, words.ends - words.starts), as_spans=True)
        recalled = metrics.compare(units.labels, predicted, units.offsets, as_spans=True).found
        more = {
            "words": len(unknown),
            "oov_rate": metrics.share(unknown),
            "oov_recall": metrics.share(recalled[unknown]),
        }
        return replace(found, scores=found.scores | more)
    found = metrics.evaluate(gold, predicted, unknown, bool(tagger.tagset.scheme))
    if gold.texts and not tagger.feature_count:
        return replace(found, scores=found.scores | _from_raw_text(tagger, gold))
    return found


def _best_labels(tagger: "Tagger[Any]", units: Sentences) -> Column:
    return tagger.tagset.decode(chain.best_paths(tagger.scores(units)._replace(fused=tagger.fused))[0])


def _from_raw_text(tagger: "Tagger[Any]", gold: Sentences) -> dict[str, float]:
    characters, alignment = running_text(gold)
    cuts = tagger.cut(characters, characters.bonds())
    labels = _best_labels(tagger, tagger.units_of(cuts.sentences))
    return metrics.raw_text_scores(gold, alignment.sizes, characters, cuts, labels, bool(tagger.tagset.scheme))
