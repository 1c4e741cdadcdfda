"""What people see in a terminal. Results go to standard output, and everything else to standard error."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from seqloom.models.progress import Progress

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    """Corpus text cannot move the cursor or recolour the terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not (made.is_terminal or made.is_jupyter):
        made.width = 200
    return made


def say(message: str) -> None:
    console(stderr=True).print(plain(message), soft_wrap=True)


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) <= 1 else f"{value:,.2f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def scores_of(metrics: dict[str, float]) -> str:
    return "  ".join(f"{name} {cell(value)}" for name, value in metrics.items())


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    made = Table(title=Text(plain(title), "bold"), title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True)
    rows = list(rows)
    for place, name in enumerate(header):
        is_number = any(isinstance(row[place], int | float) for row in rows)
        made.add_column(Text(name), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        made.add_row(*(Text(plain(cell(value))) for value in row))
    return made


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[Progress], None]]:
    """In a log file, which cannot be redrawn, a line for every tenth of the work instead."""
    screen, tenths = console(stderr=True), 0
    columns = (
        label,
        progress.BarColumn(16),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        "{task.description}",
    )
    is_live = screen.is_terminal or screen.is_jupyter
    with progress.Progress(
        *columns, console=screen, transient=True, refresh_per_second=4, redirect_stdout=False, disable=not is_live
    ) as bar:
        task = bar.add_task("", total=None)

        def show(step: Progress) -> None:
            nonlocal tenths
            scores = scores_of(step.metrics)
            bar.update(
                task, total=1, completed=step.done, description=f"epoch {step.epoch}  {scores}" if scores else None
            )
            if scores and not is_live and int(10 * step.done) > tenths:
                tenths = int(10 * step.done)
                say(f"{label}  epoch {step.epoch}  {scores}")

        yield show
