"""The `laplace` language model."""

from seqloom.models.kernels import Floats, Ints
from seqloom.models.ngrams import laplace
from seqloom.predictors.base import Job
from seqloom.predictors.language.ngram import NgramModel
from seqloom.predictors.saved import Bundle
from seqloom.settings.language_models import LaplaceSettings

_K_WITHOUT_DEV = 0.01


class Laplace(NgramModel[LaplaceSettings]):
    """N-gram counts, with k added to each."""

    name, settings_class = "laplace", LaplaceSettings

    @property
    def order(self) -> int:
        return self.settings.order

    @property
    def k(self) -> float:
        return float(self.settings.k or self.tuned["k"])

    def _learn(self, train: Ints, dev: Ints | None, job: Job) -> None:
        self.counts = laplace.NgramCounts.of(self.with_context(train)[0], self.vocabulary.start_id, self.order)
        if self.settings.k is None and dev is None:
            self.tuned["k"] = _K_WITHOUT_DEV
        elif self.settings.k is None and dev is not None:
            marked, own = self.with_context(dev)
            hits, totals = self.counts.look_up(marked)
            self.tuned["k"] = laplace.best_k(hits[own], totals[own], self.counts.outcomes)

    def _log_probs(self, marked: Ints) -> Floats:
        return laplace.log_probs(*self.counts.look_up(marked), self.k, self.counts.outcomes)

    def _following(self, context: Ints) -> Floats:
        hits = self.counts.following(context)
        return laplace.log_probs(hits, hits.sum(), self.k, self.counts.outcomes)

    def _pack(self) -> Bundle:
        arrays = {f"counts.{n}": counts for n, counts in enumerate(self.counts.counts, 1)}
        arrays |= {f"totals.{n}": totals for n, totals in enumerate(self.counts.totals, 1)}
        return Bundle(arrays=arrays) | self._pack_levels(self.counts.levels)

    def _unpack(self, bundle: Bundle) -> None:
        arrays, orders = bundle.arrays, range(1, self.order + 1)
        levels = self._unpack_levels(bundle, self.order)
        self.counts = laplace.NgramCounts(
            levels, *([arrays[f"{kind}.{n}"] for n in orders] for kind in ("counts", "totals"))
        )
