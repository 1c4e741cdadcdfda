"""What a model hands to the chain."""

from typing import NamedTuple

import numpy as np

from seqloom.models.kernels import Floats, Ints


class Edges(NamedTuple):
    """Scores of single transitions at single places: from `sources[i]` to `targets[i]`, arriving at `tokens[i]`.

    `tokens` is sorted, and holds no first token of a sentence. Scores of the same edge add up.
    """

    tokens: Ints
    sources: Ints
    targets: Ints
    scores: Floats


NO_EDGES = Edges(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


class Scores(NamedTuple):
    emissions: Floats  # (tokens, tags), contiguous
    offsets: Ints  # (sentences + 1,), int64; a sentence may be empty
    transitions: Floats  # (tags + 1, tags + 1), float64; the last row is `start` and the last column `end`
    edges: Edges = NO_EDGES
    fused: bool = False  # solve it on the GPU, with the Triton back end
