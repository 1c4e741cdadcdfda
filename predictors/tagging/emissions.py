"""Smoothed emission counts for an HMM, with the suffix model of TnT (Brants 2000) for rare and unknown words."""

from itertools import chain

import numpy as np

from seqloom.corpus.sentences import Column, Sentences
from seqloom.models.hmm import add_rows
from seqloom.models.kernels import Floats, Ints
from seqloom.predictors.tagging.symbols import Symbols, case_variants, casing, observed, signatures
from seqloom.settings.taggers import HmmSettings

_SUFFIX_TRUST = 6.0  # words with a suffix that weigh as much as the next shorter suffix
_GUESS_TRUST = 1.0  # tokens that the guess from suffix and case is worth
_KIN_TRUST = 0.7  # the share of a guess that comes from the word's other spellings, where it has any
_UNSEEN = 0.05  # tokens that a spelling counts for before it has been seen


def smoothed_counts(
    train: Sentences, states: Ints, size: int, extra: list[str], settings: HmmSettings
) -> tuple[Symbols, Floats]:
    """The symbols, and (symbols, states) counts with no zero. `extra` are further words to have a symbol."""
    words = observed(train)
    used = words.take(slice(None)).values
    names = list(dict.fromkeys(chain(used, extra, chain.from_iterable(map(case_variants, used)))))
    ids = words.lookup({name: number for number, name in enumerate(names)}).astype(np.int64)
    counts = np.bincount(ids * size + states, minlength=len(names) * size).reshape(-1, size).astype(np.float64)
    totals = counts.sum(1, keepdims=True)
    # Each rare word casts one vote, shared among its states.
    votes = counts / np.maximum(totals, 1) * (totals <= max(settings.rare_count, totals[totals > 0].min()))
    signature_names, by_signature, signature_mass, guess = _suffix_model(names, votes, settings.suffix_length)
    guess = _with_kin(names, counts, votes, guess)
    by_word = (counts + _GUESS_TRUST * guess) / (totals + _GUESS_TRUST) * (totals + _UNSEEN)
    unknown = (totals == 1).sum() + 1  # Good-Turing: new words turn up as often as words seen once did
    by_signature *= (signature_mass * unknown / signature_mass.sum())[:, None]
    return Symbols(names + signature_names, settings.suffix_length), np.concatenate([by_word, by_signature])


def _suffix_model(names: list[str], votes: Floats, longest: int) -> tuple[list[str], Floats, Floats, Floats]:
    """The signatures of rare words, P(state | signature) and their votes; and each name's guess from its own."""
    ladders = [signatures(name, longest) for name in names]
    rungs = Column.of([ladder[min(depth, len(ladder) - 1)] for ladder in ladders for depth in range(longest + 2)])
    ids = rungs.ids.reshape(len(names), -1)
    tallies = np.zeros((len(rungs.values), votes.shape[1]))
    shares, guess = np.empty_like(tallies), np.full_like(votes, 1 / votes.shape[1])
    for depth, own in enumerate(ids.T):
        rows = np.flatnonzero(own != ids[:, depth - 1]) if depth else np.arange(len(names))
        add_rows(tallies, own[rows], votes[rows])
        found = tallies[own[rows]]
        guess[rows] = (found + _SUFFIX_TRUST * guess[rows]) / (found.sum(1, keepdims=True) + _SUFFIX_TRUST)
        shares[own[rows]] = guess[rows]
    kept = np.flatnonzero(tallies.sum(1) > 0)
    return [rungs.values[rung] for rung in kept.tolist()], shares[kept], tallies[kept].sum(1), guess


def _with_kin(names: list[str], counts: Floats, votes: Floats, guess: Floats) -> Floats:
    """Mixes in the word's other spellings. Rare words show how a casing changes the state, as `bill` to `Bill`."""
    families = Column.of([name[1:].lower() for name in names])
    casings = Column.of([*map(casing, names)])
    pooled = np.zeros((len(families.values), counts.shape[1]))
    add_rows(pooled, families.ids, counts)
    kin = pooled[families.ids] - counts
    has_kin = kin.sum(1) > 0.5
    for case in range(len(casings.values)):
        rows = np.flatnonzero(has_kin & (casings.ids == case))
        shares = kin[rows] / kin[rows].sum(1, keepdims=True)
        moves = shares.T @ votes[rows] + np.eye(counts.shape[1])  # [state of the kin, own state]
        guess[rows] += _KIN_TRUST * (shares @ (moves / moves.sum(1, keepdims=True)) - guess[rows])
    return guess
