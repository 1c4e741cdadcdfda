"""The `hmm` tagger."""

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from seqloom.corpus.reading import read_texts
from seqloom.corpus.sentences import Sentences
from seqloom.models import chain
from seqloom.models.hmm import Counts, HiddenMarkov, baum_welch
from seqloom.models.progress import Progress
from seqloom.predictors.base import Job
from seqloom.predictors.saved import Bundle
from seqloom.predictors.tagging.base import Tagger
from seqloom.predictors.tagging.emissions import smoothed_counts
from seqloom.predictors.tagging.inputs import Inputs
from seqloom.predictors.tagging.lesson import Lesson
from seqloom.predictors.tagging.symbols import Symbols, observed
from seqloom.settings.errors import InputError
from seqloom.settings.taggers import HmmSettings

if TYPE_CHECKING:
    from seqloom.predictors.tagging.crf import Crf


class Hmm(Tagger[HmmSettings]):
    """A first-order hidden Markov model, with a suffix and shape model for unknown words."""

    name, settings_class = "hmm", HmmSettings
    reads_features = False

    def _learn(self, lesson: Lesson, job: Job) -> None:
        train, states = lesson.fully_labelled()
        if not train.tokens:
            raise InputError("An hmm needs some sentences with a label on every token. Add some, or train a crf.")
        unlabelled, extra = self._unlabelled_text(job), []
        if unlabelled:
            words = observed(unlabelled)
            extra = [words.values[word] for word in np.flatnonzero(words.counts() > 1).tolist()]
        self.symbols, emissions = smoothed_counts(train, states, len(self.tagset), extra, self.settings)
        steps = chain.path_counts(states, train.offsets, len(self.tagset)) + self.settings.smoothing
        steps[~self.tagset.allowed] = 0
        steps[-1, -1] = 0  # no sentence is empty
        self.model = HiddenMarkov.estimate(counts := Counts(emissions, steps))
        if unlabelled:
            self._reestimate(unlabelled, counts, lesson, job)

    def _unlabelled_text(self, job: Job) -> Sentences | None:
        """Raw text is cut by the model, so that all of it can be read as one list of sentences."""
        inputs = [*job.unlabelled, *read_texts(self.settings.unlabelled, self.recipe.layout.encoding)]
        if not self.segments:
            raw = iter(self.segment([own for own in inputs if isinstance(own, str)]))
            inputs = [next(raw) if isinstance(own, str) else own for own in inputs]
        return self._prepare(inputs).units if inputs else None

    def _reestimate(self, unlabelled: Sentences, prior: Counts, lesson: Lesson, job: Job) -> None:
        """Baum-Welch. Likelihood always rises and accuracy need not, so dev decides how many rounds count."""
        symbols, settings = self.symbols.encode(unlabelled), self.settings
        rounds = baum_welch(self.model, symbols, unlabelled.offsets, prior, settings.unlabelled_weight, lesson.fused)
        best = (lesson.examine(self.scores(lesson.dev))[0] if lesson.dev else 0), 0, self.model
        for number, (self.model, log_likelihood) in enumerate(islice(rounds, settings.iterations), 1):
            score, metrics = lesson.examine(self.scores(lesson.dev)) if lesson.dev else (number, {})
            best = (score, number, self.model) if score > best[0] else best
            job.report(
                Progress(
                    number / settings.iterations, number, {"train_loss": -log_likelihood / len(symbols), **metrics}
                )
            )
        _, self.tuned["iterations"], self.model = best

    def scores(self, units: Sentences) -> chain.Scores:
        return self.model.scores(self.symbols.encode(units), units.offsets)

    def log_likelihood(self, inputs: Inputs) -> list[float]:
        """log P(words) of each input, summed over all its taggings. An unknown word counts as its signature."""
        return [result.log_partition for result in self.tag(inputs)]

    def to_crf(self) -> "Crf":
        """A CRF with the same P(Y | X): a feature per symbol and transition, weighted by its log-probability."""
        from seqloom.predictors.tagging.crf import Crf

        return Crf.from_hmm(self)

    def _pack(self) -> Bundle:
        return Bundle(arrays=self.model._asdict()) | self.symbols.to_bundle()

    def _unpack(self, bundle: Bundle) -> None:
        self.model = HiddenMarkov(bundle.arrays["emissions"], bundle.arrays["transitions"])
        self.symbols = Symbols.from_bundle(bundle)
