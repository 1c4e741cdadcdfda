"""Strings and attributes as 64-bit keys, and the index that numbers them. Attribute keys are saved in models."""

import numpy as np
from numpy.typing import NDArray

from seqloom.models.kernels import Ints, kernel
from seqloom.models.simd import prefetch

Keys = NDArray[np.uint64]
ABSENT = -1
_REACH = 99  # the largest distance in a template
_AHEAD = 24  # lookups whose slots are already on their way from memory
_HALF, _LOW = np.uint64(32), np.uint64(0xFFFFFFFF)


@kernel
def _mix(key: np.uint64, value: np.uint64) -> np.uint64:
    key = (key ^ value) * np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> _HALF)) * np.uint64(0xD6E8FEB86659FD93)
    return key ^ (key >> _HALF)


def string_keys(strings: list[str]) -> Keys:
    joined = "\0".join([*strings, ""])
    if joined.count("\0") > len(strings):
        joined = "\0".join([*(string.replace("\0", "\ud800") for string in strings), ""])
    return _keys_between_zeros(np.frombuffer(joined.encode(errors="surrogatepass"), np.uint8), len(strings))


@kernel
def _keys_between_zeros(data: Ints, count: int) -> Keys:
    keys, number, key = np.empty(count, np.uint64), 0, np.uint64(1)
    for byte in data:
        keys[number] = key
        number, key = (number, _mix(key, np.uint64(byte))) if byte else (number + 1, np.uint64(1))
    return keys


@kernel
def view_keys(spellings: Ints, offsets: Ints, views: Ints, out: Keys) -> None:
    """out[string, view] for `spellings` (characters, renderings).

    A view is a rendering, whether repeats collapse, and how much is taken: a prefix if > 0, a suffix if < 0.
    """
    for string in range(len(offsets) - 1):
        for view in range(len(views)):
            rendering, collapses, taken = views[view, 0], views[view, 1], views[view, 2]
            first, last, key, previous = offsets[string], offsets[string + 1], np.uint64(2), -1
            for at in range(
                max(first, last + taken) if taken < 0 else first, min(last, first + taken) if taken > 0 else last
            ):
                if not (collapses and spellings[at, rendering] == previous):
                    previous = spellings[at, rendering]
                    key = _mix(key, np.uint64(previous))
            out[string, view] = key


@kernel
def template_keys(by_string: Keys, strings: Ints, offsets: Ints, views: Ints, parts: Ints, salts: Keys) -> Keys:
    """(templates, tokens) for the sentences at `offsets`. Token t of column c is string `strings[c, t]`.

    `views` are pairs of a column and a view of it. A part is a template, one of those pairs and a distance.
    """
    tokens = offsets[-1] - offsets[0]
    before, after = np.empty(tokens, np.int64), np.empty(tokens, np.int64)  # tokens of the same sentence
    for s in range(len(offsets) - 1):
        for t in range(offsets[s], offsets[s + 1]):
            before[t - offsets[0]], after[t - offsets[0]] = t - offsets[s], offsets[s + 1] - 1 - t
    viewed = np.empty((len(views), tokens + 2 * _REACH), np.uint64)
    out = np.empty((len(salts), tokens), np.uint64)
    for view in range(len(views)):
        for t in range(tokens):
            viewed[view, _REACH + t] = by_string[np.uint32(strings[views[view, 0], offsets[0] + t]), views[view, 1]]
    for template in range(len(salts)):
        for t in range(tokens):
            out[template, t] = salts[template]
    for part in range(len(parts)):
        keys, distance = out[parts[part, 0]], parts[part, 2]
        values = viewed[parts[part, 1], _REACH + distance :]
        room = after if distance > 0 else before
        steps = abs(distance)
        edge = np.uint64(distance > 0)  # the key of any place past the sentence's end, or before its start
        for t in range(tokens):
            value = values[t]
            keys[t] = _mix(keys[t], value if room[t] >= steps else edge)
    return out


class KeyIndex:
    """Numbers keys in order of first appearance.

    Open addressing. A key's low bits pick its slot, which holds its high half and its number plus one.
    """

    def __init__(self, keys: Keys | None = None) -> None:
        self._keys = np.empty(0, np.uint64) if keys is None else keys
        self._count = len(self._keys)
        self._rebuild(2 * self._count)

    def __len__(self) -> int:
        return self._count

    @property
    def keys(self) -> Keys:
        return self._keys[: self._count]

    def find(self, keys: Keys) -> Ints:
        """The number of each key, or ABSENT."""
        numbers = np.empty(keys.shape, np.int32)
        _probe(self._slots, self._keys, -1, keys.reshape(-1), numbers.reshape(-1))
        return numbers

    def add(self, keys: Keys) -> Ints:
        if (needed := self._count + keys.size) > len(self._keys):
            self._keys = np.concatenate([self.keys, np.empty(needed * 3 // 2 - self._count, np.uint64)])
            self._rebuild(len(self._keys) * 4 // 3)
        numbers = np.empty(keys.shape, np.int32)
        self._count = _probe(self._slots, self._keys, self._count, keys.reshape(-1), numbers.reshape(-1))
        return numbers

    def _rebuild(self, slots: int) -> None:
        self._slots = np.zeros(1 << slots.bit_length(), np.uint64)
        _fill(self._slots, self.keys)


@kernel
def _fill(slots: Keys, keys: Keys) -> None:
    mask = len(slots) - 1
    for number in range(len(keys)):
        prefetch(slots, np.int64(keys[min(number + _AHEAD, len(keys) - 1)]) & mask)
        slot = np.int64(keys[number]) & mask
        while slots[slot]:
            slot = (slot + 1) & mask
        slots[slot] = keys[number] & ~_LOW | np.uint64(number + 1)


@kernel
def _probe(slots: Keys, known: Keys, count: int, keys: Keys, numbers: Ints) -> int:
    """New keys are numbered from `count` on, unless that is negative. Returns the new count."""
    mask = len(slots) - 1
    for i in range(len(keys)):
        prefetch(slots, np.int64(keys[min(i + _AHEAD, len(keys) - 1)]) & mask)
        slot = np.int64(keys[i]) & mask
        while slots[slot] and (slots[slot] ^ keys[i]) >> _HALF:
            slot = (slot + 1) & mask
        if count >= 0 and not slots[slot]:
            known[count] = keys[i]
            count += 1
            slots[slot] = keys[i] & ~_LOW | np.uint64(count)
        numbers[i] = np.int64(slots[slot] & _LOW) - 1
    return count
