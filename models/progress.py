"""How a fit reports its progress, learns that it should stop, and is resumed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Progress:
    done: float  # the share of the planned work
    epoch: int = 0
    metrics: dict[str, float] = field(default_factory=dict)  # filled at the end of an epoch


@dataclass
class Checkpoint:
    """Where a long fit saves its state. A fit that finds one there goes on from it."""

    folder: Path
    earlier_seconds: float = 0.0  # what the state that was found had taken


Report = Callable[[Progress], bool | None]
"""Called after each step. Returning True ends training with the best weights so far."""


def silent(progress: Progress) -> None:
    """The report that goes nowhere."""
