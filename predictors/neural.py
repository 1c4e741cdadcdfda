"""Glue between a neural predictor and the training loop."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from seqloom.models import devices
from seqloom.models.neural import training
from seqloom.models.neural.cores import CoreShape
from seqloom.models.neural.training import Course, Network
from seqloom.predictors.base import Job, Predictor
from seqloom.settings.neural import NeuralSettings

_SCHEDULE_KEYS = {"learning_rate", "weight_decay", "clip", "patience", "average", "precision", "optimizer", "schedule"}


def choose(model: Predictor[Any], sized: dict[str, Any]) -> dict[str, Any]:
    """The model's settings, with `sized` values for those left unset. The model remembers these as tuned."""
    settings: dict[str, Any] = model.settings.model_dump()
    model.tuned = {key: value for key, value in sized.items() if settings.get(key, 0) is None}
    return settings | model.tuned


def core_shape(kind: str, chosen: dict[str, Any]) -> CoreShape:
    return CoreShape(kind, **{field.name: chosen[field.name] for field in fields(CoreShape) if field.name in chosen})


def train_network(
    build: Callable[[], Network], course: Course[Network], settings: NeuralSettings, epochs: int, job: Job[Any]
) -> tuple[Network, int]:
    """The trained network, back on the CPU, and the epoch of its weights."""
    schedule = training.Schedule(epochs, seed=job.seed, **settings.model_dump(include=_SCHEDULE_KEYS))
    with devices.seeded(job.seed, devices.pick_device(job.device)), torch.enable_grad():
        devices.place(network := build(), job.device)
        best_epoch = training.train(network, course, schedule, job.report, job.checkpoint)
    devices.place(network, "cpu")
    return network, best_epoch


def weights_of(network: nn.Module) -> dict[str, NDArray[Any]]:
    return {f"network.{name}": tensor.cpu().numpy() for name, tensor in network.state_dict().items()}


def restore(build: Callable[[], Network], arrays: dict[str, NDArray[Any]]) -> Network:
    with devices.seeded(0, torch.device("cpu")):
        network = build()
    network.load_state_dict({name: torch.from_numpy(arrays[f"network.{name}"]) for name in network.state_dict()})
    return network.eval()
