"""Span schemes: IOB1, IOB2, BIOES, BILOU and BMES.

Labels are read into spans as conlleval reads them, so ill-formed sequences have a meaning too. Models work on
states that say a token's role in its span (begins, inside, ends, single), whatever the scheme. Each state has one
label in the user's scheme, and the allowed transitions admit exactly the well-formed sequences.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqloom.corpus.sentences import Column, Ints
from seqloom.settings.errors import InputError

UNLABELLED = ""  # the label of a token that has none
_SPAN_LABEL = re.compile(r"([BIMELSU])(?:[-_](.+))?", re.S)
_ROLE_OF_PREFIX = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
_PREFIXES = {"IOB1": "IIII", "IOB2": "BIIB", "BIOES": "BIES", "BILOU": "BILU", "BMES": "BMES"}  # of roles B, I, E, S
_ROLES = "BIES"


def forms_spans(labels: Iterable[str]) -> bool:
    matches = [_SPAN_LABEL.fullmatch(label) for label in labels if label not in ("O", "?", UNLABELLED)]
    found = [match for match in matches if match]
    if not found or len(found) < len(matches):
        return False
    return all(match[2] for match in found) or (not any(match[2] for match in found) and "B" in {m[1] for m in found})


def stray_labels(counts: Mapping[str, int]) -> list[str]:
    """The few labels that keep the others from forming a span scheme, such as `PER` among `B-PER` and `O`."""
    strays = [
        label for label in counts if label not in ("O", "?", UNLABELLED) and not re.match(r"[BIMELSU][-_].", label)
    ]
    fitting = counts.keys() - strays
    is_few = sum(counts[label] for label in strays) < 0.05 * sum(counts.values())
    return strays if is_few and forms_spans(fitting) and not forms_spans(counts) else []


class Spans(NamedTuple):
    """Token ranges `starts[i]:ends[i]`, with the type of each."""

    starts: Ints
    ends: Ints
    types: Column


def read_spans(labels: Column, offsets: Ints) -> Spans:
    matches = [_SPAN_LABEL.fullmatch(label) for label in labels.values]
    role = np.array([ord(_ROLE_OF_PREFIX[match[1]]) if match else 0 for match in matches], np.uint8)[labels.ids]
    types = labels.renamed([match[2] or "" if match else "" for match in matches])
    joined = np.zeros(len(role) + 1, np.bool_)  # token t continues the span of token t - 1
    goes_on = (role == ord("B")) | (role == ord("I"))
    can_follow = (role == ord("I")) | (role == ord("E"))
    joined[1:-1] = goes_on[:-1] & can_follow[1:] & (types.ids[:-1] == types.ids[1:])
    joined[offsets] = False
    starts = np.flatnonzero((role > 0) & ~joined[:-1])
    return Spans(starts, np.flatnonzero((role > 0) & ~joined[1:]) + 1, types.take(starts))


def _follows_its_like(spans: Spans, offsets: Ints) -> NDArray[np.bool_]:
    """Spans that touch an earlier one of the same type: the only place where IOB1 writes `B-`."""
    touching = np.zeros(len(spans.starts), np.bool_)
    touching[1:] = (spans.starts[1:] == spans.ends[:-1]) & (spans.types.ids[1:] == spans.types.ids[:-1])
    return touching & ~np.isin(spans.starts, offsets)


def scheme_of(labels: Column, offsets: Ints) -> str | None:
    if not forms_spans(labels.values):
        return None
    prefixes = {label[:1] for label in labels.values}
    for scheme, own in (("BMES", "M"), ("BILOU", "LU"), ("BIOES", "ES")):
        if prefixes & set(own):
            return "BMES" if scheme == "BIOES" and not prefixes & set("IO") else scheme
    spans = read_spans(labels, offsets)
    after_gap = np.roll(labels.test(lambda label: label == UNLABELLED), 1)[spans.starts] & ~np.isin(
        spans.starts, offsets
    )
    openers = labels.ids[spans.starts[~_follows_its_like(spans, offsets) & ~after_gap]]
    opening_with_b = np.array([label[:1] == "B" for label in labels.values])[openers].sum()
    return "IOB2" if 2 * opening_with_b >= len(openers) else "IOB1"


class State(NamedTuple):
    label: str
    role: str = ""  # B, I, E or S; empty outside spans
    type: str = ""
    touching: bool = False  # in IOB1: opens a span right after one of its own type

    @property
    def name(self) -> str:
        return self.label if not self.role else self.role + "'" * self.touching + "-" * bool(self.type) + self.type


@dataclass(frozen=True)
class TagSet:
    """The states of a tagger's chain."""

    scheme: str | None
    states: tuple[State, ...]

    @classmethod
    def learn(cls, labels: Column, offsets: Ints) -> "TagSet":
        scheme, known = scheme_of(labels, offsets), sorted(set(labels.values) - {UNLABELLED})
        if scheme is None:
            return cls(None, tuple(map(State, known)))
        spans = read_spans(labels, offsets)
        touching = (
            spans.types.take(np.flatnonzero(_follows_its_like(spans, offsets))).values if scheme == "IOB1" else []
        )
        separator = next((label[1] for label in known if len(label) > 1), "")
        states = [State("O")] if "O" in known or spans.types.values != [""] else []
        for kind in sorted(spans.types.values):
            prefixes = zip(_ROLES, _PREFIXES[scheme], strict=True)
            states += [State(prefix + separator + kind, role, kind) for role, prefix in prefixes]
            states += [State("B" + separator + kind, role, kind, True) for role in "BS" if kind in touching]
        return cls(scheme, tuple(states))

    @classmethod
    def of_segments(cls) -> "TagSet":
        return cls("BMES", tuple(map(State, _PREFIXES["BMES"], _ROLES)))

    def extended(self, earlier: "TagSet") -> "TagSet":
        """With the states of an earlier model too."""
        if earlier.scheme != self.scheme:
            schemes = (f"{own.scheme or 'plain'} labels" for own in (earlier, self))
            raise InputError(
                "The warm start has {} and the data {}. Convert the data, or start afresh.".format(*schemes)
            )
        return TagSet(self.scheme, (*self.states, *(state for state in earlier.states if state.name not in self.names)))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "TagSet":
        return cls(saved["scheme"], tuple(State(*state) for state in saved["states"]))

    def to_json(self) -> dict[str, Any]:
        return {"scheme": self.scheme, "states": self.states}

    def __len__(self) -> int:
        return len(self.states)

    @cached_property
    def names(self) -> list[str]:
        return [state.name for state in self.states]

    @cached_property
    def labels(self) -> Column:
        """The user's label of each state."""
        return Column.of([state.label for state in self.states])

    @cached_property
    def allowed(self) -> NDArray[np.bool_]:
        """(states + 1, states + 1), [from, to]; the last row and column are the sentence's edge."""
        states, iob1 = [*self.states, State("")], self.scheme == "IOB1"

        def may_follow(before: State, after: State) -> bool:
            if before.role in ("B", "I") or after.role in ("I", "E"):
                return before.role in ("B", "I") and after.role in ("I", "E") and before.type == after.type
            return not iob1 or after.touching == bool(before.role and after.role and before.type == after.type)

        return np.array([[may_follow(before, after) for after in states] for before in states])

    @cached_property
    def barrier(self) -> NDArray[np.float64]:
        """What is added to transition scores: 0 where `allowed`, else -inf."""
        return np.where(self.allowed, 0.0, -np.inf)

    @cached_property
    def twins(self) -> Ints:
        """For each state, the one that differs only in `touching`, or -1."""
        number = {name: state for state, name in enumerate(self.names)}
        return np.array(
            [number.get(s._replace(touching=not s.touching).name, -1) if s.role else -1 for s in self.states]
        )

    @cached_property
    def kinds(self) -> list[str]:
        """What a dictionary may give a phrase: a span type or O, or without a scheme a label."""
        return list(dict.fromkeys(state.type if state.role else state.label for state in self.states))

    def states_of(self, spans: Spans) -> tuple[Ints, NDArray[np.bool_]]:
        """The tokens of spans whose types are `kinds`, and the states (tokens, states) that spell those spans."""
        lengths = spans.ends - spans.starts
        places = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        roles = np.array([*"IEBS"])[2 * (places == 0) + (places == np.repeat(lengths, lengths) - 1)]
        own_kinds = np.array([self.kinds.index(state.type if state.role else state.label) for state in self.states])
        kinds = np.repeat(spans.types.lookup({kind: number for number, kind in enumerate(self.kinds)}), lengths)
        own_roles = np.array([state.role for state in self.states])
        fits = (kinds[:, None] == own_kinds) & ((roles[:, None] == own_roles) | (own_roles == ""))
        return np.repeat(spans.starts, lengths) + places, fits

    def encode(self, labels: Column, offsets: Ints) -> Ints:
        """The state of each token of the labels that this set was learnt from."""
        if self.scheme is None:
            return labels.lookup({label: state for state, label in enumerate(self.names)})
        spans = read_spans(labels, offsets)
        number = {name: state for state, name in enumerate(self.names)}
        touching = _follows_its_like(spans, offsets) & (self.scheme == "IOB1")
        variants = [State("", role, "", prime) for prime in (False, True) for role in _ROLES]
        table = np.array(
            [[number.get(v._replace(type=kind).name, -1) for v in variants] for kind in spans.types.values]
        )
        table = table.reshape(-1, len(variants)).astype(np.int32)
        states = np.full(len(labels.ids), number.get("O", -1), np.int32)
        lengths = spans.ends - spans.starts
        inside = np.cumsum(
            np.bincount(spans.starts, minlength=len(states) + 1) - np.bincount(spans.ends, minlength=len(states) + 1)
        )
        states[inside[:-1] > 0] = np.repeat(table[spans.types.ids, 1], lengths)
        states[spans.ends - 1] = table[spans.types.ids, 2]
        states[spans.starts] = table[spans.types.ids, np.where(lengths == 1, 3, 0) + 4 * touching]
        return states

    def compatible(self, labels: Column) -> NDArray[np.bool_]:
        """(tokens, states): the states that each label may stand for. A label outside this set allows them all."""
        own = np.array([state.label for state in self.states], object)
        table = np.array([own == label for label in labels.values], np.bool_).reshape(-1, len(self))
        return (table | ~table.any(axis=1, keepdims=True))[labels.ids]

    def decode(self, states: Ints) -> Column:
        return Column(self.labels.values, self.labels.ids[states])


def ill_formed(labels: Column, offsets: Ints) -> Ints:
    """The sentences whose labels are not how their scheme writes the spans that they are read as."""
    tagset = TagSet.learn(labels, offsets)
    rewritten = tagset.labels.ids[tagset.encode(labels, offsets)]
    differs = rewritten != labels.lookup({label: number for number, label in enumerate(tagset.labels.values)})
    return np.unique(np.searchsorted(offsets, np.flatnonzero(differs), side="right") - 1)
