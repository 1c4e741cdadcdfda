"""How CPU kernels are compiled, and spread over cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

CORES: int = numba.config.NUMBA_NUM_THREADS
# Sums may be reordered so that they vectorize. Infinities keep their meaning: -inf marks what is forbidden.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_WORK_PER_THREAD = 200_000  # multiply-adds that outweigh waking a thread


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compiles on first use and keeps the machine code on disk."""
    return cast(Callable[Arguments, Result], numba.njit(function, **_OPTIONS))


def inlined(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A kernel's helper that is too small to be worth a call."""
    return cast(Callable[Arguments, Result], numba.njit(function, forceinline=True, **_OPTIONS))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process, since threads do not survive a fork."""
    return ThreadPoolExecutor(max(CORES - 1, 1), thread_name_prefix="seqloom")


def in_parallel(function: Callable[[int, int], Result], bounds: Sequence[int]) -> list[Result]:
    """Calls `function(first, last)` on each range between `bounds`, at once.

    Plain threads over kernels that release the GIL compile faster than Numba's own parallel loops, and stay safe
    beside torch's threads and after a fork.
    """
    own, *others = pairwise(bounds)
    futures = [_pool(os.getpid()).submit(function, *part) for part in others]
    return [function(*own), *(future.result() for future in futures)]


def even_ranges(count: int, work_each: int) -> list[int]:
    """Bounds that share `count` equal items among as many cores as the work is worth."""
    parts = max(1, min(CORES, count, count * work_each // _WORK_PER_THREAD))
    return [count * part // parts for part in range(parts + 1)]


def sentence_ranges(offsets: Ints, work_per_token: int) -> list[int]:
    """Bounds that share sentences among cores, with about as many tokens for each."""
    inner = even_ranges(int(offsets[-1]), work_per_token)[1:-1]
    return [0, *(np.searchsorted(offsets, inner).tolist() if inner else ()), len(offsets) - 1]
