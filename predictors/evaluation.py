"""What scoring a model against gold data gives."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from seqloom.models.kernels import Floats

_RESAMPLES, _MOST_GROUPS = 1000, 4000


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Any]
    headline: str  # the score that ranks models
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)


def ratio_interval(numerators: Floats, denominators: Floats) -> Floats:
    """The 95% bootstrap interval of Σ numerators / Σ denominators, resampling sentences.

    Many sentences are first pooled at random into groups, which bounds the cost and leaves the variance as it is.
    """
    rng = np.random.default_rng(0)
    groups = rng.permutation(len(numerators)) % _MOST_GROUPS
    tops, bottoms = np.bincount(groups, numerators), np.bincount(groups, denominators)
    draws = rng.integers(len(tops), size=(_RESAMPLES, len(tops)))
    return np.quantile(tops[draws].sum(1) / np.maximum(bottoms[draws].sum(1), 1), [0.025, 0.975])
