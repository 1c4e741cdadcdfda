"""Settings of the training loop that every neural model shares."""

from typing import Literal

from pydantic import Field

from seqloom.settings.base import Settings


class NeuralSettings(Settings):
    epochs: int | None = Field(None, ge=1, description="Most passes over the data. Unset: sized to the corpus.")
    patience: int = Field(6, ge=1, description="Stop after this many epochs without a gain on dev.")
    optimizer: Literal["adamw", "sgd"] = Field("adamw", description="sgd is plain gradient descent.")
    schedule: Literal["linear", "constant"] = Field("linear", description="linear warms up, then falls to a twentieth.")
    learning_rate: float = Field(0.003, gt=0, description="Peak learning rate.")
    weight_decay: float = Field(0.05, ge=0, description="Decoupled weight decay.")
    clip: float = Field(1.0, gt=0, description="Largest gradient norm.")
    average: bool = Field(True, description="Score and keep a moving average of the weights.")
    precision: Literal["auto", "float32"] = Field("auto", description="auto trains in bfloat16 where hardware has it.")
