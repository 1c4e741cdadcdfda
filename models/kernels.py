"""How CPU kernels are compiled, and spread over cores."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

CORES: int = numba.config.NUMBA_NUM_THREADS
# Sums may be reordered so that they vectorize. Infinities keep their meaning: -inf marks what is forbidden.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_WORK_PER_THREAD = 200_000  # multiply-adds that outweigh waking a thread


class _MachineCode(FunctionCache):  # type: ignore[misc]
    """Numba's cache on disk. Before it loads, Numba would import its whole compiler and SciPy's BLAS, which takes
    longer than the rest of a command's start. Machine code needs only the runtime."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            if found := self._load_overload(signature, context):
                return found
        return _announce_compiling()


@cache
def _announce_compiling() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("Compiling kernels for this machine. That takes up to a minute, once.", file=sys.stderr)


def _compiled(function: Callable[Arguments, Result], **options: Any) -> Callable[Arguments, Result]:
    dispatcher = numba.njit(function, **_OPTIONS, **options)
    dispatcher._cache = _MachineCode(function)
    return cast(Callable[Arguments, Result], dispatcher)


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compiles on first use and keeps the machine code on disk."""
    return _compiled(function)


def inlined(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A kernel's helper that is too small to be worth a call."""
    return _compiled(function, forceinline=True)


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
