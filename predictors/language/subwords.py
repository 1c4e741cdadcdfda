"""The `subword` tokenizer: byte-pair encoding by SentencePiece. A piece that opens a word starts with a space."""

import io
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import polars as pl
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from seqloom.corpus import shards, tokenizers
from seqloom.corpus.sentences import Column, Sentences
from seqloom.predictors.base import Job, Predictor
from seqloom.predictors.evaluation import Evaluation
from seqloom.predictors.saved import Bundle
from seqloom.settings.data import Recipe, SubwordSettings
from seqloom.settings.errors import InputError

_LONGEST_WORD = 1000  # characters; longer ones are learnt from in parts
_MOST_WORDS = 1_000_000  # the commonest distinct ones are learnt from


def _words(text: pl.Series, recipe: Recipe) -> pl.Series:
    normal = tokenizers.normalize(pl.lit(text), recipe.normalize)
    return pl.select(tokens=tokenizers.tokenize(normal, "whitespace")).to_series()


class Subwords(Predictor[SubwordSettings]):
    """It is saved inside the language models that use it."""

    name, settings_class = "subwords", SubwordSettings
    processor: SentencePieceProcessor

    @classmethod
    def learn(cls, job: Job[Iterable[pl.DataFrame]], settings: SubwordSettings) -> Self:
        """From blocks of sentences as they were read."""
        word = pl.col("tokens")
        counts = pl.DataFrame(schema={"tokens": pl.String, "len": pl.Int64})
        for block in job.train:
            words = _words(shards.plain_text(block), job.recipe).explode().to_frame().filter(word != tokenizers.UNKNOWN)
            parts = words.select(word.str.extract_all(f".{{1,{_LONGEST_WORD}}}").explode(), len=pl.lit(1, pl.Int64))
            counts = pl.concat([counts, parts]).group_by("tokens").sum()
        if not len(counts):
            raise InputError("There is no text to learn subwords from.")
        rows = counts.sort("len", "tokens", descending=[True, False]).head(_MOST_WORDS)
        letters, written = len(set(rows["tokens"].str.join()[0])), io.BytesIO()
        SentencePieceTrainer.train(
            sentence_iterator=iter(rows.select(pl.format("{}\t{}", "tokens", "len")).to_series()),
            input_format="tsv",
            model_writer=written,
            model_type="bpe",
            vocab_size=max(settings.size, letters + 2),
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            bos_id=-1,
            eos_id=-1,
            minloglevel=2,
        )
        model = cls(job.recipe, settings)
        model.processor = SentencePieceProcessor(model_proto=written.getvalue())
        return model

    @property
    def pieces(self) -> list[str]:
        return [
            self.processor.id_to_piece(number).replace("▁", " ") for number in range(1, self.processor.vocab_size())
        ]

    def segment(self, texts: list[str]) -> list[list[str]]:
        """Each distinct word is cut once. Characters that training lacked stay, as unknown pieces."""
        lists = _words(pl.Series(texts, dtype=pl.String), self.recipe)
        words = Column.from_series(lists.explode())
        cut = zip(words.values, self.processor.encode(words.values, out_type=str), strict=True)
        spelt = [
            [word] if word == tokenizers.UNKNOWN else [own.replace("▁", " ") for own in pieces] for word, pieces in cut
        ]
        by_value = Sentences.of(spelt)
        tokens = by_value.take(words.ids)
        bounds = tokens.offsets[np.append(0, np.cumsum(lists.list.len().to_numpy(), dtype=np.int64))]
        return Sentences(tokens.words, bounds).nested(tokens.words.strings())

    def evaluate(self, gold: Any) -> Evaluation:
        raise InputError("Subwords have no gold to be scored against. Evaluate the language model that uses them.")

    def _pack(self) -> Bundle:
        return Bundle(arrays={"pieces": np.frombuffer(self.processor.serialized_model_proto(), np.uint8)})

    def _unpack(self, bundle: Bundle) -> None:
        self.processor = SentencePieceProcessor(model_proto=bundle.arrays["pieces"].tobytes())
