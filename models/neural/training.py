"""The one training loop of every neural model."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from seqloom.models import devices
from seqloom.models.neural.checkpoints import Saver
from seqloom.models.neural.gradients import Gradients, State
from seqloom.models.neural.team import Team
from seqloom.models.progress import Checkpoint, Progress, Report, silent
from seqloom.settings.errors import SeqloomError

Network = TypeVar("Network", bound=nn.Module)
Trained = TypeVar("Trained", bound=nn.Module, contravariant=True)

_MODULES = ("network", "averaged", "optimizer")
_WARM_UP = 0.02  # share of training in which the learning rate rises; it then falls in a straight line
_FINAL_RATE = 0.05
_AVERAGE_EVERY = 4  # steps
_AVERAGE_SPAN = 0.1  # the moving average looks back over about this share of the steps so far


class Course(Protocol[Trained]):
    """What a network is to learn."""

    def batches(self, rng: np.random.Generator, device: torch.device) -> Sequence[Tensor]:
        """One epoch of (steps, lanes), on the device. It depends on `rng` alone, so any place in it can be found again.

        Lanes are independent, so a batch can be shared among processes, or cut into micro-batches.
        """

    def tokens(self, batch: Tensor) -> Tensor | int:
        """What the batch's loss is a sum over."""

    def loss(self, network: Trained, batch: Tensor, carried: State) -> tuple[Tensor, State]:
        """The summed loss, and the next state. On a GPU, no shape may depend on a value."""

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
    carried: State = ()
    best_score: float = -math.inf
    best_epoch: int = 0
    best_weights: dict[str, Tensor] | None = None
    loss: Tensor | float = 0.0  # summed over this epoch's tokens so far
    tokens: Tensor | int = 0
    history: list[dict[str, float]] = field(default_factory=list)  # each finished epoch's metrics

    def dump(self) -> dict[str, Any]:
        return {name: own.state_dict() if name in _MODULES else own for name, own in vars(self).items()}

    def restore(self, saved: dict[str, Any]) -> None:
        for name, own in saved.items():
            getattr(self, name).load_state_dict(own) if name in _MODULES else setattr(self, name, own)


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
        torch.optim.SGD(groups, fused=True)
        if schedule.optimizer == "sgd"
        else torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    )
    state = TrainingState(network, copy.deepcopy(network) if schedule.average else network, optimizer)
    parameters = list(network.parameters())
    team, device = Team(parameters), parameters[0].device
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

    low_precision = schedule.precision == "auto" and devices.has_bfloat16(device)
    replays = devices.is_remote(parameters[0]) and devices.is_fused(network)
    gradients = Gradients(parameters, partial(course.loss, network), low_precision, replays)
    stopped = False
    while state.epoch < schedule.epochs and not stopped:
        stopped = _run_epoch(state, course, schedule, after_batch, team, gradients)
        loss = float(state.loss / state.tokens)
        state.epoch += 1
        state.batch, state.carried, state.loss, state.tokens = 0, (), 0.0, 0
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
    gradients_of: Gradients,
) -> bool:
    """Returns whether `report` asked to stop."""
    parameters = list(state.network.train().parameters())
    batches = course.batches(np.random.default_rng([schedule.seed, state.epoch]), parameters[0].device)
    # The device copies the loss here when it gets to it, so the host sees a divergence soon without waiting.
    recent_loss, stopped = torch.zeros((), pin_memory=parameters[0].is_cuda), False
    while state.batch < len(batches) and not stopped:
        done = (state.epoch + (state.batch + 1) / len(batches)) / schedule.epochs
        batch = batches[state.batch]
        own, gradients, state.carried = gradients_of(team.share(batch), state.carried)
        (loss, gradients), tokens = team.summed(own, gradients), course.tokens(batch)
        _update(state.optimizer, parameters, gradients, tokens, schedule.clip, schedule.rate(done))
        state.batch = state.batch + 1
        state.steps = state.steps + 1
        state.loss = state.loss + loss
        state.tokens = state.tokens + tokens
        if schedule.average and (state.steps % _AVERAGE_EVERY == 0 or state.batch == len(batches)):
            with torch.no_grad():
                for mean, current in zip(state.averaged.parameters(), parameters, strict=True):
                    mean.lerp_(current, min(1.0, _AVERAGE_EVERY / (_AVERAGE_SPAN * state.steps)))
        if team.any(not math.isfinite(recent_loss.copy_(state.loss, non_blocking=True))):
            break
        stopped = bool(report(Progress(done, state.epoch)))
    if not (math.isfinite(state.loss) and all(parameter.sum().isfinite() for parameter in parameters)):
        raise SeqloomError(f"Training diverged in epoch {state.epoch + 1}. Lower the model's learning_rate.")
    return stopped


def _update(
    optimizer: torch.optim.Optimizer,
    parameters: Sequence[Tensor],
    gradients: Sequence[Tensor],
    tokens: Tensor | int,
    clip: float,
    rate: float,
) -> None:
    """One scaling of the summed gradients both takes their mean over the tokens and clips its norm."""
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    divisor = (nn.utils.get_total_norm(gradients, foreach=True) / clip).clamp_min(tokens)
    nn.utils.clip_grads_with_norm_(parameters, 1.0, divisor, foreach=True)
    for group in optimizer.param_groups:
        group["lr"] = rate
    optimizer.step()
    optimizer.zero_grad()
