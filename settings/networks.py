"""Settings of the networks that model language and forecast numbers."""

from typing import Literal

from pydantic import Field

from seqloom.settings.neural import NeuralSettings


class NetworkSettings(NeuralSettings):
    hidden: int | None = Field(None, ge=1, description="Size of the state. Unset: sized to the data.")
    layers: int = Field(1, ge=1, description="Stacked layers.")
    dropout: float | None = Field(None, ge=0, lt=1, description="Variational dropout. Unset: sized to the data.")
    batch_tokens: int | None = Field(None, ge=1, description="Tokens or points per update. Unset: sized to the data.")
    steps: int | None = Field(None, ge=1, description="Steps of backpropagation through time. Unset: 32 for text.")
    batching: Literal["sequential", "random"] = Field("sequential", description="lm: sequential carries the state on.")
    tied: bool = Field(True, description="lm: share the input and output word vectors.")
    shortlist: int = Field(30_000, ge=1, description="lm: most words with a vector of their own.")
    train_tokens: int | None = Field(None, ge=2, description="lm: train on the first so many tokens only.")
    learning_rate: float = Field(0.004, gt=0, description="Peak learning rate.")
    weight_decay: float = Field(0.1, ge=0, description="Decoupled weight decay.")


class WindowSettings(NetworkSettings):
    size: int | None = Field(
        None, ge=1, le=4096, description="Observations seen. Unset: 4 tokens, or up to 128 points."
    )
    activation: Literal["tanh", "relu"] = Field("tanh", description="The hidden units.")


class RecurrentSettings(NetworkSettings):
    weight_dropout: float | None = Field(
        None, ge=0, lt=1, description="Of the recurrent weights. Unset: sized to the data."
    )


class RnnSettings(RecurrentSettings):
    activation: Literal["tanh", "relu"] = Field("tanh", description="The hidden units.")
    learning_rate: float = Field(0.002, gt=0, description="Peak learning rate.")


class GruSettings(RecurrentSettings):
    reset: Literal["after", "before"] = Field("after", description="Apply the reset gate after or before W_hh.")
