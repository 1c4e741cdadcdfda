"""Saves a network's training now and then, so that a killed run can go on from there."""

import os
import time
import zipfile
from collections.abc import Callable
from typing import Any

import torch

from seqloom.models.neural.team import Team
from seqloom.models.progress import Checkpoint

_LEAST_SECONDS = 5  # between saves
_OVERHEAD = 0.01  # the most that saving may add to the time of training


class Saver:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, team: Team) -> None:
        self.checkpoint, self.device, self.team = checkpoint, device, team
        self.path = checkpoint.folder / f"{device.type}.pt"
        self.started = time.monotonic()
        self.due = self.started + _LEAST_SECONDS

    def load(self) -> dict[str, Any] | None:
        """The last state, with torch's random numbers put back. None if there is none, or it is damaged."""
        try:
            with zipfile.ZipFile(self.path) as archive:
                if archive.testzip():
                    return None
        except (OSError, zipfile.BadZipFile):
            return None
        saved = torch.load(self.path, self.device, weights_only=True)
        random, carried = saved["each"][self.team.rank]
        self._generator().set_rng_state(random.cpu())
        self.checkpoint.earlier_seconds = saved["seconds"]
        return {**saved["state"], "carried": carried}

    def save_if_due(self, state: Callable[[], dict[str, Any]]) -> None:
        """The first process of a team saves for all."""
        now = time.monotonic()
        if not self.team.any(now >= self.due and not self.team.rank):
            return
        each = self.team.gathered((self._generator().get_rng_state(), (own := state())["carried"]))
        if self.team.rank:
            return
        seconds = self.checkpoint.earlier_seconds + now - self.started
        self.path.parent.mkdir(exist_ok=True)
        with (scratch := self.path.with_suffix(".partial")).open("wb") as stream:
            torch.save({"state": own, "each": each, "seconds": seconds}, stream)
            stream.flush()
            os.fsync(stream.fileno())
        scratch.replace(self.path)
        self.due = time.monotonic() + max(_LEAST_SECONDS, (time.monotonic() - now) / _OVERHEAD)

    def _generator(self) -> Any:
        return torch.cuda if self.device.type == "cuda" else torch
