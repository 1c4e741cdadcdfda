"""What is refused as too large to be meant. Each is far above real use."""

import polars as pl

from seqloom.settings.errors import InputError

MOST_TOKENS = 100_000  # in a sentence of gold tokens
MOST_TAGGED = 1_000_000  # tokens, or characters of raw text, in one input to a tagger
MOST_STATES = 2000  # labels, or for spans four per type; the chain's work grows with the square of this


def check_length(tokens: int, file: str, line: object) -> None:
    if tokens > MOST_TOKENS:
        remedy = "End each with a blank line, or in a table name --sentence-column."
        raise InputError(f"{file}, line {line}: a sentence of over {MOST_TOKENS:,} tokens starts here. {remedy}")


def check_sentences(sentences: pl.DataFrame, file: str, labels: set[str]) -> None:
    """`labels` gathers those of the file so far."""
    if "tokens" in sentences and len(sentences):
        lengths = sentences["tokens"].list.len()
        longest = lengths.arg_max() or 0
        check_length(lengths[longest], file, sentences["line"][longest])
    if "labels" in sentences:
        labels.update(sentences["labels"].explode().unique(maintain_order=True)[: MOST_STATES + 1])
        if len(labels) > MOST_STATES:
            examples = ", ".join(sentences["labels"].explode()[:5])
            cause = f"there are over {MOST_STATES:,} different labels, such as {examples[:80]}"
            raise InputError.at(file, None, f"{cause}. Check --label-column.")
