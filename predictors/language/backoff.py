"""Language models that fit in an ARPA file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from seqloom.corpus.tokenizers import END, START
from seqloom.corpus.vocabulary import END_ID
from seqloom.models import paging
from seqloom.models.kernels import Floats, Ints
from seqloom.models.ngrams import kneser_ney, pruning, spilled
from seqloom.models.ngrams.backoff import Backoff
from seqloom.models.ngrams.trie import Level
from seqloom.predictors.base import Job, OwnSettings
from seqloom.predictors.language import arpa
from seqloom.predictors.language.base import LanguageModel
from seqloom.predictors.language.ngram import NgramModel
from seqloom.predictors.saved import Bundle
from seqloom.settings.base import Settings
from seqloom.settings.errors import InputError
from seqloom.settings.language_models import KneserNeySettings

_LN_10 = float(np.log(10))
_TOKEN_BYTES, _NGRAM_BYTES = 32, 20  # the most that estimation in memory takes for a token, and for each of its n-grams


class BackoffModel(NgramModel[OwnSettings]):
    table: Backoff

    @property
    def order(self) -> int:
        return self.table.order

    def _log_probs(self, marked: Ints) -> Floats:
        return self.table.score(marked) * _LN_10

    def _following(self, context: Ints) -> Floats:
        return np.multiply(self.table.following(context), _LN_10, dtype=np.float64)

    def log_prob(self, token: str, context: Sequence[str] = ()) -> float:
        """ln P(token | exactly this context). Here `<s>` and `</s>` are the marks."""
        tokens, marks = [*context, token], {START: self.vocabulary.start_id, END: END_ID}
        ids = [marks.get(name, own) for name, own in zip(tokens, self.index.ids_of(tokens), strict=True)]
        return float(self._log_probs(np.array(ids, np.int32))[-1])

    def limit_memory(self, size: int) -> None:
        if 16 * sum(self.table.sizes) > size / 2:
            self.table = replace(self.table, window=max(size // 128, 1))

    def as_backoff(self) -> "BackoffModel[Any]":
        return self

    def pruned(self, max_ngrams: int) -> "Arpa":
        """Pruned by relative entropy to this many n-grams, unigrams included."""
        return Arpa.like(self, _pruned(self.table, max_ngrams))

    def _pack(self) -> Bundle:
        arrays = {f"log_probs.{n}": own for n, own in enumerate(self.table.log_probs, 1)}
        arrays |= {f"backoffs.{n}": own for n, own in enumerate(self.table.backoffs, 1)}
        return Bundle({"ngrams": self.table.sizes}, arrays) | self._pack_levels(self.table.levels)

    def _unpack(self, bundle: Bundle) -> None:
        orders = range(1, len(bundle.facts["ngrams"]) + 1)
        levels: list[Level] = self._unpack_levels(bundle, len(orders))
        self.table = Backoff(
            levels,
            [bundle.arrays[f"log_probs.{n}"] for n in orders],
            [bundle.arrays[f"backoffs.{n}"] for n in orders[:-1]],
        )


def _pruned(table: Backoff, size: int) -> Backoff:
    if size < table.sizes[0]:
        raise InputError(
            f"Pruning keeps all {table.sizes[0]:,} unigrams. Allow that many n-grams, or shrink the vocabulary."
        )
    return pruning.prune(table, size, END_ID)


class KneserNey(BackoffModel[KneserNeySettings]):
    """Interpolated modified Kneser-Ney."""

    name, settings_class = "kneser-ney", KneserNeySettings

    def _learn(self, train: Ints, dev: Ints | None, job: Job) -> None:
        settings, start = self.settings, self.vocabulary.start_id
        order = self.tuned["order"] = settings.order or (
            7 if self.recipe.tokenizer == "char" and len(self.vocabulary) < 1000 else 5
        )

        def in_pieces(size: int) -> Iterator[Ints]:
            for number, piece in enumerate(paging.pieces(train, size)):
                yield self.with_context(piece, np.empty(0, np.int32) if number else None)[0]

        if job.scratch and job.memory and len(train) * (_TOKEN_BYTES + order * _NGRAM_BYTES) > job.memory:
            if settings.max_ngrams:
                raise InputError(
                    "Pruning to max_ngrams needs the whole model in memory. Raise 'memory', or use 'prune'."
                )
            self.table, discounts = spilled.estimate(in_pieces, start, order, settings.prune, job.scratch, job.memory)
        else:
            self.table, discounts = kneser_ney.estimate(self.with_context(train)[0], start, order, settings.prune)
        if failed := [str(n) for n, own in enumerate(discounts, 1) if own is None]:
            fixed = ", ".join(map("{:g}".format, kneser_ney.FALLBACK))
            self.notes.append(f"Discounts cannot be estimated at order {', '.join(failed)}; they fall back to {fixed}.")
        if settings.max_ngrams:
            self.table = _pruned(self.table, settings.max_ngrams)


class Arpa(BackoffModel[Settings]):
    """A back-off model that was read from an ARPA file, or made by mixing or pruning."""

    name, settings_class = "arpa", Settings

    def _learn(self, train: Ints, dev: Ints | None, job: Job) -> None:
        raise InputError("An ARPA model is read from a file, with seqloom.load. To train one, use KneserNey.")

    def word_shares(self) -> Floats:
        """An ARPA file has no counts."""
        return 10.0 ** self.table.log_probs[0][:-1].astype(np.float64)

    @classmethod
    def open(cls, path: Path, encoding: str = "utf-8") -> Self:
        table, vocabulary, recipe = arpa.read(path, encoding)
        model = cls(recipe, Settings())
        model.table, model.vocabulary = table, vocabulary
        return model

    @classmethod
    def like(cls, other: LanguageModel[Any], table: Backoff) -> Self:
        model = cls(other.recipe, Settings())
        model.table, model.vocabulary, model.cutter = table, other.vocabulary, other.cutter
        return model
