"""Feature functions written by users: f(sentence, position, label, previous label) → a number."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from seqloom.corpus.schemes import TagSet
from seqloom.corpus.sentences import Sentences
from seqloom.models.linear.model import ANY, Firings
from seqloom.settings.errors import InputError

FeatureFunction = Callable[[list[str], int, str, str | None], float]


class _Looked(BaseException):
    pass


def _look(*_: Any) -> NoReturn:
    raise _Looked


_USES = "getattribute eq ne lt le gt ge hash bool len iter contains getitem add radd str repr format"
_UNSEEN: Any = type("Unseen", (), {f"__{use}__": _look for use in _USES.split()})()
"""Stands in for a label. A function that answers without looking at it gives that answer for every label."""


def names_of(functions: Sequence[FeatureFunction]) -> list[str]:
    names = [getattr(function, "__name__", "") for function in functions]
    if len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
        raise InputError("A model knows its feature functions by name. Define each with def, under a name of its own.")
    return names


def fire(functions: Sequence[FeatureFunction], sentences: Sentences, tagset: TagSet) -> Firings | None:
    if not functions:
        return None
    states = {label: np.flatnonzero(tagset.labels.ids == n).tolist() for n, label in enumerate(tagset.labels.values)}
    found: list[tuple[int, int, int, int]] = []
    values: list[float] = []
    for first, sentence in zip(sentences.offsets.tolist(), sentences.nested(sentences.words.strings()), strict=False):
        for position in range(len(sentence)):
            for number, function in enumerate(functions):
                for label, previous, value in _values(function, sentence, position, [*states]):
                    if not math.isfinite(value):
                        raise InputError(
                            f"{function.__name__} returned {value}. Feature functions return finite numbers."
                        )
                    sources = [ANY] if previous is None else states[previous]
                    found += [
                        (first + position, source, target, number) for source in sources for target in states[label]
                    ]
                    values += [value] * (len(found) - len(values))
    tokens, sources_of, targets, numbers = np.array(found, np.int64).reshape(-1, 4).T.copy()
    return Firings(tokens, sources_of, targets, numbers, np.array(values, np.float64))


def _values(
    function: FeatureFunction, sentence: list[str], position: int, labels: list[str]
) -> Iterator[tuple[str, str | None, float]]:
    """Each (label, previous label or None for any, value) that is not 0, in as few calls as the function allows."""

    def blind(label: Any) -> float | None:
        try:
            return float(function(sentence, position, label, _UNSEEN if position else None) or 0)
        except (_Looked, Exception):  # a real fault is raised again below, with real labels
            return None

    if blind(_UNSEEN) is not None:
        return  # the same for every path
    for label in labels:
        if (value := blind(label)) is None:
            for previous in labels if position else [None]:
                if value := function(sentence, position, label, previous):
                    yield label, previous, float(value)
        elif value:
            yield label, None, value
