"""The `window`, `rnn` and `gru` forecasters."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from seqloom.corpus.series import Series
from seqloom.models.kernels import Floats, Ints
from seqloom.models.neural.cores import CoreShape
from seqloom.models.neural.forecaster import ForecastNetwork, NextValues
from seqloom.predictors import neural
from seqloom.predictors.base import Job, Predictor
from seqloom.predictors.evaluation import Evaluation, ratio_interval
from seqloom.predictors.saved import Bundle
from seqloom.settings.data import Recipe
from seqloom.settings.errors import InputError
from seqloom.settings.networks import GruSettings, NetworkSettings, RnnSettings, WindowSettings

OwnSettings = TypeVar("OwnSettings", bound=NetworkSettings)
Values = Sequence[float] | Floats | pl.Series
STEPS = (1, 4, 16, 64)
_FEWEST_POINTS = 16


def _numbers(values: Values) -> NDArray[np.float64]:
    try:
        numbers = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.ndim != 1 or not len(numbers) or not np.isfinite(numbers).all():
        raise InputError("A series is a list of finite numbers, oldest first.")
    return numbers


class Forecaster(Predictor[OwnSettings]):
    network: ForecastNetwork
    mean: float
    deviation: float

    @classmethod
    def fit(
        cls, train: Values, dev: Values | None = None, *, device: str = "auto", seed: int = 0, **settings: Any
    ) -> Self:
        """Trains in memory, with no Prefect or MLflow. `dev` follows `train` in time."""
        past = _numbers(train)
        both = None if dev is None else Series(np.concatenate([past, _numbers(dev)]), "", len(past))
        return cls.learn(
            Job(Recipe(task="forecast"), Series(past, ""), both, device=device, seed=seed),
            cls.settings_class.parse(settings),
        )

    @classmethod
    def learn(cls, job: Job[Series], settings: OwnSettings) -> Self:
        model, points = cls(job.recipe, settings), len(job.train.values)
        if points < _FEWEST_POINTS:
            raise InputError(f"A forecaster needs {_FEWEST_POINTS} points to train on, and there are {points}.")
        model.mean = float(job.train.values.mean())
        model.deviation = float(job.train.values.std()) or 1.0
        reach, batch = int(np.clip(points // 16, 2, 128)), int(np.clip(points // 32, 8, 256))
        sized = {
            "hidden": 32,
            "dropout": 0.0,
            "weight_dropout": 0.0,
            "size": reach,
            "steps": min(reach, 64),
            "batch_tokens": batch,
        }
        chosen = neural.choose(model, sized | {"epochs": int(np.clip(150_000 // points, 2, 60))})
        core, horizon = neural.core_shape(cls.name, chosen), min(STEPS[-1], points // 4)
        course = NextValues(model._scaled((job.dev or job.train).values), points, horizon, chosen["batch_tokens"])
        history = chosen.get("size") if cls.name == "window" else chosen["steps"]
        exact = settings.but(precision="float32")
        model.network, model.tuned["epochs"] = neural.train_network(
            lambda: ForecastNetwork(core, int(history or 1), horizon), course, exact, chosen["epochs"], job
        )
        return model

    def _scaled(self, values: Floats) -> Floats:
        return (values - self.mean) / self.deviation

    def _ahead(self, values: Floats, origins: Ints, steps: int) -> Floats:
        """(origins, steps). Past its horizon, the network reads its own forecasts."""
        history = self.network.history
        known = self.network.histories(torch.tensor(self._scaled(values)), torch.tensor(origins)).numpy()
        blocks = [known]
        for _ in range(0, steps, self.network.horizon):
            blocks.append(self.network.predict(known.ravel(), np.arange(1, len(origins) + 1) * history - 1))
            known = np.concatenate([known, blocks[-1]], axis=1)[:, -history:]
        return np.asarray(np.concatenate(blocks[1:], axis=1)[:, :steps] * self.deviation + self.mean)

    def forecast(self, history: Values, steps: int = 1) -> list[float]:
        """The values that follow the history."""
        if not 1 <= steps <= 1_000_000:
            raise InputError(f"Forecast 1 to 1,000,000 steps, not {steps}.")
        values = _numbers(history)
        return list(self._ahead(values, np.array([len(values) - 1]), steps)[0].tolist())

    def evaluate(self, gold: Series | Values) -> Evaluation:
        """Every point is forecast from 1, 4, 16 and 64 steps before it, and compared with repeating the value there."""
        values, _, first = gold if isinstance(gold, Series) else (_numbers(gold), "", 0)
        if not len(points := np.arange(max(first, 1), len(values))):
            raise InputError("Evaluating needs at least two points.")
        origins = np.arange(max(points[0] - STEPS[-1], 0), len(values) - 1)
        parts = np.split(origins, range(8192, len(origins), 8192))
        ahead = np.concatenate([self._ahead(values, part, STEPS[-1])[:, np.array(STEPS) - 1] for part in parts])
        table = pl.DataFrame({"position": points, "actual": values[points]})
        scores = dict[str, Any](points=len(points))
        for column, step in enumerate(STEPS):
            if len(own := points[points >= step]):
                errors = ahead[own - step - origins[0], column] - values[own]
                table = table.with_columns(
                    pl.Series(
                        f"ahead_{step}", [None] * (len(points) - len(own)) + (errors + values[own]).tolist(), pl.Float64
                    )
                )
                for name, missed in (("", errors), ("baseline_", values[own - step] - values[own])):
                    scores |= {
                        f"{name}mse_{step}": float(np.mean(missed**2)),
                        f"{name}mae_{step}": float(np.abs(missed).mean()),
                    }
        squares = ((table["ahead_1"] - table["actual"]) ** 2).to_numpy()
        scores["mse_1_low"], scores["mse_1_high"] = ratio_interval(squares, np.ones(len(squares))).tolist()
        return Evaluation(
            scores, "mse_1", {"forecasts": table.tail(2000)}, pl.DataFrame({"amount": squares, "weight": 1.0})
        )

    def _pack(self) -> Bundle:
        network = self.network
        facts = {"core": asdict(network.core.shape), "history": network.history, "horizon": network.horizon}
        return Bundle(facts | {"mean": self.mean, "deviation": self.deviation}, neural.weights_of(network))

    def _unpack(self, bundle: Bundle) -> None:
        facts = bundle.facts
        self.mean = bundle.facts["mean"]
        self.deviation = bundle.facts["deviation"]
        self.network = neural.restore(
            lambda: ForecastNetwork(CoreShape(**facts["core"]), facts["history"], facts["horizon"]), bundle.arrays
        )


class WindowForecaster(Forecaster[WindowSettings]):
    name, settings_class = "window", WindowSettings


class RnnForecaster(Forecaster[RnnSettings]):
    name, settings_class = "rnn", RnnSettings


class GruForecaster(Forecaster[GruSettings]):
    name, settings_class = "gru", GruSettings
