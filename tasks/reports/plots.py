"""The figures of a run. Those with labels are SVG, so that the viewer's own fonts draw any script."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib import rc_context
from matplotlib.figure import Figure

from seqloom.tasks.reports.display import plain

_MOST_LABELS, _MOST_PANELS, _BARS = 60, 24, 8


@contextmanager
def _figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout|Matplotlib currently")
        figure = Figure((width, height))
        yield figure
        figure.savefig(path, bbox_inches="tight")


def _literal(text: str) -> str:
    """Between dollar signs, Matplotlib would read a formula."""
    return plain(text).replace("$", r"\$")


def zipf(spectra: list[Counter[int]], path: Path) -> None:
    """A spectrum says how many n-grams of one order have each count."""
    with _figure(path, 6, 4) as figure:
        axes = figure.subplots()
        for order, spectrum in enumerate(spectra, 1):
            if counts := sorted(spectrum, reverse=True):
                ends = np.cumsum([spectrum[count] for count in counts])
                ranks = np.unique(np.geomspace(1, ends[-1], 400).round().astype(int))
                axes.loglog(ranks, np.array(counts)[np.searchsorted(ends, ranks)], label=f"{order}-grams")
        axes.set(xlabel="rank", ylabel="count", title="Zipf plot of the training split")
        axes.legend()


def curves(points: list[dict[str, float]], path: Path) -> None:
    names = list(dict.fromkeys(name for point in points for name in point if name != "epoch"))
    with _figure(path, 4.5 * len(names), 3.2) as figure:
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            axes.plot(*zip(*((point["epoch"], point[name]) for point in points if name in point), strict=True), ".-")
            axes.set(xlabel="epoch", title=name)


def histogram(perplexities: pl.Series, threshold: float | None, path: Path) -> None:
    with _figure(path, 6, 4) as figure:
        axes = figure.subplots()
        counts, edges = np.histogram(perplexities.log10().clip(upper_bound=30).to_numpy(), 60)
        axes.stairs(counts, 10**edges, fill=True)
        if threshold:
            axes.axvline(threshold, color="C3", label=f"kept up to {threshold:,.1f}")
            axes.legend()
        axes.set(xscale="log", xlabel="perplexity", ylabel="documents")


def forecasts(table: pl.DataFrame, path: Path) -> None:
    """A panel per distance, with the actual values, the forecasts and what repeating the last value gives."""
    names = [name for name in table.columns if name.startswith("ahead_")]
    with _figure(path, 9, 2.4 * len(names)) as figure:
        for axes, name in zip(figure.subplots(len(names), sharex=True, squeeze=False)[:, 0], names, strict=True):
            steps = int(name.removeprefix("ahead_"))
            axes.plot(table["position"], table["actual"].shift(steps), color="0.8", lw=0.8, label="repeat last value")
            axes.plot(table["position"], table["actual"], color="k", lw=0.8, label="actual")
            axes.plot(table["position"], table[name], color="C1", lw=1, label="forecast")
            axes.set_ylabel(f"{steps} ahead")
        figure.axes[0].legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))


def heat_map(cells: pl.DataFrame, title: str, path: Path, **style: Any) -> None:
    """`cells` has three columns: the row, the column and the value."""
    rows, columns = (cells[name].unique(maintain_order=True)[:_MOST_LABELS].to_list() for name in cells.columns[:2])
    columns = [name for name in rows if name in columns] + [name for name in columns if name not in rows]
    grid, row_of, column_of = (
        np.full((len(rows), len(columns)), np.nan),
        *({name: n for n, name in enumerate(side)} for side in (rows, columns)),
    )
    for row, column, value in cells.drop_nulls().iter_rows():
        if row in row_of and column in column_of:
            grid[row_of[row], column_of[column]] = value
    with _figure(path, 3 + len(columns) / 4, 2 + len(rows) / 4) as figure:
        axes = figure.subplots()
        figure.colorbar(axes.imshow(grid, **style), shrink=0.7)
        axes.set_xticks(range(len(columns)), map(_literal, columns), rotation=90)
        axes.set_yticks(range(len(rows)), map(_literal, rows))
        axes.set(ylabel=cells.columns[0], xlabel=cells.columns[1], title=title)


def strongest_features(features: pl.DataFrame, path: Path) -> None:
    """One chart, with a group of bars per label."""
    labels = features["label"].unique(maintain_order=True)[:_MOST_PANELS].to_list()
    shown = features.filter(pl.col("label").is_in(labels)).group_by("label", maintain_order=True).head(_BARS)
    with _figure(path, 7, 1 + len(shown) / 6) as figure:
        figure.subplots_adjust(bottom=0, top=1)
        axes = figure.subplots()
        axes.barh(
            range(len(shown)), shown["weight"], color=[f"C{labels.index(label) % 10}" for label in shown["label"]]
        )
        for place, (label, feature, _) in enumerate(shown.iter_rows()):
            axes.text(0, place, _literal(f"{label}:  {feature[:60]} "), ha="right", va="center", size=8)
        axes.set(yticks=[], ylim=(len(shown), -1), xlabel="weight", title="Strongest features")
