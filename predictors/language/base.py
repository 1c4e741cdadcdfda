"""What every language model can do, given two methods of its own: `read` and `next_log_probs`."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from seqloom.corpus import spacing, tokenizers
from seqloom.corpus.sentences import Sentences
from seqloom.corpus.vocabulary import END_ID, UNKNOWN_ID, Vocabulary
from seqloom.models import ragged
from seqloom.models.kernels import Floats, Ints
from seqloom.predictors.base import Job, OwnSettings, Predictor
from seqloom.predictors.evaluation import Evaluation, ratio_interval
from seqloom.predictors.language.sampling import Sampling
from seqloom.predictors.saved import Bundle
from seqloom.settings.data import RULES, Context, Normalization, Recipe, VocabularySettings
from seqloom.settings.errors import InputError

Texts = Sequence[str] | Sequence[Sequence[str]] | pl.DataFrame | Sentences
"""Lines of text, lists of tokens, or a frame with either as its column `text` or `tokens`."""

State = Any
"""What a model remembers of the text so far. None is the start of a text."""


@dataclass(slots=True)
class LineScore:
    log_prob: float  # natural logarithm
    tokens: int  # with one end mark
    oov: int
    perplexity: float

    def to_dict(self) -> dict[str, Any]:
        return {"log_prob": self.log_prob, "tokens": self.tokens, "oov": self.oov, "perplexity": self.perplexity}


def prepare(texts: Texts, recipe: Recipe, segment: tokenizers.Segment | None = None) -> Sentences:
    """Normalizes and cuts text as the recipe says. Lists of tokens are only normalized."""
    if isinstance(texts, Sentences):
        return texts
    frame = tokenizers.segmented(texts if isinstance(texts, pl.DataFrame) else _as_frame(texts), segment)
    return Sentences.from_frame(frame.select(tokens=tokenizers.model_tokens(frame, recipe)))


def _as_frame(texts: Sequence[str] | Sequence[Sequence[str]]) -> pl.DataFrame:
    if isinstance(texts, str):
        raise InputError("Give a list of lines, not one string: [text].")
    lines = list(texts)
    if all(isinstance(line, str) for line in lines):
        return pl.DataFrame({"text": lines}, {"text": pl.String})
    if any(isinstance(line, str) for line in lines):
        raise InputError("Give lines of text or lists of tokens, not both at once.")
    return pl.DataFrame({"tokens": [*map(list, lines)]}, {"tokens": pl.List(pl.String)})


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

    @classmethod
    def fit(
        cls,
        train: Texts,
        dev: Texts | None = None,
        *,
        tokenizer: str = "word",
        context: Context = "sentence",
        normalize: Normalization | dict[str, Any] | None = None,
        device: str = "auto",
        seed: int = 0,
        **settings: Any,
    ) -> Self:
        """Trains in memory, with no Prefect or MLflow."""
        recipe = Recipe.parse({"tokenizer": tokenizer, "context": context, "normalize": normalize or {}})
        if tokenizer not in RULES:
            raise InputError(
                f"In memory the tokenizer is one of {', '.join(RULES)}. To cut otherwise, give lists of tokens."
            )
        job = Job(
            recipe, prepare(train, recipe), None if dev is None else prepare(dev, recipe), device=device, seed=seed
        )
        return cls.learn(job, cls.settings_class.parse(settings))

    @classmethod
    def learn(cls, job: Job, settings: OwnSettings) -> Self:
        if not job.train.tokens:
            raise InputError("There is no text to train on.")
        model, words = cls(job.recipe, settings), job.train.words
        model.cutter = job.cutter
        counts = pl.DataFrame({"token": words.values, "count": words.counts()})
        model.vocabulary = job.vocabulary or Vocabulary.build(counts, len(job.train), VocabularySettings())
        model._learn(model.stream_of(job.train), model.stream_of(job.dev) if job.dev else None, job)
        return model

    def _prepare(self, texts: Texts) -> Sentences:
        return prepare(texts, self.recipe, self.cutter.segment if self.cutter else None)

    def stream_of(self, sentences: Sentences) -> Ints:
        return np.insert(self.vocabulary.encode(sentences.words), sentences.offsets[1:], END_ID)

    def score(self, texts: Texts) -> list[LineScore]:
        """A score per line. With stream context each line is scored after the ones before it."""
        return next(self.score_blocks([texts]))

    def score_blocks(self, blocks: Iterable[Texts]) -> Iterator[list[LineScore]]:
        """`score` for a text too long to hold: the blocks give the scores that the whole would."""
        state = None
        for block in blocks:
            log_probs, tokens, unknown, state = self._read_lines(self._prepare(block), state)
            columns = log_probs, tokens, unknown, np.exp(-log_probs / tokens)
            yield list(map(LineScore, *(column.tolist() for column in columns)))

    def _read_lines(self, sentences: Sentences, state: State) -> tuple[Floats, Ints, Ints, State]:
        stream, offsets = self.stream_of(sentences), sentences.offsets + np.arange(len(sentences) + 1)
        log_probs, state = self.read(stream, state) if len(stream) else (np.empty(0), state)
        unknown = ragged.row_sums(stream == UNKNOWN_ID, offsets).astype(np.int64)
        return ragged.row_sums(log_probs, offsets), np.diff(offsets), unknown, state

    def evaluate(self, gold: Texts) -> Evaluation:
        log_probs, lengths, unknown, _ = self._read_lines(self._prepare(gold), None)
        if not (tokens := int(lengths.sum())):
            raise InputError("There is no text to evaluate on.")
        low, high = np.exp(ratio_interval(-log_probs, lengths.astype(np.float64))).tolist()
        scores = {"tokens": tokens, "oov_rate": int(unknown.sum()) / tokens}
        scores |= {
            "perplexity": float(np.exp(-log_probs.sum() / tokens)),
            "perplexity_low": low,
            "perplexity_high": high,
        }
        return Evaluation(scores, "perplexity")

    def _after(self, prompt: str) -> State:
        stream = self.stream_of(self._prepare([prompt]))[:-1]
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
        pieces = [prompt.rstrip(), *drawn] if prompt.strip() else drawn
        if self.recipe.tokenizer == "whitespace":
            return " ".join(pieces)
        return spacing.join_tokens(line := Sentences.of([pieces]), spacing.gaps_before(line, natural=True))[0]

    def to_bundle(self) -> Bundle:
        return super().to_bundle() | Bundle(tables={"vocabulary": self.vocabulary.table})

    def _unpack_shared(self, bundle: Bundle) -> None:
        self.vocabulary = Vocabulary(bundle.tables["vocabulary"])
