"""The lines of an ARPA file, as bytes."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from seqloom.models import ragged
from seqloom.models.kernels import CORES, Floats, Ints, kernel
from seqloom.models.ngrams import trie
from seqloom.models.ngrams.backoff import Backoff
from seqloom.models.simd import load_word, prefetch, store_word

_BLOCK = 1 << 16
_NUMBER_BYTES = 16
_FOUR_DIGITS = np.frombuffer("".join(f"{n:04}" for n in range(10_000)).encode(), "<u4").astype(np.uint64)


def section(model: Backoff, order: int, words: list[bytes]) -> Iterator[memoryview]:
    """One order's lines, in blocks. `words` spells each id and the start mark."""
    spelt = np.frombuffer(b" ".join([*words, b" " * 8]), np.uint8)
    places = ragged.offsets_of(np.fromiter(map(len, words), np.int64, len(words)) + 1).astype(
        trie.index_type(len(spelt))
    )
    log_probs = model.log_probs[order - 1]
    backoffs = [*model.backoffs, np.empty(0, np.float32)][order - 1]

    def block(first: int) -> memoryview:
        last = min(first + _BLOCK, len(log_probs))
        grams = trie.grams_of(model.levels, order, first, last).T
        return _lines(grams, log_probs[first:last], backoffs[first:last], spelt, places, _FOUR_DIGITS).data

    with ThreadPoolExecutor(CORES) as pool:
        ahead: deque[Future[memoryview]] = deque()
        for first in range(0, len(log_probs), _BLOCK):
            ahead.append(pool.submit(block, first))
            if len(ahead) > CORES:
                yield ahead.popleft().result()
        yield from (own.result() for own in ahead)


@kernel
def _put_number(out: Ints, at: int, value: float, digits: Ints) -> int:
    """With seven decimals, which float32 can tell apart only below 1. Returns where the number ends."""
    units = np.uint64(min(abs(value), 999.0) * 1e7 + 0.5)
    out[at] = ord("-")
    at += value < 0
    whole, decimals = units // np.uint64(10_000_000), units % np.uint64(10_000_000)
    size = 1 + (whole > 9) + (whole > 99)
    store_word(out, at, digits[whole] >> np.uint64(8 * (4 - size)))
    store_word(
        out, at + size, digits[decimals // np.uint64(10_000)] | digits[decimals % np.uint64(10_000)] << np.uint64(32)
    )
    out[at + size] = ord(".")
    return int(at + size + 8)


@kernel
def _lines(grams: Ints, log_probs: Floats, backoffs: Floats, spelt: Ints, places: Ints, digits: Ints) -> Ints:
    """`grams` is (order, lines). A back-off weight of 0 is left out."""
    size, lines = 8, len(log_probs)
    for word in grams.ravel():
        size += places[word + 1] - places[word]
    out, at = np.empty(size + 2 * _NUMBER_BYTES * lines, np.uint8), 0
    for line in range(lines):
        prefetch(spelt, places[grams[-1, min(line + 8, lines - 1)]])
        at = _put_number(out, at, log_probs[line], digits)
        out[at], at = ord("\t"), at + 1
        for depth in range(len(grams)):
            first, last = places[grams[depth, line]], places[grams[depth, line] + 1]
            for byte in range(0, last - first, 8):
                store_word(out, at + byte, load_word(spelt, first + byte))
            at += last - first
        if len(backoffs) and backoffs[line] != 0:
            out[at - 1] = ord("\t")
            at = _put_number(out, at, backoffs[line], digits) + 1
        out[at - 1] = ord("\n")
    return out[:at]
