"""What scoring a model against gold data gives."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from seqloom.corpus.sentences import Sentences
from seqloom.models.kernels import Floats

_RESAMPLES, _MOST_GROUPS = 1000, 4000


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Any]
    headline: str  # the score that ranks models
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    # A row per sentence or point. Σ amount / Σ weight is the headline, or for a language model bits per character.
    tallies: pl.DataFrame = field(default_factory=pl.DataFrame, repr=False, compare=False)
    answers: Sentences | None = field(default=None, repr=False, compare=False)  # a tagger's labels


def resampled_ratios(numerators: Floats, denominators: Floats) -> Floats:
    """Σ numerators / Σ denominators over bootstrap samples of the sentences, which depend only on their number.

    Many sentences are first pooled at random into groups, which bounds the cost and leaves the variance as it is.
    """
    rng = np.random.default_rng(0)
    groups = rng.permutation(len(numerators)) % _MOST_GROUPS
    tops, bottoms = np.bincount(groups, numerators), np.bincount(groups, denominators)
    draws = rng.integers(len(tops), size=(_RESAMPLES, len(tops)))
    return np.asarray(tops[draws].sum(1) / np.maximum(bottoms[draws].sum(1), 1))


def ratio_interval(numerators: Floats, denominators: Floats) -> Floats:
    """The 95% bootstrap interval."""
    return np.quantile(resampled_ratios(numerators, denominators), [0.025, 0.975])
