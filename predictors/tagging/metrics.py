"""Scores of predicted labels against gold ones. Span scores are conlleval's."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from seqloom.corpus.schemes import UNLABELLED, Spans, read_spans
from seqloom.corpus.sentences import Column, Sentences
from seqloom.models import ragged
from seqloom.models.kernels import Flags, Floats, Ints
from seqloom.predictors.evaluation import Evaluation, ratio_interval
from seqloom.predictors.tagging.characters import Characters, Cuts

_ERRORS_SHOWN, _EXAMPLES, _CONTEXT = 30, 3, 5


class Comparison(NamedTuple):
    """Gold and predicted items, which are spans or single tokens, and which gold ones were found."""

    gold: Spans
    predicted: Spans
    found: Flags

    @classmethod
    def of(cls, gold: Spans, predicted: Spans) -> "Comparison":
        """Both are in order, and no two of one side start at the same place."""
        if not len(predicted.starts):
            return cls(gold, predicted, np.zeros(len(gold.starts), np.bool_))
        nearest = np.minimum(np.searchsorted(predicted.starts, gold.starts), len(predicted.starts) - 1)
        types = predicted.types.lookup({kind: number for number, kind in enumerate(gold.types.values)})
        same_place = (predicted.starts[nearest] == gold.starts) & (predicted.ends[nearest] == gold.ends)
        return cls(gold, predicted, same_place & (types[nearest] == gold.types.ids))

    def scores(self) -> dict[str, float]:
        right = int(self.found.sum())
        gold = len(self.gold.starts)
        predicted = len(self.predicted.starts)
        return {
            "precision": right / max(predicted, 1),
            "recall": right / max(gold, 1),
            "f1": 2 * right / max(gold + predicted, 1),
        }

    def by_label(self) -> pl.DataFrame:
        every = Column.of([*self.gold.types.values, *self.predicted.types.values])
        gold = self.gold.types.ids
        predicted = every.ids[len(self.gold.types.values) :][self.predicted.types.ids]
        sides = {"gold": gold, "predicted": predicted, "right": gold[self.found]}
        counts = {side: np.bincount(ids, minlength=len(every.values)) for side, ids in sides.items()}
        right, total = pl.col("right"), pl.col("gold") + pl.col("predicted")
        table = pl.DataFrame({"label": pl.Series(every.values, dtype=pl.String), **counts}).filter(total > 0)
        rates = table.with_columns(
            precision=right / pl.col("predicted"), recall=right / pl.col("gold"), f1=2 * right / total
        )
        return rates.fill_nan(0.0).sort("label")

    def tallies(self, offsets: Ints) -> pl.DataFrame:
        """Each sentence's part in the numerator and the denominator of F1."""

        def per_sentence(starts: Ints) -> Floats:
            return np.diff(np.searchsorted(starts, offsets)).astype(np.float64)

        totals = per_sentence(self.gold.starts) + per_sentence(self.predicted.starts)
        return pl.DataFrame({"amount": 2 * per_sentence(self.gold.starts[self.found]), "weight": totals})


def compare(gold: Column, predicted: Column, offsets: Ints, as_spans: bool) -> Comparison:
    """Tokens without a gold label are left out on both sides."""
    labelled = gold.test(lambda label: label != UNLABELLED)
    if not as_spans:
        tokens = np.flatnonzero(labelled)
        return Comparison.of(*(Spans(tokens, tokens + 1, side.take(tokens)) for side in (gold, predicted)))
    predicted = Column([*predicted.values, UNLABELLED], np.where(labelled, predicted.ids, len(predicted.values)))
    return Comparison.of(read_spans(gold, offsets), read_spans(predicted, offsets))


def headline_of(as_spans: bool) -> str:
    return "f1" if as_spans else "accuracy"


def evaluate(gold: Sentences, predicted: Column, unknown: Flags, as_spans: bool) -> Evaluation:
    """Without spans, precision, recall and F1 are means over the labels."""
    assert gold.labels is not None
    tokens = compare(gold.labels, predicted, gold.offsets, False)
    items = compare(gold.labels, predicted, gold.offsets, True) if as_spans else tokens
    by_label = items.by_label()
    unknown = unknown[tokens.gold.starts]
    headline = headline_of(as_spans)
    scores: dict[str, Any] = {
        "tokens": len(tokens.found),
        "accuracy": tokens.scores()["recall"],
        "oov_rate": share(unknown) or 0.0,
    }
    scores["oov_accuracy"] = share(tokens.found[unknown])
    scores |= items.scores() if as_spans else by_label.select("precision", "recall", "f1").mean().row(0, named=True)
    tallies = items.tallies(gold.offsets)
    scores[f"{headline}_low"], scores[f"{headline}_high"] = ratio_interval(*tallies.to_numpy().T).tolist()
    pairs = pl.DataFrame(
        {"token": tokens.gold.starts, "gold": _series(tokens.gold.types), "predicted": _series(tokens.predicted.types)}
    )
    confusion = pairs.group_by("gold", "predicted").len("count").sort("gold", "predicted")
    tables = {"labels": by_label, "confusion": confusion, "errors": _errors(pairs, gold)}
    return Evaluation(scores, headline, tables, tallies, Sentences(gold.words, gold.offsets, predicted))


def share(flags: Flags) -> float | None:
    return float(flags.mean()) if len(flags) else None


def _series(column: Column) -> pl.Series:
    return pl.Series(column.values, dtype=pl.String).gather(column.ids)


def _errors(pairs: pl.DataFrame, gold: Sentences) -> pl.DataFrame:
    """The commonest confusions, each with a few of its tokens in context."""

    def in_context(token: int) -> str:
        sentence = np.searchsorted(gold.offsets, token, side="right")
        first = max(gold.offsets[sentence - 1], token - _CONTEXT)
        last = min(gold.offsets[sentence], token + _CONTEXT + 1)
        words = [gold.words.values[word] for word in gold.words.ids[first:last].tolist()]
        words[token - first] = f"[{words[token - first]}]"
        return " ".join(words)

    wrong = pairs.filter(pl.col("gold") != pl.col("predicted")).group_by("gold", "predicted")
    errors = wrong.agg(count=pl.len(), examples=pl.col("token").head(_EXAMPLES))
    errors = errors.sort("count", "gold", "predicted", descending=[True, False, False]).head(_ERRORS_SHOWN)
    examples = [[*map(in_context, tokens)] for tokens in errors["examples"].to_list()]
    return errors.with_columns(examples=pl.Series(examples, dtype=pl.List(pl.String)))


def raw_text_scores(
    gold: Sentences, sizes: Ints, text: Characters, cuts: Cuts, labels: Column | None = None, as_spans: bool = False
) -> dict[str, float]:
    """F1 of the tokens and sentences cut from one running text, and of the labels given to those tokens."""
    bounds = ragged.offsets_of(sizes)
    gold_places = _places(np.where(sizes > 0, bounds[:-1], 0), bounds[1:])
    cut_places = _places(np.searchsorted(text.positions, cuts.starts), np.searchsorted(text.positions, cuts.ends))

    def f1(gold_items: Spans, cut_items: Spans) -> float:
        placed = (
            Spans(starts[items.starts], ends[items.ends - 1], items.types)
            for items, (starts, ends) in ((gold_items, gold_places), (cut_items, cut_places))
        )
        return Comparison.of(*placed).scores()["f1"]

    def between(bounds: Ints, types: Column | None = None) -> Spans:
        return Spans(
            ragged.firsts(bounds),
            ragged.lasts(bounds) + 1,
            types or Column([""], np.zeros(len(ragged.firsts(bounds)), np.int32)),
        )

    gold_tokens, cut_tokens = np.arange(gold.tokens + 1), np.arange(cuts.sentences.tokens + 1)
    scores = {
        "token_f1": f1(between(gold_tokens), between(cut_tokens)),
        "sentence_f1": f1(between(gold.offsets), between(cuts.sentences.offsets)),
    }
    if labels and gold.labels and as_spans:
        scores["raw_text_f1"] = f1(read_spans(gold.labels, gold.offsets), read_spans(labels, cuts.sentences.offsets))
    elif labels:
        scores["raw_text_f1"] = f1(between(gold_tokens, gold.labels), between(cut_tokens, labels))
    return scores


def _places(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Words that share the characters of a contraction are told apart by their rank within it."""
    starts = np.maximum.accumulate(starts)
    return starts * 16 + np.arange(len(starts)) - np.searchsorted(starts, starts), ends
