"""The data report in words and tables: what looks wrong, and what has changed since the last run."""

from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from seqloom.corpus.schemes import UNLABELLED, stray_labels

Summary = dict[str, Any]  # as `corpus.survey.summarize` gives it
NO_TOKENS = "without a token after normalization"
_NOTABLE_SHIFT = 0.05
_COMPARED_WORDS = 100


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Any]]


def findings(summary: Summary) -> list[str]:
    notes, taught = [], summary["splits"].get("train", {}).get("labels", {})
    faults = {
        "ill_formed": "sentences with ill-formed spans, read as conlleval reads them",
        "cut_spans": "spans that miss the edges of tokens, which are cut to fit them",
        "nested_spans": "spans that overlap an earlier or longer one, and are left out",
        "conflicts": "sentences whose words stand elsewhere with other labels",
        "overlap": "sentences that are also in an earlier split, which flatters the scores",
    }
    for split, own in summary["splits"].items():
        for key, meaning in faults.items():
            if own[key]["count"]:
                notes.append(f"{split}: {meaning}: {own[key]['count']:,} ({_places(own[key]['places'])}).")
        if blank := own["labels"].get(UNLABELLED):
            notes.append(f"{split}: tokens without a label: {blank:,}.")
        if untaught := [label for label in own["labels"] if label and label not in taught]:
            notes.append(f"{split}: labels that training lacks: {_listed(untaught)}.")
        if strays := stray_labels(own["labels"]):
            notes.append(
                f"{split}: labels that do not fit the span scheme of the others, and mark no span: {_listed(strays)}."
            )
    if taught and all(label.isdecimal() for label in taught if label):
        notes.append("The labels are numbers. If they stand for span labels, name them with --label-names.")
    if skipped := {why: count for why, count in summary.get("skipped", {}).items() if why not in ("blank", "comment")}:
        notes.append(
            f"Lines that add no sentence or token: {'; '.join(f'{why} {count:,}' for why, count in skipped.items())}."
        )
    return notes


def drift(summary: Summary, before: Summary | None) -> dict[str, Any] | None:
    """How the training split has changed. A shift is the share of tokens that would have to change to undo it."""
    if not before or "train" not in summary["splits"]:
        return None
    new, old = summary["splits"]["train"], before["splits"]["train"]
    words = [*list(summary["commonest"])[:_COMPARED_WORDS], *list(before["commonest"])[:_COMPARED_WORDS]]
    return {
        "sentences": new["sentences"] - old["sentences"],
        "tokens": new["tokens"] - old["tokens"],
        "mean_length": new["mean_length"] - old["mean_length"],
        "new_labels": [label for label in new["labels"] if label and label not in old["labels"]],
        "lost_labels": [label for label in old["labels"] if label and label not in new["labels"]],
        "label_shift": _shift(
            {*new["labels"], *old["labels"]}, new["labels"], new["tokens"], old["labels"], old["tokens"]
        ),
        "word_shift": _shift(set(words), summary["commonest"], new["tokens"], before["commonest"], old["tokens"]),
    }


def _shift(keys: set[str], new: dict[str, int], new_total: int, old: dict[str, int], old_total: int) -> float:
    """The total variation distance, with all other keys as one."""
    gaps = [new.get(key, 0) / new_total - old.get(key, 0) / old_total for key in sorted(keys)]
    return round((sum(map(abs, gaps)) + abs(sum(gaps))) / 2, 6)


def tell_drift(change: dict[str, Any] | None) -> list[str]:
    if not change or not any(change.values()):
        return []
    parts = [f"{change['sentences']:+,} sentences", f"{change['tokens']:+,} tokens"]
    parts += [
        f"{kind} labels {_listed(change[f'{kind}_labels'])}" for kind in ("new", "lost") if change[f"{kind}_labels"]
    ]
    parts += [
        f"the mix of {kind}s has shifted by {change[f'{kind}_shift']:.0%}"
        for kind in ("label", "word")
        if change[f"{kind}_shift"] >= _NOTABLE_SHIFT
    ]
    return [f"Training data since the last run: {'; '.join(parts)}."]


def tables(summary: Summary) -> list[Table]:
    splits = summary["splits"]
    columns = {"sentences": "sentences", "tokens": "tokens", "types": "types", "mean length": "mean_length"}
    columns |= {"longest": "longest", "unknown words": "oov_rate", "duplicates": "duplicates"}
    found = [
        Table(
            "Splits", ["split", *columns], [[split, *map(own.get, columns.values())] for split, own in splits.items()]
        )
    ]
    if labels := dict.fromkeys(label for own in splits.values() for label in own["labels"] if label):
        rows = [[label, *(own["labels"].get(label, 0) for own in splits.values())] for label in labels]
        found.append(
            Table("Labels" + (f" ({summary['scheme']})" if summary.get("scheme") else ""), ["label", *splits], rows)
        )
    return found


def _places(places: list[str]) -> str:
    """Each file is named once."""
    parts = (place.rpartition(", line ") for place in places)
    return "; ".join(
        f"{file}, line {', '.join(own[2] for own in group)}" for file, group in groupby(parts, itemgetter(0))
    )


def _listed(labels: list[str]) -> str:
    return ", ".join(labels[:10]) + f" and {len(labels) - 10} more" * (len(labels) > 10)
