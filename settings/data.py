"""How files become tokens, splits and a vocabulary."""

from typing import Literal

from pydantic import Field, field_validator

from seqloom.settings.base import Names, OptionalPath, Settings

Format = Literal["text", "conllu", "conll", "slash", "jsonl", "parquet", "csv", "tsv"]
Task = Literal["lm", "tag", "segment", "forecast"]
Context = Literal["sentence", "stream"]
Device = Literal["auto", "cpu", "cuda", "triton"]
GPU_DEVICES = "cuda", "triton"
TABLES = ("jsonl", "parquet", "csv", "tsv")
RULES = ("whitespace", "word", "char")
TOKENIZERS = (*RULES, "learned", "subword")  # `learned` cuts raw text as the corpus's gold tokens are cut


class Reading(Settings):
    """How to read a corpus. What is left unset is picked from the data."""

    format: Format | None = Field(None, description="File format.")
    encoding: str = Field("utf-8", description="Text encoding of the files.")
    text_column: str | None = Field(None, description="The column of words: a name, or a number counted from 1.")
    label_column: str | None = Field(None, description="The column to predict: a name, or a number counted from 1.")
    feature_columns: Names = Field([], description="Further columns that a tagger may look at.")
    sentence_column: str | None = Field(None, description="In a table with a token per row, the sentence's id.")
    label_names: Names = Field([], description="What the labels 0, 1, 2… stand for. Unset: what the table says.")
    sentences: Literal["line", "split", "wrapped"] = Field(
        "line", description="A line of text is a sentence, is split into sentences, or is part of a wrapped paragraph."
    )
    unlabelled: str | None = Field(
        None, description="The label that means 'not labelled'. Unset: ? among span labels, _ in UPOS and XPOS."
    )
    keep_blank_lines: bool = Field(False, description="Read a blank line of text as an empty sentence.")

    @field_validator("encoding")
    @classmethod
    def _is_text_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError("it is not a text encoding; try utf-8, utf-16, gbk or latin-1") from None
        return name


class Layout(Reading):
    """A reading with nothing left to pick."""

    width: int = 0  # of a column file
    shape: Literal["text", "lists", "rows", "spans"] | None = None  # of a table; `rows` has a token in each
    class_names: list[str] = Field([])  # the label names that were found in or beside a table

    @property
    def is_text(self) -> bool:
        """Whether it holds raw text, and no gold tokens."""
        return self.shape == "text" if self.shape else self.format in ("text", *TABLES)


class Normalization(Settings):
    """Rewrites applied to text before a model sees it, in training and in use."""

    unicode: Literal["NFC", "none"] = Field("NFC", description="Unicode normal form.")
    width: bool | None = Field(
        None, description="Match full-width, half-width and other compatibility forms (NFKC). Unset: taggers do."
    )
    lowercase: bool = Field(False, description="Lower-case everything.")
    digits: bool = Field(False, description="Replace every digit with 0.")
    letters_only: bool = Field(False, description="Replace everything but letters with a space.")


class Recipe(Settings):
    """What a model must know to treat new text as it treated its corpus. It is saved with the model."""

    task: Task = "lm"
    tokenizer: str = "word"
    normalize: Normalization = Normalization()
    context: Context = "sentence"
    layout: Layout = Layout()

    @field_validator("tokenizer")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in (*TOKENIZERS, "segmenter"):
            raise ValueError(f"choose from {', '.join(TOKENIZERS)}")
        return name

    def settled(self) -> "Recipe":
        """With the task's default for `normalize.width`."""
        width = self.task != "lm" if self.normalize.width is None else self.normalize.width
        return self.but(normalize=self.normalize.but(width=width))


class SplitSettings(Settings):
    share: float = Field(0.1, gt=0, lt=0.5, description="Share held out for dev, and again for test, if not given.")
    max_characters: int = Field(1_000_000, gt=0, description="The share halves until a held-out split is this small.")
    min_dev_tokens: int = Field(200, ge=0, description="With fewer dev tokens, nothing is selected on dev.")


class VocabularySettings(Settings):
    min_count: int = Field(1, ge=1, description="Rarer training words are unknown to language models.")
    max_size: int | None = Field(None, ge=1, description="Most words kept, not counting the end and unknown marks.")
    words: OptionalPath = Field(None, description="A closed vocabulary: a file whose lines each start with a word.")


class SubwordSettings(Settings):
    size: int = Field(8000, ge=10, le=1_000_000, description="Most pieces. Each character of the training text is one.")


class StatisticsSettings(Settings):
    order: int = Field(3, ge=1, le=8, description="Longest n-grams counted.")
    top: int = Field(20, ge=1, description="Length of each list of commonest n-grams.")
