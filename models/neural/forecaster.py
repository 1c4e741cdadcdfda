"""The forecasting network, and the course it is trained on.

It reads a history of scaled values and predicts every step up to its horizon at once, so errors do not compound.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from seqloom.models.kernels import Floats, Ints
from seqloom.models.neural.cores import Core, CoreShape
from seqloom.models.neural.gradients import State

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

    def histories(self, series: Tensor, origins: Tensor) -> Tensor:
        """The values up to and including each origin. Before the series starts, its first value stands."""
        return series[(origins[:, None] + torch.arange(1 - self.history, 1, device=series.device)).clamp_min(0)].float()

    @torch.no_grad()
    def predict(self, series: Floats, origins: Ints) -> Floats:
        values, places = (torch.tensor(own, device=self.linear.weight.device) for own in (series, origins))
        return (
            torch.cat([self(self.histories(values, own)) for own in places.split(_SCORING_ROWS)]).double().cpu().numpy()
        )


def _futures(series: Tensor, origins: Tensor, horizon: int, first: int = 0) -> tuple[Tensor, Tensor]:
    """The values (origins, horizon) after each origin, and whether that is a position from `first` on."""
    places = origins[:, None] + torch.arange(1, horizon + 1, device=series.device)
    return series[places.clamp_max(len(series) - 1)], (places >= first) & (places < len(series))


@dataclass
class NextValues:
    series: Floats  # train, then dev
    train_points: int
    horizon: int
    batch: int
    resident: tuple[Tensor, ...] = ()  # the series and the weights, on the device

    def __post_init__(self) -> None:
        """Each step's error counts relative to repeat-last-value's, and each doubling of the distance counts alike."""
        train, steps = self.series[: self.train_points], np.arange(1, self.horizon + 1)
        baseline = np.array([np.mean((train[step:] - train[:-step]) ** 2) for step in steps])
        self.weights = 1 / (steps * np.maximum(baseline, max(0.1 * baseline[0], 1e-12)) * (1 / steps).sum())

    def batches(self, rng: np.random.Generator, device: torch.device) -> Sequence[Tensor]:
        """Each lane is one origin."""
        self.resident = self.resident or tuple(
            torch.tensor(own, dtype=torch.float32, device=device)
            for own in (self.series[: self.train_points], self.weights)
        )
        return torch.split(torch.tensor(rng.permutation(self.train_points - 1), device=device)[None], self.batch, dim=1)

    def tokens(self, batch: Tensor) -> int:
        return batch.numel()

    def loss(self, network: ForecastNetwork, batch: Tensor, carried: State) -> tuple[Tensor, State]:
        series, weights = self.resident
        targets, known = _futures(series, batch[0], self.horizon)
        return ((network(network.histories(series, batch[0])) - targets) ** 2 * (known * weights)).sum(), ()

    def examine(self, network: ForecastNetwork) -> tuple[float, dict[str, float]] | None:
        if len(self.series) == self.train_points:
            return None
        origins = np.arange(max(self.train_points - self.horizon, 0), len(self.series) - 1)
        futures = _futures(torch.tensor(self.series), torch.tensor(origins), self.horizon, self.train_points)
        targets, known = (own.numpy() for own in futures)
        squares = (network.predict(self.series, origins) - targets) ** 2 * known
        loss = float((squares.sum(0) / known.sum(0)) @ self.weights)
        return -loss, {"dev_loss": loss}
