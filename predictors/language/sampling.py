"""Draws the next token."""

import numpy as np
from pydantic import Field

from seqloom.models.kernels import Floats
from seqloom.settings.base import Settings


class Sampling(Settings):
    max_tokens: int = Field(60, ge=1, description="Most tokens to add.")
    temperature: float = Field(1.0, ge=0, description="Below 1 is safer and above 1 bolder; 0 takes the likeliest.")
    top_k: int | None = Field(None, ge=1, description="Draw among this many likeliest tokens.")
    top_p: float = Field(1.0, gt=0, le=1, description="Draw among the likeliest tokens that hold this much mass.")
    seed: int | None = Field(None, ge=0, description="Makes the draw repeatable.")

    def draw(self, log_probs: Floats, rng: np.random.Generator) -> int:
        if self.temperature == 0:
            return int(log_probs.argmax())
        tokens = np.arange(len(log_probs))
        if self.top_k or self.top_p < 1:
            tokens = np.argsort(-log_probs, kind="stable")[: self.top_k]
        mass = np.cumsum(np.exp((log_probs[tokens] - log_probs.max()) / self.temperature))
        nucleus = mass[np.searchsorted(mass, self.top_p * mass[-1])]
        return int(tokens[np.searchsorted(mass, rng.random() * nucleus, side="right")])
