"""Kneser-Ney estimation on disk. It gives the arrays that `kneser_ney.estimate` does, bit for bit.

As in `counting`, occurrences in the order of their n-grams are dealt out by the word before them, which puts them in
the order of their (n + 1)-grams. Here each is a record that carries all it will need, so that nothing is looked up:

    first word | the words before it, nearest first, or -1 | its suffix's node, parent, last word and probability

Each level takes two passes. The first counts its nodes, which gives the discounts. The second gives each node its
probability, and deals out the next level's records.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqloom.models import ragged
from seqloom.models.kernels import Floats, Ints, kernel
from seqloom.models.ngrams import kneser_ney
from seqloom.models.ngrams.backoff import NEVER, Backoff
from seqloom.models.ngrams.buckets import Buckets
from seqloom.models.ngrams.kneser_ney import Estimate
from seqloom.models.ngrams.trie import Level, index_type
from seqloom.models.paging import Spool, ahead

_SUFFIX = 4  # columns
_COPIES = 6  # of a block of records, and of its nodes, that are in memory at once
_CONTEXT = np.dtype([("key", np.int64), ("kept", np.bool_)])


class _Nodes(NamedTuple):
    """A run of one level's nodes, with what their occurrences pass on."""

    counts: Ints
    parents: Ints
    words: Ints
    probs: Floats


def estimate(
    read_stream: Callable[[int], Iterator[Ints]],
    start: int,
    order: int,
    thresholds: Sequence[int],
    folder: Path,
    memory: int,
) -> Estimate:
    """`read_stream(n)` gives the stream in pieces of about n ids. The model's arrays are files in `folder`."""
    capacity = max(memory // (_COPIES * 4 * (order + _SUFFIX + 2)), 1)
    uses = np.zeros(start + 1, np.int64)
    for piece in read_stream(capacity):
        uses += np.bincount(piece, minlength=start + 1)
    work = _Work(start, order, thresholds, folder, capacity, uses, index_type(int(uses.sum())))
    return work.run(read_stream(capacity))


@dataclass
class _Work:
    start: int
    order: int
    thresholds: Sequence[int]
    folder: Path
    capacity: int  # records in a block
    uses: Ints  # of each id
    kind: np.dtype[Any]

    def run(self, stream: Iterator[Ints]) -> Estimate:
        self.model, self.sizes, discounts = Backoff([], [], []), [1], []
        self.contexts = self._spool("contexts", _CONTEXT)
        records = self._first_records(stream)
        for depth in range(self.order):
            buckets = Buckets(self.folder / f"buckets{depth}", self.uses, self.capacity, self.kind, self._width(depth))
            for block in ahead(records):
                buckets.add(block)
            nodes, earlier, spectrum = self._count(buckets, depth)
            discounts.append(kneser_ney.discounts_of(spectrum))
            runs = (self._smooth if depth else self._smooth_unigrams)(nodes, depth, discounts[-1])
            records = self._longer_records(runs, earlier)
        for _ in records:  # the last level has none, but is smoothed on the way
            pass
        return Estimate(self.model, discounts)

    def _spool(self, name: str, kind: Any, width: int | None = None) -> Spool:
        return Spool(self.folder / f"{name}.{len(self.sizes)}", kind, width)

    def _width(self, depth: int) -> int:
        return self.order - depth + _SUFFIX * (depth > 0)

    def _first_records(self, stream: Iterator[Ints]) -> Iterator[Ints]:
        history: Ints = np.empty(0, np.int32)
        for piece in stream:
            ids, records = np.concatenate([history, piece]), np.empty((len(piece), self.order), self.kind)
            yield records[: _windows(ids, max(len(history), 1), self.start, records)]
            history = ids[-self.order :].copy()

    def _count(self, buckets: Buckets, depth: int) -> tuple[Spool, Spool, Ints]:
        """The level's nodes, each occurrence's earlier words, and how many nodes have each adjusted count."""
        fields = [("key", np.int64), ("parent_key", np.int64), ("word", np.int32), ("lower", np.int32)]
        nodes = self._spool("nodes", [*fields, ("count", self.kind), ("adjusted", self.kind)])
        before = self.order - depth - 1
        earlier, spectrum = self._spool("earlier", self.kind, before), np.zeros(5, np.int64)
        seen, open_node = np.full(self.start + 1, -1, np.int64), np.zeros(0, nodes.kind)

        def close(done: NDArray[Any]) -> None:
            done["adjusted"] = np.where(done["adjusted"], done["adjusted"], done["count"])
            spectrum[:] += kneser_ney.spectrum_of(done["adjusted"])
            nodes.append(done)

        for records in ahead(buckets.drain()):
            found = np.empty(len(records) + 1, nodes.kind)
            found[: len(open_node)] = open_node
            count = _group(
                records, before, self.sizes[-1], self.sizes[max(depth - 1, 0)], seen, len(nodes), found, len(open_node)
            )
            open_node = found[count - 1 : count].copy()
            close(found[: count - 1])
            earlier.append(records[:, 1 : 1 + before])
        close(open_node)
        self.sizes.append(max(len(nodes), 1) if depth else self.start + 1)
        return nodes, earlier, spectrum

    def _smooth_unigrams(self, nodes: Spool, depth: int, discounts: tuple[float, ...] | None) -> Iterator[_Nodes]:
        """Every id has a node, also one that never occurs."""
        found, ids = nodes.read(0, len(nodes)), np.arange(self.start + 1, dtype=np.int32)
        counts, adjusted = np.zeros((2, len(ids)), self.kind)
        counts[found["key"]], adjusted[found["key"]] = found["count"], found["adjusted"]
        pointers, uniform = np.array([0, self.start], self.kind), np.array([1 / self.start], np.float32)
        probs, _ = kneser_ney.smooth(pointers, adjusted, counts > 0, np.zeros_like(counts), discounts, uniform)
        self.model.log_probs.append(kneser_ney.logarithms(probs.copy()))
        self.model.log_probs[0][self.start] = NEVER
        self.contexts.append(_as_contexts(ids, True))
        yield _Nodes(counts, np.zeros(len(ids), np.int64), ids, probs)

    def _smooth(self, nodes: Spool, depth: int, discounts: tuple[float, ...] | None) -> Iterator[_Nodes]:
        """Nodes and their contexts have the same order, so both are read side by side, whole contexts at a time."""
        contexts, self.contexts = self.contexts, self._spool("contexts", _CONTEXT)
        kinds = {"pointers": self.kind, "words": np.int32, "log_probs": np.float32, "backoffs": np.float32}
        pointers, words, log_probs, backoffs = (self._spool(*own) for own in kinds.items())
        window, first_node, first_context = self.capacity // 2 + self.start + 2, 0, 0
        while first_context < len(contexts):
            own, parents = nodes.read(first_node, window), contexts.read(first_context, window)
            parent_keys = np.ascontiguousarray(own["parent_key"])
            if first_node + len(own) < len(nodes):
                parents = parents[: np.searchsorted(parents["key"], parent_keys[-1])]
            bounds = _merged(np.ascontiguousarray(parents["key"]), parent_keys).astype(self.kind)
            own = own[: bounds[-1]]
            counts, adjusted, lower, last = (
                np.ascontiguousarray(own[name]) for name in ("count", "adjusted", "lower", "word")
            )
            kept = counts > kneser_ney.threshold(self.thresholds, depth)
            suffixes = np.arange(len(own), dtype=self.kind)
            probs, weights = kneser_ney.smooth(bounds, adjusted, kept, suffixes, discounts, lower.view(np.float32))
            pointers.append(len(words) + ragged.offsets_of(kept)[bounds[:-1][parents["kept"]]])
            backoffs.append(kneser_ney.logarithms(weights[parents["kept"]]))
            words.append(last[kept])
            log_probs.append(kneser_ney.logarithms(probs[kept]))
            if depth + 1 < self.order:
                self.contexts.append(_as_contexts(own["key"], kept))
                yield _Nodes(counts, np.repeat(first_context + np.arange(len(parents)), np.diff(bounds)), last, probs)
            first_node, first_context = first_node + len(own), first_context + len(parents)
        pointers.append(np.array([len(words)]))
        self.model.levels.append(Level(pointers.mapped(), words.mapped()))
        self.model.log_probs.append(log_probs.mapped())
        self.model.backoffs.append(backoffs.mapped())
        nodes.remove()
        contexts.remove()

    def _longer_records(self, runs: Iterator[_Nodes], earlier: Spool) -> Iterator[Ints]:
        first_node, read = 0, 0
        for run in runs:
            offsets = ragged.offsets_of(run.counts)
            for first in range(0, offsets[-1] if earlier.kind.itemsize else 0, self.capacity):
                words = earlier.read(read + first, min(self.capacity, offsets[-1] - first))
                records = np.empty((len(words), words.shape[1] + _SUFFIX), self.kind)
                yield records[
                    : _extend(
                        words, first, offsets, first_node, run.parents, run.words, run.probs.view(np.int32), records
                    )
                ]
            first_node, read = first_node + len(run.counts), read + int(offsets[-1])
        earlier.remove()


def _as_contexts(keys: Ints, kept: Any) -> NDArray[Any]:
    contexts = np.empty(len(keys), _CONTEXT)
    contexts["key"], contexts["kept"] = keys, kept
    return contexts


@kernel
def _windows(ids: Ints, first: int, start: int, records: Ints) -> int:
    """Each predicted word from `first` on, with the words before it back to a start mark. Returns their number."""
    count = 0
    for place in range(first, len(ids)):
        if ids[place] != start:
            word = ids[place]
            for back in range(records.shape[1]):
                records[count, back] = word
                word = ids[place - back - 1] if word >= 0 and word != start and place > back else -1
            count += 1
    return count


@kernel
def _group(
    records: Ints, before: int, suffixes: int, parents: int, seen: Ints, closed: int, nodes: Any, count: int
) -> int:
    """Equal records make one node, keyed by its first word and its suffix. Returns how many `nodes` now holds.

    Its adjusted count is that of the distinct words before it; `seen` has the last node that each has come before.
    """
    has_suffix = records.shape[1] > before + 1
    for row in range(len(records)):
        first = np.int64(records[row, 0])
        key = first * suffixes + (records[row, before + 1] if has_suffix else 0)
        if not count or nodes[count - 1].key != key:
            node = nodes[count]
            node.key, node.count, node.adjusted = key, 0, 0
            if has_suffix:
                node.parent_key = first * parents + records[row, before + 2]
                node.word, node.lower = records[row, before + 3], records[row, before + 4]
            count += 1
        nodes[count - 1].count += 1
        if before and records[row, 1] >= 0:
            nodes[count - 1].adjusted += seen[records[row, 1]] != closed + count
            seen[records[row, 1]] = closed + count
    return count


@kernel
def _merged(contexts: Ints, parent_keys: Ints) -> Ints:
    """Where the children of each context start, and where those of the last end."""
    bounds, node = np.zeros(len(contexts) + 1, np.int64), 0
    for context in range(len(contexts)):
        while node < len(parent_keys) and parent_keys[node] == contexts[context]:
            node += 1
        bounds[context + 1] = node
    return bounds


@kernel
def _extend(
    earlier: Ints, first: int, offsets: Ints, first_node: int, parents: Ints, words: Ints, probs: Ints, records: Ints
) -> int:
    """A record for each occurrence that has a word before it. Returns their number."""
    count, width, node = 0, earlier.shape[1], np.searchsorted(offsets, first, side="right") - 1
    for row in range(len(earlier)):
        while offsets[node + 1] <= first + row:
            node += 1
        if earlier[row, 0] >= 0:
            for column in range(width):
                records[count, column] = earlier[row, column]
            records[count, width], records[count, width + 1] = first_node + node, parents[node]
            records[count, width + 2], records[count, width + 3] = words[node], probs[node]
            count += 1
    return count
