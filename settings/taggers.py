"""Settings of the taggers."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from seqloom.settings.base import Names, OptionalPath, Paths, Settings, suggest
from seqloom.settings.errors import InputError
from seqloom.settings.neural import NeuralSettings

_VIEW = r"word|lower|shape|short_shape|kind|(?:prefix|suffix)[1-9]\d?"
TEMPLATE_PART = re.compile(rf"(?:(?P<view>{_VIEW})|(?P<column>\w+)(?:\.(?P<inner>{_VIEW}))?)\[(?P<at>[-+]?\d\d?)\]")


class HmmSettings(Settings):
    smoothing: float = Field(0.1, gt=0, description="Added to every transition count.")
    suffix_length: int = Field(5, ge=0, description="Longest suffix that describes an unknown word.")
    rare_count: int = Field(5, ge=1, description="Words seen at most this often teach the unknown-word model.")
    unlabelled: Paths = Field([], description="Text without labels, for Baum-Welch.")
    unlabelled_weight: float = Field(0.1, gt=0, description="What one of its tokens counts, beside a labelled one.")
    iterations: int = Field(5, ge=0, description="Most rounds of Baum-Welch; the best on dev is kept.")


class FeatureSettings(Settings):
    templates: Names | None = Field(None, description="Feature templates. Unset: those for words or characters.")
    extra_templates: Names = Field([], description="Templates to use as well.")
    gazetteers: Paths = Field([], description="Lists of phrases, one a line, each with an optional tab and type.")
    sharpness: float | None = Field(None, gt=0, description="A factor on all scores. Unset: calibrated on dev.")

    @field_validator("templates", "extra_templates")
    @classmethod
    def _are_templates(cls, templates: list[str] | None) -> list[str] | None:
        for template in templates or []:
            if template != "bias" and not (template.split() and all(map(TEMPLATE_PART.fullmatch, template.split()))):
                raise ValueError(f"'{template}' is no template; write one as 'suffix3[0]' or 'lower[-1] lower[0]'")
        return templates

    def check_columns(self, feature_columns: int) -> None:
        counts = {"feature": feature_columns, "gazetteer": len(self.gazetteers)}
        known = [f"{kind}{number + 1}" for kind, count in counts.items() for number in range(count)]
        known += ["begins", "ends", "inside"]
        for part in TEMPLATE_PART.finditer(" ".join([*(self.templates or []), *self.extra_templates])):
            if part["column"] and part["column"] not in known and not getattr(self, "warm_start", None):
                views = ["word", "lower", "shape", "short_shape", "kind", "prefix3", "suffix3"]
                raise InputError(
                    f"The template {part[0]} names no view or column. {suggest(part['column'], views + known)}"
                )


class LinearSettings(FeatureSettings):
    optimizer: Literal["adagrad", "lbfgs"] | None = Field(None, description="Unset: adagrad, or lbfgs with l1 or l2.")
    epochs: int | None = Field(None, ge=1, description="Most passes. Unset: 15 to 50 for adagrad, 300 for lbfgs.")
    patience: int = Field(5, ge=1, description="adagrad: stop after this many passes without a gain on dev.")
    learning_rate: float = Field(0.2, gt=0, description="adagrad: the step size.")
    dropout: float = Field(0.2, ge=0, lt=1, description="adagrad: the share of features hidden at each step.")
    margin: float = Field(4.0, ge=0, le=20, description="adagrad: the score by which right labels should win.")
    prune: float = Field(0.05, ge=0, description="adagrad: weights this small are not kept.")
    l1: float | None = Field(None, ge=0, description="lbfgs: the penalty on Σ|w|. Unset: 0.")
    l2: float | None = Field(None, ge=0, description="lbfgs: the penalty on Σw². Unset: 0.1.")
    tolerance: float = Field(1e-4, ge=0, description="lbfgs: stop when ten iterations gain less than this share.")
    min_count: int = Field(1, ge=1, description="Attributes seen less often get no weights.")
    warm_start: OptionalPath = Field(None, description="A saved hmm, maxent or crf model to go on from.")

    @model_validator(mode="after")
    def _penalties_need_lbfgs(self) -> Self:
        if self.optimizer == "adagrad" and (self.l1 or self.l2):
            raise ValueError("l1 and l2 belong to the lbfgs optimizer; adagrad is regularized by dropout")
        return self

    @property
    def uses_lbfgs(self) -> bool:
        return self.optimizer == "lbfgs" or (not self.optimizer and (self.l1, self.l2) != (None, None))


class BigruCrfSettings(NeuralSettings, FeatureSettings):
    word_size: int = Field(96, ge=1, description="Size of the word vectors.")
    character_size: int = Field(128, ge=0, description="Filters of the character encoder; 0 leaves it out.")
    hidden: int = Field(160, ge=1, description="Size of the state in each direction.")
    layers: int = Field(1, ge=1, description="Stacked bidirectional layers.")
    dropout: float = Field(0.5, ge=0, lt=1, description="Dropout before and after each layer.")
    word_dropout: float = Field(2.0, ge=0, description="A word seen n times is hidden with probability d / (d + n).")
    batch_tokens: int | None = Field(None, ge=1, description="Tokens per update, with padding. Unset: 512 or so.")
    learning_rate: float = Field(0.006, gt=0, description="Peak learning rate.")
    vectors: OptionalPath = Field(None, description="Pretrained vectors, as word2vec or GloVe text.")
    max_vectors: int = Field(200_000, ge=1, description="Vectors kept besides those of training words.")
    sparse: float | None = Field(
        None, ge=0, lt=1, description="The share of the scores that sparse features give. Unset: the best on dev."
    )
