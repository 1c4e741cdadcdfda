"""Settings of the language models."""

from typing import Literal

from pydantic import Field

from seqloom.settings.base import Settings
from seqloom.settings.neural import NeuralSettings


class LaplaceSettings(Settings):
    order: int = Field(2, ge=1, le=64, description="Length of the n-grams.")
    k: float | None = Field(None, gt=0, description="Added to every count. Unset: the best on dev.")


class GruSettings(NeuralSettings):
    hidden: int | None = Field(None, ge=1, description="Size of the state. Unset: sized to the corpus.")
    layers: int = Field(1, ge=1, description="Stacked recurrent layers.")
    reset: Literal["after", "before"] = Field("after", description="Apply the reset gate after or before W_hh.")
    tied: bool = Field(True, description="Share the input and output word vectors.")
    dropout: float | None = Field(None, ge=0, lt=1, description="Variational dropout. Unset: sized to the corpus.")
    weight_dropout: float = Field(0.2, ge=0, lt=1, description="Dropout of the recurrent weights.")
    window: int = Field(32, ge=1, description="Steps of truncated backpropagation.")
    batch_tokens: int = Field(1024, ge=1, description="Tokens per update.")
    shortlist: int = Field(50_000, ge=1, description="Most words with a vector of their own.")
    learning_rate: float = Field(0.004, gt=0, description="Peak learning rate.")
    weight_decay: float = Field(0.1, ge=0, description="Decoupled weight decay.")
