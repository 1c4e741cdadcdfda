"""Whether one model is better than another on the same sentences."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from seqloom.corpus.schemes import UNLABELLED, read_spans
from seqloom.corpus.sentences import Sentences
from seqloom.predictors.evaluation import Evaluation, resampled_ratios


@dataclass(frozen=True)
class Contest:
    measure: str
    champion: float
    challenger: float
    low: float  # the 95% interval of the challenger's gain; above 0 is better, whatever the measure
    high: float
    sentences: int
    worse: pl.DataFrame  # the sentences that became wrong, or for a language model much less likely

    @property
    def is_won(self) -> bool:
        return self.low > 0


def incomparable(champion: Any, challenger: Any) -> str | None:
    """Why the two cannot be scored alike."""
    old, new = champion.recipe, challenger.recipe
    if old.task == "lm" and old.context != new.context:
        return "their contexts differ"
    if old.task == "lm" and old.normalize != new.normalize:
        return "they normalize text differently"
    needed = old.layout.feature_columns[: getattr(champion, "feature_count", 0)]
    if needed != new.layout.feature_columns[: len(needed)]:
        return "the champion reads other feature columns"
    return None


def judge(champion: Any, challenger: Any, gold: list[Any], fair: np.ndarray[Any, Any] | None = None) -> Contest:
    """A paired bootstrap over the sentences, or points, of `gold`; if `fair` is given, over those that it marks."""
    found: list[list[Evaluation]] = [[model.evaluate(part) for part in gold] for model in (champion, challenger)]
    old, new = (pl.concat(own.tallies for own in side).filter(True if fair is None else fair) for side in found)
    measure = "bits_per_character" if champion.recipe.task == "lm" else found[0][0].headline
    sign = 1 if measure in ("accuracy", "f1") else -1
    scores = [float(side["amount"].sum()) / max(float(side["weight"].sum()), 1) for side in (old, new)]
    if champion.recipe.task == "lm" and len(challenger.vocabulary) < len(champion.vocabulary):
        # With fewer words, the unknown mark is commoner and so cheaper. That must gain nothing.
        amount = pl.col("amount")
        new = new.with_columns(
            amount=pl.when("unknown").then(pl.max_horizontal(amount, old["amount"])).otherwise(amount)
        )
    ratios = [resampled_ratios(side["amount"].to_numpy(), side["weight"].to_numpy()) for side in (old, new)]
    low, high = np.quantile(sign * (ratios[1] - ratios[0]), [0.025, 0.975]).tolist()
    if champion.recipe.task == "lm":
        worse = _less_likely(gold, old, new)
    else:
        worse = (
            _became_wrong(gold[0], found[1][0], old, challenger) if isinstance(gold[0], Sentences) else pl.DataFrame()
        )
    return Contest(measure, scores[0], scores[1], low, high, len(old), worse)


def _less_likely(gold: list[pl.DataFrame], old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    texts = pl.concat(own["tokens"].list.join(" ") if "tokens" in own else own["text"] for own in gold)
    table = pl.DataFrame({"sentence": texts, "bits lost": (new["amount"] - old["amount"]).round(1)})
    return table.filter(pl.col("bits lost") >= 1).sort("bits lost", descending=True, maintain_order=True).head(50)


def _became_wrong(gold: Sentences, found: Evaluation, old: pl.DataFrame, challenger: Any) -> pl.DataFrame:
    """The sentences that the champion has all right, and the challenger has not."""
    assert found.answers is not None
    rows = np.flatnonzero((old["amount"] == old["weight"]) & (found.tallies["amount"] < found.tallies["weight"]))
    gold, answers = gold.take(rows), found.answers.take(rows)
    assert answers.labels is not None
    if challenger.segments:
        characters, words = answers.words.strings(), read_spans(answers.labels, answers.offsets)
        for start in words.starts.tolist():
            characters[start] = " " + characters[start]
        told = ["".join(own).strip() for own in answers.nested(characters)]
    else:
        assert gold.labels is not None
        tokens = zip(gold.words.strings(), answers.labels.strings(), gold.labels.strings(), strict=True)
        faults = [f"{word}: {tag}, not {right}" * (right not in (tag, UNLABELLED)) for word, tag, right in tokens]
        told = ["; ".join(filter(None, own)) for own in gold.nested(faults)]
    sentences = list(map(" ".join, gold.nested(gold.words.strings())))
    return pl.DataFrame({"sentence": sentences, "now": told}, {"sentence": pl.String, "now": pl.String})
