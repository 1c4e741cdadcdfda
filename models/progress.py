"""How a fit reports its progress, and learns that it should stop."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Progress:
    done: float  # the share of the planned work
    epoch: int = 0
    metrics: dict[str, float] = field(default_factory=dict)  # filled at the end of an epoch


Report = Callable[[Progress], bool | None]
"""Called after each step. Returning True ends training with the best weights so far."""


def silent(progress: Progress) -> None:
    """The report that goes nowhere."""
