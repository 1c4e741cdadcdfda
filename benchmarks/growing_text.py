"""Text of any size whose words and n-grams keep growing, as real text's do.

It starts as a real text. Each further word is copied from an earlier place: the next one (45%), the one after another
use of the last word (35%), or any (20%). With a chance that falls as n^-0.35, as in Heaps' law, it is a new word.
"""

import numba
import numpy as np
import polars as pl


@numba.njit(cache=True)
def _continue(ids, known, words):
    np.random.seed(0)  # noqa: NPY002  Numba's own generator
    other_use, last_use, source = np.empty(len(ids), np.int32), np.full(words + len(ids) // 20, -1, np.int32), 0
    for place in range(len(ids)):
        if place >= known:
            draw = np.random.random()  # noqa: NPY002
            source = source if draw < 0.45 else other_use[source] if draw < 0.8 else -1
            source = source + 1 if 0 <= source < place - 1 else np.random.randint(place)  # noqa: NPY002
            is_new = np.random.random() < 4 * place**-0.35  # noqa: NPY002
            ids[place], words = words if is_new else ids[source], words + is_new
        other_use[place], last_use[ids[place]] = last_use[ids[place]], place
    return words


def write(seed, path, size):
    """About `size` bytes, from the tokenized text `seed`. A smaller text is the start of a larger one."""
    tokens = pl.Series([word for line in seed.splitlines() if line.strip() for word in [*line.split(), "\n"]])
    names = tokens.unique(maintain_order=True)
    ids = np.empty(max(size // 5, len(tokens)), np.int32)
    ids[: len(tokens)] = tokens.cast(pl.Enum(names)).cat.physical()
    count = _continue(ids, len(tokens), len(names))
    names = pl.concat([names, "w" + pl.int_range(count - len(names), eager=True).cast(pl.String)])
    names = (names + " ").replace("\n ", "\n")
    with path.open("wb") as stream:
        for first in range(0, len(ids), 1 << 20):
            if stream.tell() < size:
                text = names.gather(ids[first : first + (1 << 20)]).str.join().str.replace_all("\n+", "\n")[0]
                stream.write(text.strip().encode() + b"\n")
