"""Cuts UTF-8 text at ASCII white space and numbers its distinct chunks, so that all further work is done once each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqloom.models import ragged
from seqloom.models.kernels import Ints, inlined, kernel
from seqloom.models.simd import load_word, prefetch, trailing_zeros

_BATCH = 64  # chunks whose slots are fetched from memory together
_NEWLINE, _PADDING = 10, b"\n" * 16
_ONES = np.uint64(0x0101010101010101)
_ODD, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class Interned(NamedTuple):
    chunks: list[str]  # in order of appearance
    ids: Ints
    offsets: Ints  # of the lines


def intern(text: bytes) -> Interned:
    """`text` is lines joined by line feeds."""
    spelt, ids, lengths = _intern(np.frombuffer(text + _PADDING, np.uint8), len(text) + 1)
    return Interned(spelt.tobytes().decode().split("\n")[:-1], ids, ragged.offsets_of(lengths))


@inlined
def _is_space(byte: int) -> bool:
    return byte == 32 or 9 <= byte <= 13


@inlined
def _chunk_end(data: Ints, at: int) -> int:
    """Eight bytes at a time: the subtraction marks the first byte that is 32 or less."""
    while True:
        word = load_word(data, at)
        marks = (word - _ONES * np.uint64(33)) & ~word & _ONES * np.uint64(128)
        if marks:
            at += trailing_zeros(marks) >> 3
            if _is_space(data[at]):
                return int(at)
            at += 1
        else:
            at += 8


@inlined
def _head(data: Ints, at: int, size: int) -> np.uint64:
    """The first `size` bytes, or 8 at most."""
    return np.uint64(load_word(data, at) & ~np.uint64(0) >> np.uint64(64 - 8 * min(size, 8)))


@inlined
def _hash(data: Ints, first: int, size: int) -> int:
    key = np.uint64(size)
    for at in range(0, size, 8):
        key = (key ^ _head(data, first + at, size - at)) * _ODD
        key ^= key >> _HALF
    return int(np.int64(key * _ODD >> _HALF))


@kernel
def _intern(data: Ints, last: int) -> tuple[Ints, Ints, Ints]:
    """The distinct chunks, each before a line feed; the id of every chunk; and how many chunks each line has.

    A slot is a chunk's first 8 bytes, then its size and its id plus one. Most chunks are compared by that alone.
    """
    ids, lengths = np.empty(last // 2 + 1, np.int32), np.empty(last + 1, np.int32)
    spelt, places = np.empty(last + 16, np.uint8), np.zeros(len(ids) + 1, np.int64)
    slots, batch = np.zeros((1024, 2), np.uint64), np.empty((_BATCH, 3), np.int64)
    at, tokens, types, lines, line_start = 0, 0, 0, 0, 0
    while at < last:
        if 2 * (types + _BATCH) > len(slots):
            slots = _grown(slots, spelt, places, types)
        mask, waiting = len(slots) - 1, 0
        while at < last and waiting < _BATCH:
            if not _is_space(data[at]):
                size = _chunk_end(data, at) - at
                batch[waiting, 0] = at
                batch[waiting, 1] = size
                batch[waiting, 2] = _hash(data, at, size) & mask
                prefetch(slots, 2 * batch[waiting, 2])
                at, waiting = at + size, waiting + 1
            if data[at] == _NEWLINE:
                lengths[lines] = tokens + waiting - line_start
                lines = lines + 1
                line_start = tokens + waiting
            at += 1
        for number in range(waiting):
            start, size, slot = batch[number, 0], batch[number, 1], batch[number, 2]
            head = _head(data, start, size)
            while slots[slot, 1]:
                if slots[slot, 0] == head and np.int64(slots[slot, 1] >> _HALF) == size:
                    same, rest = True, 8
                    while same and rest < size:
                        known = places[np.int64(np.uint32(slots[slot, 1])) - 1]
                        same = _head(data, start + rest, size - rest) == _head(spelt, known + rest, size - rest)
                        rest += 8
                    if same:
                        break
                slot = (slot + 1) & mask
            if not slots[slot, 1]:
                for byte in range(size):
                    spelt[places[types] + byte] = data[start + byte]
                spelt[places[types] + size], places[types + 1] = _NEWLINE, places[types] + size + 1
                types += 1
                slots[slot, 0], slots[slot, 1] = head, np.uint64(size << 32 | types)
            ids[tokens], tokens = np.int64(np.uint32(slots[slot, 1])) - 1, tokens + 1
    return spelt[: places[types]], ids[:tokens], lengths[:lines]


@kernel
def _grown(slots: NDArray[np.uint64], spelt: Ints, places: Ints, types: int) -> NDArray[np.uint64]:
    slots = np.zeros((4 * len(slots), 2), np.uint64)
    for number in range(types):
        start, size = places[number], places[number + 1] - places[number] - 1
        slot = _hash(spelt, start, size) & (len(slots) - 1)
        while slots[slot, 1]:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot, 0] = _head(spelt, start, size)
        slots[slot, 1] = np.uint64(size << 32 | number + 1)
    return slots
