"""What users hand to a tagger, as the units that its chain labels: tokens, or for a segmenter characters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from seqloom.corpus.schemes import UNLABELLED, Spans, TagSet
from seqloom.corpus.sentences import Column, Sentences
from seqloom.corpus.spacing import gaps_before, join_tokens
from seqloom.models import ragged
from seqloom.models.kernels import Flags, Ints
from seqloom.settings.base import suggest
from seqloom.settings.errors import InputError

Tokens = Sequence[str] | Sequence[Sequence[str]]
"""Words, or a tuple per token of the word and its feature columns."""
Inputs = Sequence[str | Tokens]
Pins = Sequence[Mapping[int, str] | Sequence[str | None] | None]
"""For each input, the labels that are already known: by position, or as a list with None for the others."""


def sentences_of(lists: Sequence[Tokens], labels: Sequence[Sequence[str | None]] | None = None) -> Sentences:
    if any(isinstance(own, str) for own in chain(lists, labels or ())):
        raise InputError("Give each sentence as a list of tokens, and its labels as a list.")
    offsets = ragged.offsets_of(np.fromiter(map(len, lists), np.int64, len(lists)))
    flat = list[Any](chain.from_iterable(lists))
    has_columns = bool(flat) and isinstance(flat[0], tuple | list)
    try:
        if has_columns and (len(set(map(len, flat))) > 1 or str in set(map(type, flat))):
            raise ValueError
        columns = [map(itemgetter(place), flat) for place in range(len(flat[0]))] if has_columns else [flat]
        words, *features = map(Column.of, columns)
        "".join(chain(words.values, *(column.values for column in features)))
    except (TypeError, ValueError):
        raise InputError("Tokens must all be strings, or all tuples of a word and as many feature values.") from None
    if labels is None:
        return Sentences(words, offsets, None, tuple(features))
    if [*map(len, labels)] != [*map(len, lists)]:
        raise InputError("Give a list of labels per sentence, with one label per token.")
    every = [UNLABELLED if label is None else str(label) for label in chain.from_iterable(labels)]
    return Sentences(words, offsets, Column.of(every), tuple(features))


@dataclass
class Batch:
    written: Sentences
    units: Sentences  # the same, normalized
    inputs: Ints  # input i is the sentences inputs[i]:inputs[i + 1]
    allowed: Flags | None = None  # (units, states)
    raw: tuple[Sequence[str], Ints, Ints] | None = None  # the inputs, if they were text, and each unit's place there

    @cached_property
    def bounds(self) -> Ints:
        """Input i has the units bounds[i]:bounds[i + 1]."""
        return self.written.offsets[self.inputs]

    @cached_property
    def layout(self) -> tuple[Sequence[str], Ints, Ints]:
        """Each input's text, and where each unit starts and ends in it. Tokens are joined by spaces."""
        if self.raw:
            return self.raw
        words, gaps = self.written.words, gaps_before(self.written, natural=False)
        sizes = np.fromiter(map(len, words.values), np.int64)[words.ids]
        totals = ragged.offsets_of(sizes + gaps)
        ends = totals[1:] - np.repeat(totals[self.bounds[:-1]], np.diff(self.bounds))
        return join_tokens(self.written, gaps), ends - sizes, ends

    def constrained(self, tagset: TagSet, pins: Pins | None, matches: Spans | None) -> "Batch":
        """Pins win over the dictionary: a match with a pin in it is left out."""
        pinned = _pinned(pins, self.bounds, tagset) if pins is not None else None
        allowed = tagset.compatible(pinned) if pinned else np.ones((self.units.tokens, len(tagset)), np.bool_)
        if matches:
            before = ragged.offsets_of((~allowed).sum(axis=1))
            free = np.flatnonzero(before[matches.ends] == before[matches.starts])
            tokens, states = tagset.states_of(Spans(matches.starts[free], matches.ends[free], matches.types.take(free)))
            allowed[tokens] = states
        return replace(self, allowed=allowed if self.allowed is None else allowed & self.allowed)


def _pinned(pins: Pins, bounds: Ints, tagset: TagSet) -> Column:
    if isinstance(pins, Mapping) or len(pins) != len(bounds) - 1:
        raise InputError("Give a list with the pins of each input, such as [{0: 'NOUN'}, None].")
    labels, known = [UNLABELLED] * bounds[-1], tagset.labels.values
    for own, first, last in zip(pins, bounds.tolist(), bounds[1:].tolist(), strict=False):
        for position, label in own.items() if isinstance(own, Mapping) else enumerate(own or ()):
            if not 0 <= position < last - first:
                raise InputError(f"Position {position} is pinned in an input of {last - first} tokens. Count from 0.")
            if label and label not in known:
                raise InputError(f"The model has no label '{label}' to pin. {suggest(label, known)}")
            labels[first + position] = label or UNLABELLED
    return Column.of(labels)
