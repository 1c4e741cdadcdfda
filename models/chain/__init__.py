"""The linear chain behind every tagger. Models only produce `Scores`; all inference happens here.

    score(y) = start[y_1] + Σ_t emissions[t, y_t] + Σ_t transitions[y_{t-1}, y_t] + end[y_T] + the edges on y
    P(y) = exp(score(y)) / Z

Transitions are always [from, to], with `start` as one more row and `end` as one more column.
A score of -inf forbids a tag or a transition.
"""

from seqloom.models.chain.inference import (
    best_paths,
    n_best,
    negative_log_likelihood,
    path_counts,
    path_scores,
    posterior,
    restricted,
)
from seqloom.models.chain.scores import NO_EDGES, Edges, Scores

__all__ = [
    "NO_EDGES",
    "Edges",
    "Scores",
    "best_paths",
    "n_best",
    "negative_log_likelihood",
    "path_counts",
    "path_scores",
    "posterior",
    "restricted",
]
