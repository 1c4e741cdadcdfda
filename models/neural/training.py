"""The one training loop of every neural model."""

import copy
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from seqloom.models.neural.checkpoints import Saver
from seqloom.models.neural.team import Loss, Team
from seqloom.models.progress import Checkpoint, Progress, Report, silent
from seqloom.settings.errors import InputError, SeqloomError

Network = TypeVar("Network", bound=nn.Module)
Trained = TypeVar("Trained", bound=nn.Module, contravariant=True)

_MODULES = ("network", "averaged", "optimizer")
_WARM_UP = 0.02  # share of training in which the learning rate rises; it then falls in a straight line
_FINAL_RATE = 0.05
_AVERAGE_EVERY = 4  # steps
_AVERAGE_SPAN = 0.1  # the moving average looks back over about this share of the steps so far


class Course(Protocol[Trained]):
    """What a network is to learn."""

    def batches(self, rng: np.random.Generator) -> Sequence[Any]:
        """One epoch. It depends on `rng` alone, so any position in it can be found again."""

    def split(self, batch: Any, parts: int) -> Sequence[Any]:
        """Shares of a batch for several processes: at most `parts`, and none empty."""

    def loss(self, network: Trained, batch: Any, carried: Any) -> tuple[Tensor, int, Any]:
        """The summed loss, the number of tokens, and the detached state that the next batch goes on from."""

    def examine(self, network: Trained) -> tuple[float, dict[str, float]] | None:
        """A dev score to maximize and the metrics to report, or None without dev data."""


@dataclass(frozen=True)
class Schedule:
    epochs: int
    learning_rate: float
    weight_decay: float = 0.0
    clip: float = 1.0
    patience: int = 6
    average: bool = True
    precision: str = "auto"
    optimizer: str = "adamw"
    schedule: str = "linear"
    seed: int = 0

    def rate(self, done: float) -> float:
        return self.learning_rate * (
            1 if self.schedule == "constant" else min(done / _WARM_UP, 1 - (1 - _FINAL_RATE) * done)
        )


@dataclass
class TrainingState(Generic[Network]):
    """Everything that training changes."""

    network: Network
    averaged: Network
    optimizer: torch.optim.Optimizer
    epoch: int = 0
    batch: int = 0
    steps: int = 0
    carried: Any = None
    best_score: float = -math.inf
    best_epoch: int = 0
    best_weights: dict[str, Tensor] | None = None
    loss: Tensor | float = 0.0  # summed over this epoch's tokens so far
    tokens: int = 0
    history: list[dict[str, float]] = field(default_factory=list)  # each finished epoch's metrics

    def dump(self) -> dict[str, Any]:
        return {name: own.state_dict() if name in _MODULES else own for name, own in vars(self).items()}

    def restore(self, saved: dict[str, Any]) -> None:
        for name, own in saved.items():
            getattr(self, name).load_state_dict(own) if name in _MODULES else setattr(self, name, own)


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("The device is 'cuda', but torch finds no GPU. Use --device cpu, or a CUDA build of torch.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    if "LOCAL_RANK" in os.environ:  # under torchrun, each process has a card of its own
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    return torch.device("cuda")


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch without disturbing the caller's own random numbers."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def train(
    network: Network,
    course: Course[Network],
    schedule: Schedule,
    report: Report = silent,
    checkpoint: Checkpoint | None = None,
) -> int:
    """Leaves `network` with its best weights on dev, or without dev its last. Returns the epoch they are from."""
    groups = [
        {"params": [p for name, p in network.named_parameters() if ("bias" in name) == is_bias], "weight_decay": decay}
        for is_bias, decay in ((False, schedule.weight_decay), (True, 0.0))
    ]
    optimizer = (
        torch.optim.SGD(groups)
        if schedule.optimizer == "sgd"
        else torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    )
    state = TrainingState(network, copy.deepcopy(network) if schedule.average else network, optimizer)
    team = Team(device := next(network.parameters()).device)
    if team.rank:  # the same network, but other dropout masks
        torch.manual_seed(schedule.seed + (team.rank << 32))
    saver = Saver(checkpoint, device, team) if checkpoint else None
    if saver and (saved := saver.load()):
        state.restore(saved)
        for epoch, metrics in enumerate(state.history, 1):
            report(Progress(epoch / schedule.epochs, epoch, metrics))

    def after_batch(step: Progress) -> bool | None:
        if saver:
            saver.save_if_due(state.dump)
        return team.any(bool(report(step)))

    loss_of = team.synchronized(network, partial(course.loss, network))
    stopped = False
    while state.epoch < schedule.epochs and not stopped:
        stopped = _run_epoch(state, course, schedule, after_batch, team, loss_of)
        loss = float(state.loss) / state.tokens
        state.epoch += 1
        state.batch, state.carried, state.loss, state.tokens = 0, None, 0.0, 0
        with torch.no_grad():
            score, metrics = course.examine(state.averaged.eval()) or (state.epoch, {})
        if score > state.best_score:
            state.best_score, state.best_epoch = float(score), state.epoch
            state.best_weights = copy.deepcopy(state.averaged.state_dict())
        state.history.append({"train_loss": float(loss), **metrics})
        stopped |= bool(report(Progress(state.epoch / schedule.epochs, state.epoch, state.history[-1])))
        stopped = team.any(stopped or state.epoch - state.best_epoch >= schedule.patience)
    network.load_state_dict(state.best_weights or state.averaged.state_dict())
    network.eval().zero_grad()
    return state.best_epoch


def _run_epoch(
    state: TrainingState[Network],
    course: Course[Network],
    schedule: Schedule,
    report: Report,
    team: Team,
    loss_of: Loss,
) -> bool:
    """Returns whether `report` asked to stop."""
    parameters = list(state.network.train().parameters())
    device = parameters[0].device
    low_precision = schedule.precision == "auto" and _has_bfloat16(device)
    batches = course.batches(np.random.default_rng([schedule.seed, state.epoch]))
    stopped = False
    while state.batch < len(batches) and not stopped:
        done = (state.epoch + (state.batch + 1) / len(batches)) / schedule.epochs
        for group in state.optimizer.param_groups:
            group["lr"] = schedule.rate(done)
        shares = course.split(batches[state.batch], team.size) if team.size > 1 else [batches[state.batch]]
        weight = int(team.rank < len(shares))  # a process without a share still joins in the backward pass
        with torch.autocast(device.type, torch.bfloat16, enabled=low_precision):
            own, tokens, state.carried = loss_of(shares[team.rank * weight], state.carried)
        loss, tokens = team.total(own.detach() * weight, tokens * weight)
        state.optimizer.zero_grad()
        (own * (weight * team.size) / tokens).backward()
        nn.utils.clip_grad_norm_(parameters, schedule.clip, foreach=True)
        state.optimizer.step()
        state.batch = state.batch + 1
        state.steps = state.steps + 1
        state.loss = state.loss + loss
        state.tokens = state.tokens + tokens
        if schedule.average and (state.steps % _AVERAGE_EVERY == 0 or state.batch == len(batches)):
            with torch.no_grad():
                for mean, current in zip(state.averaged.parameters(), parameters, strict=True):
                    mean.lerp_(current, min(1.0, _AVERAGE_EVERY / (_AVERAGE_SPAN * state.steps)))
        stopped = bool(report(Progress(done, state.epoch)))
    if not (math.isfinite(state.loss) and all(parameter.sum().isfinite() for parameter in parameters)):
        raise SeqloomError(f"Training diverged in epoch {state.epoch + 1}. Lower the model's learning_rate.")
    return stopped


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
