"""Training and dev data as a tagger's chain sees them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqloom.corpus.schemes import UNLABELLED, TagSet
from seqloom.corpus.sentences import Sentences
from seqloom.models import chain, ragged
from seqloom.models.kernels import Flags, Ints
from seqloom.predictors.tagging import metrics
from seqloom.settings.errors import InputError


def shuffled(train: Sentences, seed: int) -> Sentences:
    """In random order, and without the sentences that have no label at all."""
    rows = np.random.default_rng(seed).permutation(len(train))
    if train.labels is None or not (is_labelled := train.labels.test(lambda label: label != UNLABELLED)).any():
        raise InputError("There are no labelled tokens to train on. Check --label-column.")
    return train.take(rows[ragged.row_sums(is_labelled, train.offsets)[rows] > 0])


@dataclass
class Lesson:
    tagset: TagSet
    train: Sentences  # in random order
    dev: Sentences | None
    fused: bool = False  # the chain runs on the GPU

    def _complete(self, sentences: Sentences) -> Flags:
        """Whether each sentence has a label of the tag set on every token."""
        assert sentences.labels is not None
        known = set(self.tagset.labels.values)
        lacking = sentences.labels.test(
            lambda label: label == UNLABELLED or (sentences is self.dev and label not in known)
        )
        return ~ragged.row_sums(lacking, sentences.offsets).astype(np.bool_)

    def _states(self, sentences: Sentences) -> Ints:
        assert sentences.labels is not None
        return self.tagset.encode(sentences.labels, sentences.offsets)

    def fully_labelled(self) -> tuple[Sentences, Ints]:
        train = self.train.take(np.flatnonzero(self._complete(self.train)))
        return train, self._states(train)

    @cached_property
    def gold(self) -> Ints | Flags:
        """The state of each training token or, if any lacks a label, the states (tokens, states) that each may take."""
        train, complete = self.train, self._complete(self.train)
        if complete.all():
            return self._states(train)
        assert train.labels is not None
        allowed = self.tagset.compatible(train.labels)
        allowed[np.repeat(complete, np.diff(train.offsets))] = self.fully_labelled()[1][:, None] == np.arange(
            len(self.tagset)
        )
        blank = chain.Scores(np.zeros(allowed.shape, np.float32), train.offsets, self.tagset.barrier)
        if len(stuck := np.flatnonzero(chain.best_paths(chain.restricted(blank, allowed))[1] == -np.inf)):
            words = " ".join(train.take(stuck[:1]).words.strings())[:80]
            raise InputError(f"No {self.tagset.scheme} sequence fits the partial labels of '{words}'. Correct them.")
        return allowed

    def examine(self, scores: chain.Scores) -> tuple[float, dict[str, float]]:
        """The headline score on dev, and the same as a metric."""
        assert self.dev is not None and self.dev.labels is not None
        predicted = self.tagset.decode(chain.best_paths(scores._replace(fused=self.fused))[0])
        as_spans = bool(self.tagset.scheme)
        score = metrics.compare(self.dev.labels, predicted, self.dev.offsets, as_spans).scores()["f1"]
        return score, {f"dev_{metrics.headline_of(as_spans)}": score}

    def calibration(self, scores: chain.Scores) -> float:
        """The factor on all scores under which dev's labels are likeliest. It changes no best path.

        Dropout and margins find better labels than plain likelihood does, but leave the probabilities off.
        """
        assert self.dev is not None
        states = self._states(self.dev)
        gold = chain.path_scores(scores, np.maximum(states, 0))
        usable = self._complete(self.dev) & (ragged.row_sums(states < 0, self.dev.offsets) == 0) & np.isfinite(gold)

        def loss(factor: float) -> float:
            edges = scores.edges._replace(scores=scores.edges.scores * factor)
            scaled = chain.Scores(
                scores.emissions * factor, scores.offsets, scores.transitions * factor, edges, self.fused
            )
            return float((chain.posterior(scaled).log_partition - factor * gold)[usable].sum())

        factor, least = 1.0, loss(1.0)
        for step in (0.4, 0.2, 0.1, 0.05, 0.025):  # the loss is convex in the factor
            least, factor = min((least, factor), *((loss(own), own) for own in (factor - step, factor + step)))
        return round(factor, 3) if usable.sum() >= 10 else 1.0
