"""What a tagger answers. Labels are found at once; the rest is computed for the whole batch when first asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from seqloom.corpus.schemes import Spans, TagSet, read_spans
from seqloom.models import chain, ragged
from seqloom.models.chain.inference import Posterior
from seqloom.models.kernels import Floats, Ints
from seqloom.predictors.tagging.inputs import Batch
from seqloom.settings.errors import InputError


@dataclass(slots=True)
class Span:
    start: int  # characters: `text` is the input's text[start:end]
    end: int
    label: str
    text: str
    probability: float  # that exactly these tokens form a span with this label
    token_start: int
    token_end: int


@dataclass(slots=True)
class Path:
    tokens: list[str]
    tags: list[str]
    probability: float


class Decoding:
    """The best paths through a batch. A segmenter's units are characters, and its tokens are the spans of those."""

    def __init__(self, batch: Batch, scores: chain.Scores, tagset: TagSet, segments: bool) -> None:
        self.batch, self.tagset, self.segments = batch, tagset, segments
        self.scores = scores if batch.allowed is None else chain.restricted(scores, batch.allowed)
        self.states, self.totals = chain.best_paths(self.scores)
        if batch.allowed is not None and len(stuck := np.flatnonzero(self.totals == -np.inf)):
            number = np.searchsorted(batch.inputs, stuck[0], side="right")
            raise InputError(f"No {tagset.scheme} sequence fits the pins of input {number}. Correct or remove some.")

    def results(self) -> list["Tagged"]:
        tokens, tags = self.read(self.states, 0)
        cut = map(slice, self.token_bounds[:-1], self.token_bounds[1:])
        return [Tagged(tokens[own], tags[own], self, row) for row, own in enumerate(cut)]

    def read(self, states: Ints, first: int) -> tuple[list[str], list[str]]:
        """The tokens and tags of a path that starts at the unit `first`."""
        labels, words = self.tagset.decode(states), self.batch.written.words
        if not self.segments:
            return words.strings(slice(first, first + len(states))), labels.strings()
        starts, ends, _ = read_spans(labels, np.array([0, len(states)]))
        texts, letters = self.batch.layout[0], "".join(labels.strings())
        rows = (np.searchsorted(self.batch.bounds, first + starts, side="right") - 1).tolist()
        tokens = map(
            str.__getitem__, map(texts.__getitem__, rows), map(slice, *self._places(first + starts, first + ends))
        )
        return list(tokens), list(map(letters.__getitem__, map(slice, starts.tolist(), ends.tolist())))

    def _places(self, starts: Ints, ends: Ints) -> tuple[list[int], list[int]]:
        return self.batch.layout[1][starts].tolist(), self.batch.layout[2][ends - 1].tolist()

    @cached_property
    def unit_spans(self) -> Spans:
        labels = self.tagset.decode(self.states)
        return read_spans(labels if self.tagset.scheme else labels.mapped(lambda _: "O"), self.scores.offsets)

    def tokens_before(self, units: Ints) -> Ints:
        return np.searchsorted(self.unit_spans.starts, units) if self.segments else units

    @cached_property
    def token_bounds(self) -> list[int]:
        return self.tokens_before(self.batch.bounds).tolist()  # type: ignore[no-any-return]

    @cached_property
    def offsets(self) -> list[tuple[int, int]]:
        units = np.arange(len(self.states))
        return list(zip(*self._places(*(self.unit_spans[:2] if self.segments else (units, units + 1))), strict=True))

    @cached_property
    def _inference(self) -> tuple[Posterior, Floats]:
        """One forward-backward pass that also watches the steps inside each span.

        The posterior is a Markov chain, so P(span) = P(y_s) ∏ P(y_t | y_{t-1}). In IOB1 a span has two possible
        first states, as it does or does not touch the span before, and their probabilities add up.
        """
        states, (starts, ends, _) = self.states, self.unit_spans
        steps, bounds = ragged.ranges(starts + 1, ends - starts - 1)
        twins = self.tagset.twins[states[starts]]
        has_twin = (twins >= 0) & (ends - starts > 1)
        tokens = np.concatenate([steps, starts[has_twin] + 1])
        watched = tokens, np.concatenate([states[steps - 1], twins[has_twin]]), states[tokens], np.zeros(len(tokens))
        merged = [np.concatenate(pair) for pair in zip(watched, self.scores.edges, strict=True)]
        order = np.argsort(merged[0], kind="stable")
        found = chain.posterior(self.scores._replace(edges=chain.Edges._make(part[order] for part in merged)))
        pairs, marginals = found.edges[np.argsort(order)], found.marginals
        opening = marginals[starts, states[starts]] + np.where(twins >= 0, marginals[starts, twins], 0)
        before = marginals[steps - 1, states[steps - 1]].astype(np.float64)
        joint = pairs[: len(steps)]
        before[bounds[:-1][has_twin]] = opening[has_twin]
        joint[bounds[:-1][has_twin]] += pairs[len(steps) : len(tokens)]
        onward = ragged.row_sums(np.log(np.maximum(joint, 1e-300) / np.maximum(before, 1e-300)), bounds)
        return found, np.minimum(opening * np.exp(onward), 1.0)

    @cached_property
    def spans(self) -> list[list[Span]]:
        starts, ends, types = self.unit_spans
        if not len(starts):
            return [[] for _ in self.batch.inputs[1:]]
        rows, (firsts, lasts) = np.searchsorted(self.batch.bounds, starts, side="right") - 1, self._places(starts, ends)
        texts = map(str.__getitem__, map(self.batch.layout[0].__getitem__, rows.tolist()), map(slice, firsts, lasts))
        tokens = ((self.tokens_before(side) - np.array(self.token_bounds)[rows]).tolist() for side in (starts, ends))
        spans = list(map(Span, firsts, lasts, types.strings(), texts, self._inference[1].tolist(), *tokens))
        return [spans[first:last] for first, last in pairwise(np.searchsorted(starts, self.batch.bounds).tolist())]

    @cached_property
    def log_partitions(self) -> Floats:
        return ragged.row_sums(self._inference[0].log_partition, self.batch.inputs)

    @cached_property
    def probabilities(self) -> list[float]:
        return list(
            np.exp(np.minimum(ragged.row_sums(self.totals, self.batch.inputs) - self.log_partitions, 0)).tolist()
        )

    @cached_property
    def marginals(self) -> Floats:
        """(units, labels)"""
        by_state, labels = self._inference[0].marginals, self.tagset.labels
        return np.minimum(by_state @ np.eye(len(labels.values), dtype=by_state.dtype)[labels.ids], 1)

    @cached_property
    def confidences(self) -> list[float]:
        own = (
            self._inference[1]
            if self.segments
            else self.marginals[np.arange(len(self.states)), self.tagset.labels.ids[self.states]]
        )
        return own.tolist()  # type: ignore[no-any-return]

    def n_best(self, row: int, count: int) -> list[Path]:
        (emissions, offsets, transitions, edges, _), (first, last) = self.scores, self.batch.bounds[row : row + 2]
        offsets = offsets[self.batch.inputs[row] : self.batch.inputs[row + 1] + 1] - first
        own = slice(*np.searchsorted(edges.tokens, [first, last]))
        edges = chain.Edges(edges.tokens[own] - first, edges.sources[own], edges.targets[own], edges.scores[own])
        paths, totals = chain.n_best(chain.Scores(emissions[first:last], offsets, transitions, edges), count)
        # Sentences are independent, so the best paths of an input combine the best of each.
        best, steps = np.zeros(1), []
        for options in totals.T:
            sums = (best[:, None] + options).ravel()
            order = np.argsort(-sums, kind="stable")[: min(count, int((sums > -np.inf).sum()))]
            best = sums[order]
            steps.append(np.divmod(order, count))
        states, kept = np.empty((len(best), last - first), np.int32), np.arange(len(best))
        for (earlier, ranks), tokens in zip(
            reversed(steps), reversed([*map(slice, offsets, offsets[1:])]), strict=True
        ):
            states[:, tokens], kept = paths[ranks[kept], tokens], earlier[kept]
        probabilities = np.exp(np.minimum(best - self.log_partitions[row], 0)).tolist()
        return [
            Path(*self.read(path, first), probability) for path, probability in zip(states, probabilities, strict=True)
        ]


class Tagged:
    """One input with its best labels. A segmenter's `tokens` are words, with tags such as `S`, `BE` and `BME`."""

    __slots__ = ("_decoding", "_row", "tags", "tokens")

    def __init__(self, tokens: list[str], tags: list[str], decoding: Decoding, row: int) -> None:
        self.tokens, self.tags, self._decoding, self._row = tokens, tags, decoding, row

    @property
    def _own(self) -> slice:
        return slice(*self._decoding.token_bounds[self._row : self._row + 2])

    @property
    def text(self) -> str:
        return self._decoding.batch.layout[0][self._row]

    @property
    def offsets(self) -> list[tuple[int, int]]:
        """Where each token starts and ends in `text`."""
        return self._decoding.offsets[self._own]

    @property
    def sentences(self) -> list[tuple[int, int]]:
        """The first token of each sentence, and the one after its last."""
        batch = self._decoding.batch
        units = batch.written.offsets[batch.inputs[self._row] : batch.inputs[self._row + 1] + 1]
        return list(pairwise((self._decoding.tokens_before(units) - self._own.start).tolist())) if self.tokens else []

    @property
    def spans(self) -> list[Span]:
        return self._decoding.spans[self._row]

    @property
    def probability(self) -> float:
        """P(tags | tokens), given the pins and the dictionary."""
        return self._decoding.probabilities[self._row]

    @property
    def confidences(self) -> list[float]:
        """The marginal probability of each token's tag."""
        return self._decoding.confidences[self._own]

    @property
    def marginals(self) -> list[dict[str, float]]:
        """The probability of every label, for each token; from a segmenter, for each character."""
        rows = self._decoding.marginals[slice(*self._decoding.batch.bounds[self._row : self._row + 2])]
        return [dict(zip(self._decoding.tagset.labels.values, row, strict=True)) for row in rows.tolist()]

    @property
    def log_partition(self) -> float:
        return float(self._decoding.log_partitions[self._row])

    def n_best(self, count: int) -> list[Path]:
        """The likeliest taggings, best first: `count` of them, or all there are."""
        if not 1 <= count <= 1000:
            raise InputError(f"Ask for 1 to 1000 best paths, not {count}.")
        return self._decoding.n_best(self._row, count)

    def to_dict(self, marginals: bool = False, n_best: int = 0) -> dict[str, Any]:
        record = {"tokens": self.tokens, "tags": self.tags, "spans": _dicts(self.spans), "text": self.text}
        extras = {"offsets": self.offsets, "sentences": self.sentences, "probability": self.probability}
        asked = ({"marginals": self.marginals} if marginals else {}) | (
            {"n_best": _dicts(self.n_best(n_best))} if n_best else {}
        )
        return {**record, **extras, **asked}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tagged):
            return NotImplemented
        return (self.text, self.tokens, self.tags) == (other.text, other.tokens, other.tags)

    def __repr__(self) -> str:
        return f"Tagged(tokens={self.tokens!r}, tags={self.tags!r})"


def _dicts(records: Sequence[Span | Path]) -> list[dict[str, Any]]:
    return [{name: getattr(record, name) for name in record.__slots__} for record in records]
