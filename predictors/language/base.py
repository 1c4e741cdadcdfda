"""What every language model can do, given two methods of its own: `read` and `next_log_probs`."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from seqloom.corpus import reading, spacing
from seqloom.corpus.lines import plain_suffix
from seqloom.corpus.sentences import Sentences
from seqloom.corpus.shards import Split
from seqloom.corpus.tokenizers import UNKNOWN, tokenize_line
from seqloom.corpus.vocabulary import END_ID, UNKNOWN_ID, Vocabulary
from seqloom.models import ragged
from seqloom.models.kernels import Floats, Ints
from seqloom.models.paging import Spool, ahead
from seqloom.predictors import registry
from seqloom.predictors.base import Job, OwnSettings, Predictor
from seqloom.predictors.evaluation import Evaluation, ratio_interval
from seqloom.predictors.language import arpa
from seqloom.predictors.language.sampling import Sampling
from seqloom.predictors.language.spelling import Spelling
from seqloom.predictors.language.text import Texts, as_frame, cut_further, prepare
from seqloom.predictors.language.word_index import WordIndex
from seqloom.predictors.saved import Bundle
from seqloom.settings.data import RULES, Context, Normalization, Recipe, SubwordSettings, VocabularySettings
from seqloom.settings.errors import InputError

if TYPE_CHECKING:
    from seqloom.predictors.language.backoff import BackoffModel

State = Any
"""What a model remembers of the text so far. None is the start of a text."""


@dataclass(slots=True)
class LineScore:
    log_prob: float  # natural logarithm
    tokens: int  # with one end mark
    oov: int
    perplexity: float
    token_log_probs: list[tuple[str, float]] | None = None

    def to_dict(self) -> dict[str, Any]:
        record = {"log_prob": self.log_prob, "tokens": self.tokens, "oov": self.oov, "perplexity": self.perplexity}
        return record if self.token_log_probs is None else {**record, "token_log_probs": self.token_log_probs}


class LanguageModel(Predictor[OwnSettings]):
    vocabulary: Vocabulary

    @abstractmethod
    def read(self, stream: Ints, state: State) -> tuple[Floats, State]:
        """log P of each id given all before it, and the state after the last.

        Sentences close with an end mark, after which a model with sentence context forgets what it has read.
        """

    @abstractmethod
    def next_log_probs(self, state: State) -> Floats:
        """log P of every id of the vocabulary."""

    @abstractmethod
    def _learn(self, train: Ints, dev: Ints | None, job: Job) -> None: ...

    def read_apart(self, stream: Ints, offsets: Ints) -> Floats:
        """`read` for several texts, none of which sees another."""
        if self.recipe.context == "sentence":
            return self.read(stream, None)[0]
        return np.concatenate([self.read(stream[first:last], None)[0] for first, last in pairwise(offsets.tolist())])

    @classmethod
    def fit(
        cls,
        train: Texts,
        dev: Texts | None = None,
        *,
        tokenizer: str = "word",
        context: Context = "sentence",
        normalize: Normalization | dict[str, Any] | None = None,
        vocabulary: Sequence[str] | dict[str, Any] | None = None,
        device: str = "auto",
        seed: int = 0,
        **settings: Any,
    ) -> Self:
        """Trains in memory, with no Prefect or MLflow. `vocabulary` is a closed list of words, or its settings."""
        if tokenizer not in (*RULES, "subword"):
            raise InputError(
                f"In memory the tokenizer is {', '.join(RULES)} or subword. To cut otherwise, give lists of tokens."
            )
        recipe = Recipe.parse({"tokenizer": tokenizer, "context": context, "normalize": normalize or {}}).settled()
        cutter: Any = None
        pieces = SubwordSettings.parse(settings.pop("subword", {}))
        own = cls.settings_class.parse(settings)
        if tokenizer == "subword":
            train = as_frame(train, recipe.layout.encoding)
            cutter = registry.model_class("subwords", "lm").learn(Job(recipe, [train]), pieces)
            vocabulary = cutter.pieces if vocabulary is None else vocabulary
        sentences = prepare(train, recipe, cutter and cutter.segment)
        limits, closed = (vocabulary, None) if isinstance(vocabulary, dict) else ({}, vocabulary)
        words = Vocabulary.of(sentences, VocabularySettings.parse(limits), recipe, closed)
        return cls.learn(
            Job(
                recipe,
                sentences,
                None if dev is None else prepare(dev, recipe, cutter and cutter.segment),
                words,
                cutter,
                device=device,
                seed=seed,
            ),
            own,
        )

    @classmethod
    def learn(cls, job: Job[Any], settings: OwnSettings) -> Self:
        if not job.train.tokens:
            raise InputError("There is no text to train on.")
        model = cls(job.recipe, settings)
        model.cutter = job.cutter
        model.vocabulary = job.vocabulary or Vocabulary.of(job.train, VocabularySettings(), job.recipe)
        model._learn(model._training_stream(job), model.stream_of(job.dev) if job.dev else None, job)
        return model

    def _training_stream(self, job: Job[Sentences | Split]) -> Ints:
        """Stored shards become one file of ids, which is memory-mapped."""
        if isinstance(job.train, Sentences):
            return self.stream_of(job.train)
        assert job.scratch
        ids = Spool(job.scratch / "ids", np.int32)
        for stream in ahead(map(self.stream_of, job.train)):
            ids.append(stream)
        return ids.mapped()

    def _prepare(self, texts: Texts) -> Sentences:
        return prepare(texts, self.recipe, self.cutter.segment if self.cutter else None)

    @cached_property
    def index(self) -> WordIndex:
        return WordIndex(self.vocabulary)

    def word_shares(self) -> Floats:
        """How often each id occurs in new text. Unknown words come about as often as those that were seen once."""
        counts = self.vocabulary.table["count"].to_numpy().astype(np.float64)
        counts[UNKNOWN_ID] += (counts[END_ID + 1 :] == 1).sum() + 1
        return np.asarray(counts / counts.sum())

    def stream_of(self, sentences: Sentences) -> Ints:
        return ragged.closed(self.index.encode(sentences.words), sentences.offsets, END_ID)

    def score(self, texts: Texts, *, per_token: bool = False) -> list[LineScore]:
        """A score per line. With stream context each line is scored after the ones before it."""
        line = texts[0] if isinstance(texts, list) and len(texts) == 1 and not (per_token or self.cutter) else None
        if isinstance(line, str) and (words := tokenize_line(line, self.recipe)):  # the same, with fewer calls
            stream = self.index.ids_of([*words, ""])
            stream[-1] = END_ID
            log_prob, tokens = sum(self.read(stream, None)[0].tolist()), len(stream)
            return [LineScore(log_prob, tokens, stream.tolist().count(UNKNOWN_ID), float(np.exp(-log_prob / tokens)))]
        return next(self.score_blocks([texts], per_token=per_token))

    def score_blocks(self, blocks: Iterable[Texts], *, per_token: bool = False) -> Iterator[list[LineScore]]:
        """`score` for a text too long to hold: the blocks give the scores that the whole would."""
        state = None
        for sentences in map(self._prepare, blocks):
            stream, offsets = self.stream_of(sentences), _with_ends(sentences)
            each, state = self.read(stream, state) if len(stream) else (np.empty(0), state)
            log_probs, tokens = ragged.row_sums(each, offsets), np.diff(offsets)
            unknown = ragged.row_sums(stream == UNKNOWN_ID, offsets).astype(np.int64)
            columns = [column.tolist() for column in (log_probs, tokens, unknown, np.exp(-log_probs / tokens))]
            if per_token:
                names = np.insert(
                    np.array(sentences.words.strings(), object), sentences.offsets[1:], self.vocabulary.tokens[END_ID]
                )
                pairs = list(zip(names.tolist(), each.tolist(), strict=True))
                columns.append([pairs[first:last] for first, last in pairwise(offsets.tolist())])
            yield list(map(LineScore, *columns))

    @cached_property
    def _spelling(self) -> Spelling:
        return Spelling(self.vocabulary.tokens[END_ID + 1 :])

    def _spelt(self, sentences: Sentences, exempt: str | None = None) -> Floats:
        """For each sentence, log P of the spellings of its unknown words."""
        words = sentences.words
        unknown = np.flatnonzero(self.index.ids_of(words.values) == UNKNOWN_ID).tolist()
        unknown = [number for number in unknown if words.values[number] != exempt]
        by_value = np.zeros(len(words.values))
        by_value[unknown] = self._spelling.log_probs([words.values[number] for number in unknown])
        return ragged.row_sums(by_value[words.ids], sentences.offsets)

    def fluency(self, documents: Sequence[str | None] | pl.Series) -> pl.DataFrame:
        """Each document's `perplexity`, `tokens` and `oov`. Its lines are sentences, and it is read on its own.

        Unknown words also pay for their spelling, so that gibberish cannot pass as fluent. A document without tokens
        has no perplexity.
        """
        texts = pl.DataFrame({"text": pl.Series(documents, dtype=pl.String).fill_null("")}).with_row_index("line")
        lines = reading.as_sentences(texts, self.recipe.layout.but(shape="text")).rename({"line": "document"})
        sentences = self._prepare(lines.select(pl.col("text").fill_null("")))
        if self.recipe.tokenizer == "whitespace":  # a crawl is raw text, even if the model's corpus was tokenized
            sentences = cut_further(sentences, self.index.ids_of(sentences.words.values) == UNKNOWN_ID)
        filled = np.diff(sentences.offsets) > 0
        sentences = Sentences(sentences.words, np.append(0, sentences.offsets[1:][filled]))
        rows = np.searchsorted(lines["document"].to_numpy()[filled], np.arange(len(documents) + 1))
        stream, offsets = self.stream_of(sentences), _with_ends(sentences)[rows]
        each = self.read_apart(stream, np.unique(offsets)) if len(stream) else np.empty(0)
        table = pl.DataFrame(
            {"tokens": np.diff(offsets), "oov": ragged.row_sums(stream == UNKNOWN_ID, offsets).astype(np.int64)}
        )
        log_probs = pl.Series(ragged.row_sums(each, offsets) + ragged.row_sums(self._spelt(sentences), rows))
        mean = pl.when(pl.col("tokens") > 0).then(-log_probs / pl.col("tokens"))
        return table.select(perplexity=mean.clip(upper_bound=700).exp(), tokens="tokens", oov="oov")

    def evaluate(self, gold: Texts) -> Evaluation:
        """In bits per character an unknown word also pays for its spelling, so unlike vocabularies can be compared."""
        sentences = self._prepare(gold)
        stream, offsets = self.stream_of(sentences), _with_ends(sentences)
        if not (tokens := len(stream)):
            raise InputError("There is no text to evaluate on.")
        log_probs, words = ragged.row_sums(self.read(stream, None)[0], offsets), sentences.words
        low, high = np.exp(ratio_interval(-log_probs, np.diff(offsets).astype(np.float64))).tolist()
        sizes = np.array([len("".join(word.split())) for word in words.values], np.int32)
        tallies = pl.DataFrame(
            {
                "amount": -(log_probs + self._spelt(sentences, UNKNOWN)) / np.log(2),
                "weight": 1.0 + ragged.row_sums(sizes[words.ids], sentences.offsets),
                "unknown": ragged.row_sums(stream == UNKNOWN_ID, offsets) > 0,
            }
        )
        scores = {"tokens": tokens, "oov_rate": float(np.mean(stream == UNKNOWN_ID))}
        scores |= {
            "perplexity": float(np.exp(-log_probs.sum() / tokens)),
            "perplexity_low": low,
            "perplexity_high": high,
        }
        scores["bits_per_character"] = float(tallies["amount"].sum()) / float(tallies["weight"].sum())
        return Evaluation(scores, "perplexity", tallies=tallies)

    def _after(self, prompt: str) -> State:
        """A character model also reads the space that a prompt ends with."""
        stream = self.stream_of(self._prepare([prompt]))[:-1]
        if len(stream) and self.recipe.tokenizer == "char" and prompt[-1].isspace():
            space = self.index.ids_of([" "])
            stream = np.append(stream, space[space != UNKNOWN_ID])
        return self.read(stream, None)[1] if len(stream) else None

    def next_tokens(self, prompt: str = "", count: int = 10) -> list[tuple[str, float]]:
        """The likeliest tokens after the prompt, with their probabilities."""
        log_probs = self.next_log_probs(self._after(prompt))
        best = np.argsort(-log_probs, kind="stable")[:count].tolist()
        return [(self.vocabulary.tokens[token], float(np.exp(log_probs[token]))) for token in best]

    def generate(self, prompt: str = "", **options: Any) -> str:
        """The prompt and its continuation, up to the end of the sentence. `Sampling` lists the options."""
        sampling, state, drawn = Sampling.parse(options), self._after(prompt), list[str]()
        rng = np.random.default_rng(sampling.seed)
        while len(drawn) < sampling.max_tokens:
            log_probs = self.next_log_probs(state).astype(np.float64)
            log_probs[[UNKNOWN_ID] if drawn or len(log_probs) == 2 else [UNKNOWN_ID, END_ID]] = -np.inf
            if (token := sampling.draw(log_probs, rng)) == END_ID:
                break
            drawn.append(self.vocabulary.tokens[token])
            state = self.read(np.array([token], np.int32), state)[1]
        if self.recipe.tokenizer == "char":
            return prompt + "".join(drawn)
        if self.recipe.tokenizer == "subword":
            return (prompt.rstrip() + "".join(drawn)).lstrip()
        pieces = [prompt.rstrip(), *drawn] if prompt.strip() else drawn
        if self.recipe.tokenizer == "whitespace":
            return " ".join(pieces)
        return spacing.join_tokens(line := Sentences.of([pieces]), spacing.gaps_before(line, natural=True))[0]

    def as_backoff(self) -> "BackoffModel[Any]":
        """This model as one table of n-grams."""
        raise InputError(
            f"A {self.name} model is no back-off model, so it has no ARPA form and cannot be pruned. Use kneser-ney."
        )

    def save(self, path: str | PathLike[str]) -> None:
        """As a folder, or as an ARPA file if the path ends in .arpa."""
        if plain_suffix(Path(path)) == ".arpa":
            return arpa.write(arpa.Arpa(self.as_backoff().table, self.vocabulary, self.recipe), Path(path).expanduser())
        return super().save(path)

    def to_bundle(self) -> Bundle:
        return super().to_bundle() | Bundle(tables={"vocabulary": self.vocabulary.table})

    def _unpack_shared(self, bundle: Bundle) -> None:
        self.vocabulary = Vocabulary(bundle.tables["vocabulary"])


def _with_ends(sentences: Sentences) -> Ints:
    """The sentences' offsets in their stream."""
    return sentences.offsets + np.arange(len(sentences) + 1)
