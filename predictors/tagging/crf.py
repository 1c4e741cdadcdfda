"""The `crf` and `maxent` taggers."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from seqloom.corpus.schemes import TagSet, read_spans
from seqloom.corpus.sentences import Column, Sentences
from seqloom.models import chain
from seqloom.models.keys import KeyIndex
from seqloom.models.linear.model import Linear
from seqloom.predictors import registry
from seqloom.predictors.base import Job
from seqloom.predictors.saved import Bundle
from seqloom.predictors.tagging.base import Tagger
from seqloom.predictors.tagging.cutter import Cutter
from seqloom.predictors.tagging.features import Features
from seqloom.predictors.tagging.functions import FeatureFunction, fire, names_of
from seqloom.predictors.tagging.hmm import Hmm
from seqloom.predictors.tagging.lesson import Lesson
from seqloom.predictors.tagging.lexicon import Lexicon
from seqloom.predictors.tagging.sparse import Fit, Inheritance, Observed, SparseModel, attributes_of
from seqloom.predictors.tagging.templates import WORDS, Templates
from seqloom.settings.errors import InputError
from seqloom.settings.taggers import LinearSettings

_FEATURES_SHOWN = 15  # per state


class Crf(Tagger[LinearSettings]):
    """A linear-chain conditional random field over sparse features."""

    name, settings_class = "crf", LinearSettings
    chained: ClassVar[bool] = True
    features: Features
    sparse: SparseModel
    functions: Sequence[FeatureFunction] = ()
    function_names: Sequence[str] = ()
    _parent: "Crf | None" = None

    def _learn_tagset(self, train: Sentences, job: Job) -> TagSet:
        """After a warm start, labels that only the parent knew are kept."""
        own, parent = super()._learn_tagset(train, job), job.parent
        if parent is None and self.settings.warm_start:
            parent = registry.load(self.settings.warm_start, job.functions)
        if parent is None:
            return own
        if not isinstance(parent, Crf | Hmm) or parent.recipe.task != self.recipe.task:
            raise InputError(f"A warm start needs an hmm, maxent or crf model of the task '{self.recipe.task}'.")
        if parent.feature_count > self.feature_count:
            raise InputError(
                f"The warm start reads {parent.feature_count} feature columns. Give them with --feature-columns."
            )
        self._parent = parent.to_crf() if isinstance(parent, Hmm) else parent
        self.known_words = list(dict.fromkeys([*self.known_words, *parent.known_words]))
        return own.extended(parent.tagset)

    def _learn(self, lesson: Lesson, job: Job) -> None:
        parent, self._parent, inherited = self._parent, None, None
        self.functions = job.functions or (parent.functions if parent else ())
        self.function_names = names_of(self.functions)
        if parent and parent.cutter and isinstance(self.cutter, Cutter) and self.cutter.sparse is None:
            self.cutter = parent.cutter  # the new data is too little to learn tokens from
        self.features = Features.plan(self.settings, lesson.train, self.recipe, parent.features if parent else None)
        self.notes += self.features.notes(lesson.train)
        if parent:
            weights = dict(zip(parent.function_names, parent.sparse.linear.function_weights, strict=True))
            states = np.array([self.tagset.names.index(name) for name in parent.tagset.names])
            inherited = Inheritance(
                parent.sparse, states, np.array([weights.get(own, 0) for own in self.function_names])
            )
        lexicon = None
        if self.segments and lesson.train.labels:
            words = read_spans(lesson.train.labels, lesson.train.offsets)
            earlier = parent.features.lexicon if parent else None
            lexicon, self.features.lexicon = Lexicon.learn(
                lesson.train.words, lesson.train.offsets, *words[:2], earlier
            )
        train, self.features.lexicon = self._observe(lesson.train), lexicon
        dev = lesson.dev and self._observe(lesson.dev)
        fit = Fit(
            self.settings, self.tagset.barrier, job.report, self.chained, len(self.functions), job.seed, lesson.fused
        )
        self.sparse = fit.run(
            self.features.templates, train, lesson.gold, (dev, lesson.examine) if dev else None, inherited
        )
        self.tuned["epochs"] = max(fit.epochs, 1)
        if dev and not (self.settings.uses_lbfgs or self.settings.sharpness):
            self.tuned["sharpness"] = lesson.calibration(self.sparse.scores(dev))
        self.sparse.linear.parameters[:] *= self.settings.sharpness or self.tuned.get("sharpness", 1.0)
        self.insights["features"] = self._strongest(train)

    def _strongest(self, train: Observed) -> pl.DataFrame:
        top = self.sparse.strongest(train, _FEATURES_SHOWN).sort("state", maintain_order=True)
        return top.select(label=pl.Series(self.tagset.names).gather(top["state"]), feature="feature", weight="weight")

    @property
    def function_weights(self) -> dict[str, float]:
        return dict(zip(self.function_names, self.sparse.linear.function_weights.tolist(), strict=True))

    def _observe(self, units: Sentences) -> Observed:
        return Observed(self.features.columns(units), units.offsets, fire(self.functions, units, self.tagset))

    def scores(self, units: Sentences) -> chain.Scores:
        return self.sparse.scores(self._observe(units))

    @classmethod
    def from_hmm(cls, hmm: Hmm) -> Self:
        crf = cls(hmm.recipe, LinearSettings(templates=["symbol[0]"]))
        names = hmm.symbols.names
        size = len(hmm.tagset)
        crf.tagset = hmm.tagset
        crf.known_words = hmm.known_words
        crf.cutter = hmm.cutter
        crf.feature_count = hmm.feature_count
        crf.features = Features(Templates(["symbol[0]"]), symbols=hmm.symbols)
        index, every = KeyIndex(), Column(names, np.arange(len(names)))
        attributes_of(
            crf.features.templates, Observed({WORDS: every, "symbol": every}, np.array([0, len(names)])), index.add
        )
        linear = Linear.blank(
            np.zeros((len(names), (size + 7) // 8), np.uint8), np.ones(len(names), np.bool_), hmm.tagset.barrier
        )
        linear.weights[:] = hmm.model.emissions.ravel()
        linear.transitions[:] = np.nan_to_num(hmm.model.transitions, neginf=0)
        crf.sparse = SparseModel(crf.features.templates, index, linear)
        return crf

    def attach(self, functions: Sequence[Any]) -> None:
        by_name = dict(zip(names_of(functions), functions, strict=True))
        if missing := [name for name in self.function_names if name not in by_name]:
            remedy = f"Load it from Python: seqloom.load(path, functions=[{', '.join(self.function_names)}])."
            raise InputError(f"This model was trained with the feature function {missing[0]}, which is code. {remedy}")
        self.functions = [by_name[name] for name in self.function_names]

    def _pack(self) -> Bundle:
        return Bundle({"functions": self.function_names}) | self.features.to_bundle() | self.sparse.to_bundle()

    def _unpack(self, bundle: Bundle) -> None:
        self.function_names, self.features = bundle.facts["functions"], Features.from_bundle(bundle)
        self.sparse = SparseModel.from_bundle(bundle, self.features.templates, self.tagset.barrier)


class MaxEnt(Crf):
    """The same features without transition weights: each token is judged on its own."""

    name, chained = "maxent", False
