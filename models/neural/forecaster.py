"""The forecasting network, and the course it is trained on.

It reads a history of scaled values and predicts every step up to its horizon at once, so errors do not compound.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from seqloom.models.kernels import Floats, Ints
from seqloom.models.neural.cores import Core, CoreShape

_SCORING_ROWS = 1024


class ForecastNetwork(nn.Module):
    """The last value, plus a linear function of the history's differences from it, plus what the core adds.

    Untrained, it repeats the last value. The linear part carries a trend past the range seen in training.
    """

    def __init__(self, core: CoreShape, history: int, horizon: int) -> None:
        super().__init__()
        self.history, self.horizon, self.core = history, horizon, Core(1, core)
        self.output = nn.Linear(core.hidden, horizon)
        self.linear = nn.Linear(history, horizon, bias=False)
        for parameter in (*self.output.parameters(), *self.linear.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, histories: Tensor) -> Tensor:
        """(rows, history) → (rows, horizon)"""
        values, last = histories.T[..., None], histories[:, -1:]
        if self.core.shape.kind == "window":  # its state is its earlier inputs, so one step reads it all
            features, _ = self.core(values[-1:], [values[:-1], *[values[:0]] * (self.core.shape.layers - 1)])
        else:
            features, _ = self.core(values)
        predicted: Tensor = last + self.linear(histories - last) / self.history**0.5 + self.output(features[-1])
        return predicted

    def histories(self, series: Floats, origins: Ints) -> Tensor:
        """The values up to and including each origin. Before the series starts, its first value stands."""
        rows = series[np.maximum(origins[:, None] + np.arange(1 - self.history, 1), 0)]
        return torch.as_tensor(rows, dtype=torch.float32, device=self.linear.weight.device)

    @torch.no_grad()
    def predict(self, series: Floats, origins: Ints) -> Floats:
        parts = np.split(origins, range(_SCORING_ROWS, len(origins), _SCORING_ROWS))
        return np.concatenate([self(self.histories(series, part)).cpu().numpy() for part in parts]).astype(np.float64)


def _futures(series: Floats, origins: Ints, horizon: int, first: int = 0) -> tuple[Floats, Floats]:
    """The values (origins, horizon) after each origin, and 1 where that is a position from `first` on."""
    places = origins[:, None] + np.arange(1, horizon + 1)
    return series.take(places, mode="clip"), ((places >= first) & (places < len(series))).astype(np.float64)


@dataclass
class NextValues:
    series: Floats  # train, then dev
    train_points: int
    horizon: int
    batch: int

    def __post_init__(self) -> None:
        """Each step's error counts relative to repeat-last-value's, and each doubling of the distance counts alike."""
        train, steps = self.series[: self.train_points], np.arange(1, self.horizon + 1)
        baseline = np.array([np.mean((train[step:] - train[:-step]) ** 2) for step in steps])
        self.weights = 1 / (steps * np.maximum(baseline, max(0.1 * baseline[0], 1e-12)) * (1 / steps).sum())

    def batches(self, rng: np.random.Generator) -> list[Ints]:
        return np.split(rng.permutation(self.train_points - 1), range(self.batch, self.train_points - 1, self.batch))

    def split(self, batch: Ints, parts: int) -> list[Ints]:
        return np.array_split(batch, min(parts, len(batch)))

    def loss(self, network: ForecastNetwork, batch: Ints, carried: None) -> tuple[Tensor, int, None]:
        predicted = network(network.histories(self.series, batch))
        targets, known = _futures(self.series[: self.train_points], batch, self.horizon)
        squares = (predicted - predicted.new_tensor(targets)) ** 2
        return (squares * predicted.new_tensor(known * self.weights)).sum(), len(batch), None

    def examine(self, network: ForecastNetwork) -> tuple[float, dict[str, float]] | None:
        if len(self.series) == self.train_points:
            return None
        origins = np.arange(max(self.train_points - self.horizon, 0), len(self.series) - 1)
        targets, known = _futures(self.series, origins, self.horizon, self.train_points)
        loss = float(
            (((network.predict(self.series, origins) - targets) ** 2 * known).sum(0) / known.sum(0)) @ self.weights
        )
        return -loss, {"dev_loss": loss}
