"""What every tagger can do, given one method of its own: `scores`."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from seqloom.corpus.phrases import Phrases, read_phrases
from seqloom.corpus.schemes import UNLABELLED, TagSet
from seqloom.corpus.sentences import Column, Sentences
from seqloom.corpus.tokenizers import normalize_words
from seqloom.models import chain, ragged
from seqloom.predictors.base import Job, OwnSettings, Predictor
from seqloom.predictors.evaluation import Evaluation
from seqloom.predictors.saved import Bundle
from seqloom.predictors.tagging import metrics
from seqloom.predictors.tagging.characters import Bonds, Characters, Cuts, Cutting, allowed_roles, spelt_out
from seqloom.predictors.tagging.cutter import Cutter, running_text
from seqloom.predictors.tagging.functions import FeatureFunction
from seqloom.predictors.tagging.inputs import Batch, Inputs, Pins, Tokens, sentences_of
from seqloom.predictors.tagging.lesson import Lesson
from seqloom.predictors.tagging.results import Decoding, Tagged
from seqloom.settings.base import suggest
from seqloom.settings.data import Normalization, Recipe
from seqloom.settings.errors import InputError

Labels = Sequence[Sequence[str | None]]
Dictionary = Mapping[str, str] | Iterable[str] | str | PathLike[str] | Phrases
MOST_STATES = 2000  # the chain's work grows with the square of this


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
        for option, value, users in (
            ("functions", functions, "warm_start"),
            ("warm_start", warm_start, "warm_start"),
            ("unlabelled", unlabelled, "unlabelled"),
        ):
            if value and users not in cls.settings_class.model_fields:
                raise InputError(f"The {cls.name} model takes no {option}.")
        if isinstance(unlabelled, str | PathLike):
            settings, unlabelled = settings | {"unlabelled": unlabelled}, ()
        task, parent = "segment" if labels is None else "tag", warm_start if isinstance(warm_start, Tagger) else None
        recipe = Recipe.parse({"task": task, "tokenizer": tokenizer, "normalize": normalize or {}}).settled()
        held_out = (sentences_of(dev) if labels is None else sentences_of(*dev)) if dev else None  # type: ignore[arg-type]
        job = Job(recipe, sentences_of(sentences, labels), held_out, device=device, seed=seed)
        settings |= {"warm_start": warm_start} if warm_start and not parent else {}
        return cls.learn(
            replace(job, functions=functions, parent=parent, unlabelled=unlabelled), cls.settings_class.parse(settings)
        )

    @classmethod
    def learn(cls, job: Job, settings: OwnSettings) -> Self:
        model, rows = cls(job.recipe, settings), np.random.default_rng(job.seed).permutation(len(job.train))
        model.feature_count = len(job.train.features) if cls.reads_features else 0
        model.known_words = normalize_words(job.train.words, job.recipe.normalize).values
        train = model._units(job.train)
        labelled = (
            ragged.row_sums(train.labels.test(lambda label: label != UNLABELLED), train.offsets)
            if train.labels
            else np.zeros(len(rows))
        )
        if not (train := train.take(rows[labelled[rows] > 0])).tokens:
            raise InputError("There are no labelled tokens to train on. Check --label-column.")
        model.tagset, model.cutter = model._learn_tagset(train, job), job.cutter
        if len(model.tagset) > MOST_STATES:
            cause = f"The labels need {len(model.tagset):,} states, and a tagger has at most {MOST_STATES:,}."
            raise InputError(f"{cause} Check --label-column.")
        if job.recipe.tokenizer == "learned" and not (job.cutter or model.segments):
            model.cutter = Cutter.learn(Job(job.recipe, job.train, seed=job.seed))
        model._learn(Lesson(model.tagset, train, model._units(job.dev) if job.dev else None), job)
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
        return self.insights | {"transitions": self._transitions()}

    def _transitions(self) -> pl.DataFrame:
        """The `score` of each step `from` a state `to` the next; null where the scheme forbids it."""
        nothing = Column.of([])
        matrix = self.scores(
            Sentences(nothing, np.zeros(1, np.int64), None, (nothing,) * self.feature_count)
        ).transitions
        sources, targets = (
            pl.DataFrame({side: [*self.tagset.names, edge]}) for side, edge in (("from", "<start>"), ("to", "<end>"))
        )
        pairs = sources.join(targets, how="cross", maintain_order="left_right")
        return pairs.with_columns(
            score=pl.Series(np.where(np.isfinite(matrix), matrix, np.nan).ravel()).fill_nan(None)
        )[:-1]

    def _units(self, gold: Sentences) -> Sentences:
        return self._normalized(spelt_out(gold) if self.segments else gold)

    def _normalized(self, written: Sentences) -> Sentences:
        if len(written.features) < self.feature_count and written.tokens:
            cause = f"This model reads {self.feature_count} feature columns, and got {len(written.features)}."
            raise InputError(f"{cause} Give a file with those columns, or from Python a tuple per token.")
        features = written.features[: self.feature_count] if written.tokens else (written.words,) * self.feature_count
        return Sentences(
            normalize_words(written.words, self.recipe.normalize), written.offsets, written.labels, features
        )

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
        if (
            isinstance(inputs, list)
            and not self.segments
            and len(kinds := {isinstance(own, str) for own in inputs}) > 1
        ):
            results: dict[int, Tagged] = {}
            for kind in kinds:
                rows = [row for row, own in enumerate(inputs) if isinstance(own, str) == kind]
                own = self.tag(
                    [inputs[row] for row in rows], pins=pins and [pins[row] for row in rows], dictionary=phrases
                )
                results |= dict(zip(rows, own, strict=True))
            return [results[row] for row in range(len(inputs))]
        batch = self._prepare(inputs, phrases)
        if pins is not None or (phrases and not self.segments):
            matches = (
                phrases.find(batch.written.words, batch.written.offsets) if phrases and not self.segments else None
            )
            batch = batch.constrained(self.tagset, pins, matches)
        return self._decode(batch).results()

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
        return self._of_cuts(characters, self.cut(characters, bonds))

    def _of_cuts(self, characters: Characters, cuts: Cuts) -> Batch:
        return Batch(
            cuts.sentences,
            self._normalized(cuts.sentences),
            cuts.inputs,
            None,
            (characters.texts, cuts.starts, cuts.ends),
        )

    def _of_characters(self, characters: Characters, bonds: Bonds) -> Batch:
        written, places = Sentences(characters.column, characters.offsets), characters.places()
        allowed = allowed_roles(bonds, np.array([state.role in "BS" for state in self.tagset.states]))
        return Batch(
            written,
            self._normalized(written),
            np.arange(len(written) + 1),
            allowed,
            (characters.texts, places, places + 1),
        )

    def _decode(self, batch: Batch) -> Decoding:
        return Decoding(batch, self.scores(batch.units), self.tagset, self.segments)

    def cut(self, characters: Characters, bonds: Bonds) -> Cuts:
        if not self.segments:
            return (
                self.cutter.cut(characters, bonds)
                if self.cutter
                else characters.cut_by_rule(self.recipe.tokenizer, bonds)
            )
        opens = np.zeros(len(characters.positions), np.bool_)
        opens[self._decode(self._of_characters(characters, bonds)).unit_spans.starts] = True
        return characters.cut(opens, characters.sentence_starts(opens, bonds))

    def evaluate(self, gold: Sequence[Tokens] | Sentences, labels: Labels | None = None) -> Evaluation:
        gold = gold if isinstance(gold, Sentences) else sentences_of(gold, labels)
        units, known, as_spans = self._units(gold), self._known, bool(self.tagset.scheme)
        if units.labels is None or not units.labels.test(lambda label: label != UNLABELLED).any():
            raise InputError("There are no labelled tokens to evaluate on. Check --label-column.")
        predicted = self.tagset.decode(chain.best_paths(self.scores(units))[0])
        if self.segments:
            words, sizes = (
                normalize_words(gold.words, self.recipe.normalize),
                gold.words.mapped(lambda word: "".join(word.split())),
            )
            unknown = np.repeat(
                words.test(lambda word: word not in known), np.fromiter(map(len, sizes.values), np.int64)[sizes.ids]
            )
            found = metrics.evaluate(units, predicted, np.resize(unknown, units.tokens), as_spans)
            return replace(
                found, scores=found.scores | metrics.word_scores(replace(gold, words=words), units, predicted, known)
            )
        found = metrics.evaluate(gold, predicted, units.words.test(lambda word: word not in known), as_spans)
        return (
            replace(found, scores=found.scores | self._from_raw_text(gold))
            if gold.texts and not self.feature_count
            else found
        )

    def _from_raw_text(self, gold: Sentences) -> dict[str, float]:
        characters, alignment = running_text(gold)
        cuts = self.cut(characters, characters.bonds())
        labels = self.tagset.decode(self._decode(self._of_cuts(characters, cuts)).states)
        return metrics.raw_text_scores(gold, alignment.sizes, characters, cuts, labels, bool(self.tagset.scheme))

    @cached_property
    def _known(self) -> set[str]:
        return set(self.known_words)

    def to_bundle(self) -> Bundle:
        facts = {"tagset": self.tagset.to_json(), "feature_count": self.feature_count}
        return super().to_bundle() | Bundle(facts, tables={"words": pl.DataFrame({"word": self.known_words})})

    def _unpack_shared(self, bundle: Bundle) -> None:
        self.tagset, self.feature_count = TagSet.from_json(bundle.facts["tagset"]), bundle.facts["feature_count"]
        self.known_words = bundle.tables["words"]["word"].to_list()
