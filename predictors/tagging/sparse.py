"""Templates, their attributes and the weights of those: the scorer inside `maxent`, `crf` and the cutter."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from seqloom.corpus.sentences import Column
from seqloom.models import chain
from seqloom.models.kernels import Flags, Floats, Ints, in_parallel, sentence_ranges
from seqloom.models.keys import ABSENT, KeyIndex
from seqloom.models.linear import adagrad, lbfgs, rows
from seqloom.models.linear.model import Examples, Firings, Linear
from seqloom.models.progress import Progress, Report
from seqloom.predictors.saved import Bundle
from seqloom.predictors.tagging.templates import Templates
from seqloom.settings.taggers import LinearSettings

Examiner = Callable[[chain.Scores], tuple[float, dict[str, float]]]
_DEFAULT_L2, _LBFGS_ITERATIONS = 0.1, 300
_TOKENS_TO_READ = 5_000_000  # by default adagrad reads about this many, in 15 to 50 passes


class Observed(NamedTuple):
    """Sentences as a sparse model reads them."""

    columns: Mapping[str, Column]
    offsets: Ints
    firings: Firings | None = None


@dataclass
class SparseModel:
    templates: Templates
    index: KeyIndex
    linear: Linear

    def scores(self, observed: Observed) -> chain.Scores:
        extraction = self.templates.bind(observed.columns, observed.offsets)
        offsets = observed.offsets
        emissions = np.empty((offsets[-1], self.linear.size), np.float32)

        def emit(first: int, last: int) -> None:
            for tokens, keys in extraction.blocks(first, last):
                self.linear.emit(self.index.find(keys).T, emissions[tokens])

        in_parallel(emit, sentence_ranges(offsets, 16 * len(self.templates)))
        return self.linear.complete(emissions, offsets, observed.firings)

    def examples(self, observed: Observed) -> Examples:
        return Examples(
            attributes_of(self.templates, observed, self.index.find), observed.offsets, None, observed.firings
        )

    def strongest(self, observed: Observed, count: int) -> pl.DataFrame:
        """The `count` heaviest features of each `state` among those that occur in these sentences."""
        attributes, linear = self.examples(observed).attributes.ravel(), self.linear
        places = np.full(len(self.index) + 1, ABSENT, np.int64)
        for first in range(0, len(attributes), 1 << 20):
            places[attributes[first : first + (1 << 20)]] = np.arange(first, min(first + (1 << 20), len(attributes)))
        weights = pl.DataFrame({"state": linear.tags, "weight": linear.weights, "place": places[linear.owners()]})
        weights = weights.filter(pl.col("weight") > 0, pl.col("place") != ABSENT)
        top = weights.sort("weight", "place", descending=True).group_by("state", maintain_order=True).head(count)
        found = (divmod(place, len(self.templates)) for place in top["place"])
        names = [
            self.templates.describe(template, observed.columns, observed.offsets, token) for token, template in found
        ]
        return top.select("state", feature=pl.Series(names, dtype=pl.String), weight="weight")

    def to_bundle(self) -> Bundle:
        linear = self.linear
        return Bundle(
            arrays={
                "keys": self.index.keys,
                "pointers": linear.pointers,
                "tags": linear.tags,
                "parameters": linear.parameters,
            }
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle, templates: Templates, barrier: Floats) -> "SparseModel":
        keys, pointers, tags, parameters = (bundle.arrays[name] for name in ("keys", "pointers", "tags", "parameters"))
        return cls(templates, KeyIndex(keys), Linear(pointers, tags, parameters, barrier))


def attributes_of(templates: Templates, observed: Observed, number: Callable[..., Ints]) -> Ints:
    attributes = np.empty((observed.offsets[-1], len(templates)), np.int32)
    for tokens, keys in templates.bind(observed.columns, observed.offsets).blocks():
        attributes[tokens] = number(keys).T
    return attributes


def count_attributes(attributes: Ints, size: int) -> Ints:
    counts = np.zeros(size + 1, np.int32)
    np.add.at(counts, attributes.ravel(), np.int32(1))
    return counts[:-1]


class Inheritance(NamedTuple):
    parent: SparseModel
    states: Ints  # the new number of each of the parent's states
    functions: Floats  # the starting weight of each feature function


@dataclass
class Fit:
    """One training run. The sentences must be in random order."""

    settings: LinearSettings
    barrier: Floats
    report: Report
    chained: bool = True
    functions: int = 0
    seed: int = 0
    fused: bool = False
    epochs: int = 0  # after `run`: the pass whose weights were kept

    def run(
        self,
        templates: Templates,
        train: Observed,
        gold: Ints | Flags,
        dev: tuple[Observed, Examiner] | None = None,
        inherited: Inheritance | None = None,
    ) -> SparseModel:
        index = KeyIndex(inherited and inherited.parent.index.keys)
        examples = Examples(attributes_of(templates, train, index.add), train.offsets, gold, train.firings)
        counts = count_attributes(examples.attributes, len(index))
        model = SparseModel(templates, index, self._first_weights(examples, counts, inherited))
        parameters = self._optimize(
            replace(model.linear, fused=self.fused), examples, counts, dev and (model.examples(dev[0]), dev[1])
        )
        pruned, kept = model.linear.having(parameters).pruned(
            0.0 if self.settings.uses_lbfgs else self.settings.prune, counts
        )
        return SparseModel(
            templates, KeyIndex(index.keys[kept]), Linear(pruned.pointers, pruned.tags, pruned.parameters, self.barrier)
        )

    def _first_weights(self, examples: Examples, counts: Ints, inherited: Inheritance | None) -> Linear:
        size, gold = len(self.barrier) - 1, examples.gold
        assert gold is not None
        seen = np.zeros((len(counts), (size + 7) // 8), np.uint8)
        pairs = (np.arange(len(gold)), gold) if gold.ndim == 1 else np.nonzero(gold & ~gold.all(axis=1, keepdims=True))
        tokens, labels = (np.ascontiguousarray(part, np.int64) for part in pairs)
        rows.mark_seen(examples.attributes, tokens, labels, seen)
        seen[counts < self.settings.min_count] = 0
        if inherited:
            owners = inherited.parent.linear.owners()
            tags = inherited.states[inherited.parent.linear.tags]
            rows.mark_seen(owners[:, None], np.arange(len(owners)), tags, seen)
        dense = counts >= max(size / 4, self.settings.min_count)
        # A model that judges each token on its own meets the scheme's constraints only when it decodes.
        linear = Linear.blank(
            seen, dense, self.barrier if self.chained else np.zeros_like(self.barrier), self.functions, self.chained
        )
        if inherited:
            linear.weights[rows.locate(linear.pointers, linear.tags, owners, tags)] = inherited.parent.linear.weights
            states = np.append(inherited.states, size)
            linear.transitions[np.ix_(states, states)] = inherited.parent.linear.transitions * self.chained
            linear.function_weights[:] = inherited.functions
        return linear

    def _optimize(
        self, linear: Linear, examples: Examples, counts: Ints, dev: tuple[Examples, Examiner] | None
    ) -> Floats:
        """L-BFGS runs to its optimum. AdaGrad has none to reach, so its best pass on dev is kept."""
        settings = self.settings
        tokens = len(examples.attributes)
        best = linear.parameters
        best_score = -np.inf
        most = settings.epochs or (
            _LBFGS_ITERATIONS if settings.uses_lbfgs else int(np.clip(_TOKENS_TO_READ // tokens, 15, 50))
        )
        for epoch, (parameters, loss) in enumerate(islice(self._passes(linear, examples, counts), most), 1):
            score, metrics = float(epoch), dict[str, float]()
            if dev and (not settings.uses_lbfgs or epoch % 5 == 0):
                scores = linear.having(parameters).scores(dev[0])
                score, metrics = dev[1](scores._replace(transitions=scores.transitions + self.barrier))
            if settings.uses_lbfgs or score >= best_score:
                best[:], best_score, self.epochs = parameters, score, epoch
            if self.report(Progress(epoch / most, epoch, {"train_loss": loss / tokens, **metrics})):
                break
            if epoch - self.epochs >= settings.patience:
                break
        return best

    def _passes(self, linear: Linear, examples: Examples, counts: Ints) -> Iterator[tuple[Floats, float]]:
        settings = self.settings
        if not settings.uses_lbfgs:
            regimen = adagrad.Regimen(settings.learning_rate, settings.dropout, settings.margin, self.seed)
            return adagrad.descend(linear, examples, regimen)
        l2 = _DEFAULT_L2 if settings.l2 is None else settings.l2
        uses = np.full(len(linear.parameters), len(examples.attributes) / linear.size, np.float32)
        uses[: len(linear.tags)] = np.repeat(counts, np.diff(linear.pointers))
        scale = 1 / (2 * l2 + 0.01 + 0.01 * uses**0.75)  # a rough fit of curvature to use
        start = linear.parameters.copy()
        return lbfgs.minimize(
            lambda x: linear.having(x).loss_and_gradient(examples),
            start,
            settings.l1 or 0,
            l2,
            scale,
            settings.tolerance,
        )
