"""What every tagger can do, given one method of its own: `scores`."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from seqloom.corpus.limits import MOST_STATES, MOST_TAGGED
from seqloom.corpus.phrases import Phrases, read_phrases
from seqloom.corpus.schemes import TagSet
from seqloom.corpus.sentences import Sentences
from seqloom.corpus.tokenizers import normalize_words
from seqloom.models import chain
from seqloom.predictors.base import Job, OwnSettings, Predictor
from seqloom.predictors.evaluation import Evaluation
from seqloom.predictors.saved import Bundle
from seqloom.predictors.tagging.assessment import assess
from seqloom.predictors.tagging.characters import Bonds, Characters, Cuts, Cutting, allowed_roles, spelt_out
from seqloom.predictors.tagging.cutter import Cutter
from seqloom.predictors.tagging.functions import FeatureFunction
from seqloom.predictors.tagging.inputs import Batch, Inputs, Pins, Tokens, sentences_of
from seqloom.predictors.tagging.lesson import Lesson, shuffled
from seqloom.predictors.tagging.results import Decoding, Tagged
from seqloom.settings.base import suggest
from seqloom.settings.data import Normalization, Recipe
from seqloom.settings.errors import InputError

Labels = Sequence[Sequence[str | None]]
Dictionary = Mapping[str, str] | Iterable[str] | str | PathLike[str] | Phrases


class Tagger(Predictor[OwnSettings], Cutting):
    tagset: TagSet
    known_words: list[str]
    feature_count: int
    reads_features: ClassVar[bool] = True

    @abstractmethod
    def scores(self, units: Sentences) -> chain.Scores:
        """The chain over normalized tokens, or for a segmenter characters."""

    @abstractmethod
    def _learn(self, lesson: Lesson, job: Job) -> None: ...

    @classmethod
    def fit(
        cls,
        sentences: Sequence[Tokens],
        labels: Labels | None = None,
        dev: tuple[Sequence[Tokens], Labels] | Sequence[Tokens] | None = None,
        *,
        tokenizer: str = "learned",
        normalize: Normalization | dict[str, Any] | None = None,
        functions: Sequence[FeatureFunction] = (),
        warm_start: "Tagger[Any] | str | PathLike[str] | None" = None,
        unlabelled: Inputs | PathLike[str] = (),
        device: str = "auto",
        seed: int = 0,
        **settings: Any,
    ) -> Self:
        """Trains in memory, with no Prefect or MLflow. Without `labels`, the sentences' words train a segmenter."""
        keys = cls.settings_class.model_fields
        if ((functions or warm_start) and "warm_start" not in keys) or (unlabelled and "unlabelled" not in keys):
            raise InputError("Only maxent and crf take functions or a warm start, and only hmm takes unlabelled text.")
        if isinstance(unlabelled, str | PathLike):
            settings["unlabelled"], unlabelled = unlabelled, ()
        if isinstance(warm_start, str | PathLike):
            settings["warm_start"], warm_start = warm_start, None
        task = "segment" if labels is None else "tag"
        recipe = Recipe.parse({"task": task, "tokenizer": tokenizer, "normalize": normalize or {}}).settled()
        held_out = (sentences_of(dev) if labels is None else sentences_of(*dev)) if dev else None  # type: ignore[arg-type]
        job = Job(recipe, sentences_of(sentences, labels), held_out, device=device, seed=seed)
        job = replace(job, functions=functions, parent=warm_start, unlabelled=unlabelled)
        return cls.learn(job, cls.settings_class.parse(settings))

    @classmethod
    def learn(cls, job: Job, settings: OwnSettings) -> Self:
        model = cls(job.recipe, settings)
        model.feature_count = len(job.train.features) if cls.reads_features else 0
        model.known_words = normalize_words(job.train.words, job.recipe.normalize).values
        train = shuffled(model.units_of(job.train), job.seed)
        model.tagset, model.cutter = model._learn_tagset(train, job), job.cutter
        if len(model.tagset) > MOST_STATES:
            cause = f"The labels need {len(model.tagset):,} states, and a tagger has at most {MOST_STATES:,}."
            raise InputError(f"{cause} Check --label-column.")
        if job.recipe.tokenizer == "learned" and not (job.cutter or model.segments):
            model.cutter = Cutter.learn(Job(job.recipe, job.train, seed=job.seed))
        model._learn(
            Lesson(model.tagset, train, model.units_of(job.dev) if job.dev else None, job.device == "triton"),
            job,
        )
        return model

    def _learn_tagset(self, train: Sentences, job: Job) -> TagSet:
        assert train.labels is not None
        return TagSet.of_segments() if self.segments else TagSet.learn(train.labels, train.offsets)

    @property
    def segments(self) -> bool:
        return self.recipe.task == "segment"

    @property
    def labels(self) -> list[str]:
        return self.tagset.labels.values

    def explain(self) -> dict[str, pl.DataFrame]:
        """Adds the `score` of each step `from` a state `to` the next; null where the scheme forbids it."""
        scores = self.scores(self._normalized(Sentences.of([]))).transitions.ravel()
        names = self.tagset.names
        steps = pl.DataFrame(list(product([*names, "<start>"], [*names, "<end>"])), ["from", "to"], orient="row")
        steps = steps.with_columns(score=pl.Series(np.where(np.isfinite(scores), scores, np.nan)).fill_nan(None))
        return self.insights | {"transitions": steps[:-1]}

    def units_of(self, gold: Sentences) -> Sentences:
        """What the chain labels."""
        return self._normalized(spelt_out(gold) if self.segments else gold)

    def _normalized(self, written: Sentences) -> Sentences:
        if len(written.features) < self.feature_count and written.tokens:
            cause = f"This model reads {self.feature_count} feature columns, and got {len(written.features)}."
            raise InputError(f"{cause} Give a file with those columns, or from Python a tuple per token.")
        words = normalize_words(written.words, self.recipe.normalize)
        features = written.features[: self.feature_count] if written.tokens else (words,) * self.feature_count
        return Sentences(words, written.offsets, written.labels, features)

    def tag(
        self, inputs: Inputs | Sentences, *, pins: Pins | None = None, dictionary: Dictionary | None = None
    ) -> list[Tagged]:
        """A result per input, which is raw text or a list of tokens.

        `dictionary` maps phrases to the label or span type that they always get; a segmenter takes a list of words.
        """
        if isinstance(inputs, str):
            raise InputError("Give a list of inputs, not one string: [text].")
        phrases = None if dictionary is None else self.dictionary(dictionary)
        inputs = inputs if isinstance(inputs, Sentences | list) else list(inputs)
        if isinstance(inputs, list) and (longest := max(map(len, inputs), default=0)) > MOST_TAGGED:
            cause = f"An input has {longest:,} characters or tokens, and a tagger takes at most {MOST_TAGGED:,}."
            raise InputError(f"{cause} Break it into lines, as --sentences split does.")
        if isinstance(inputs, list) and len({isinstance(own, str) for own in inputs}) > 1:
            return self._tag_each_kind(inputs, pins, phrases)
        batch, matches = self._prepare(inputs, phrases), None
        if phrases and not self.segments:  # a segmenter's matches are already among its bonds
            matches = phrases.find(batch.written.words, batch.written.offsets)
        if pins is not None or matches:
            batch = batch.constrained(self.tagset, pins, matches)
        return self._decode(batch).results()

    def _tag_each_kind(self, inputs: Inputs, pins: Pins | None, phrases: Phrases | None) -> list[Tagged]:
        results: dict[int, Tagged] = {}
        for is_text in (True, False):
            rows = [row for row, own in enumerate(inputs) if isinstance(own, str) == is_text]
            own_pins = [pins[row] for row in rows] if pins else None
            found = self.tag([inputs[row] for row in rows], pins=own_pins, dictionary=phrases)
            results |= dict(zip(rows, found, strict=True))
        return [results[row] for row in range(len(inputs))]

    def dictionary(self, entries: Dictionary) -> Phrases:
        """Prepares a dictionary, or the file of one, so that it can be used for many calls."""
        if isinstance(entries, Phrases):
            return entries
        entries = read_phrases(entries) if isinstance(entries, str | PathLike) else entries
        labelled = dict(entries) if isinstance(entries, Mapping) else dict.fromkeys(entries, "")
        for phrase, label in () if self.segments else labelled.items():
            if label not in self.tagset.kinds:
                cause = f"The dictionary gives '{phrase}' the label '{label}', which the model lacks."
                raise InputError(f"{cause} {suggest(label, self.tagset.kinds)}")
        return Phrases(labelled, self.recipe.normalize)

    def _prepare(self, inputs: Inputs | Sentences, phrases: Phrases | None = None) -> Batch:
        if isinstance(inputs, Sentences) and self.segments:
            inputs = list(map("".join, inputs.nested(inputs.words.strings())))
        if isinstance(inputs, Sentences) or not (self.segments or (inputs and isinstance(inputs[0], str))):
            written = inputs if isinstance(inputs, Sentences) else sentences_of(inputs)
            return Batch(written, self._normalized(written), np.arange(len(written) + 1))
        characters = Characters.of([own if isinstance(own, str) else "".join(map(str, own)) for own in inputs])
        whole = self.segments or not self.tagset.scheme
        bonds = characters.bonds(characters.find(phrases) if phrases else None, whole)
        if self.segments:
            return self._of_characters(characters, bonds)
        cuts = self.cut(characters, bonds)
        raw = characters.texts, cuts.starts, cuts.ends
        return Batch(cuts.sentences, self._normalized(cuts.sentences), cuts.inputs, raw=raw)

    def _of_characters(self, characters: Characters, bonds: Bonds) -> Batch:
        written, places = Sentences(characters.column, characters.offsets), characters.places()
        allowed = allowed_roles(bonds, np.array([state.role in "BS" for state in self.tagset.states]))
        raw = characters.texts, places, places + 1
        return Batch(written, self._normalized(written), np.arange(len(written) + 1), allowed, raw)

    def _decode(self, batch: Batch) -> Decoding:
        return Decoding(batch, self.scores(batch.units)._replace(fused=self.fused), self.tagset, self.segments)

    def cut(self, characters: Characters, bonds: Bonds) -> Cuts:
        if self.segments:
            opens = np.zeros(len(characters.positions), np.bool_)
            opens[self._decode(self._of_characters(characters, bonds)).unit_spans.starts] = True
            return characters.cut(opens, characters.sentence_starts(opens, bonds))
        if self.cutter:
            return self.cutter.cut(characters, bonds)
        return characters.cut_by_rule(self.recipe.tokenizer, bonds)

    def evaluate(self, gold: Sequence[Tokens] | Sentences, labels: Labels | None = None) -> Evaluation:
        return assess(self, gold if isinstance(gold, Sentences) else sentences_of(gold, labels))

    def to_bundle(self) -> Bundle:
        facts = {"tagset": self.tagset.to_json(), "feature_count": self.feature_count}
        return super().to_bundle() | Bundle(facts, tables={"words": pl.DataFrame({"word": self.known_words})})

    def _unpack_shared(self, bundle: Bundle) -> None:
        self.tagset = TagSet.from_json(bundle.facts["tagset"])
        self.feature_count = bundle.facts["feature_count"]
        self.known_words = bundle.tables["words"]["word"].to_list()
