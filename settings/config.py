"""The one model behind options, `--set` keys, YAML keys and flow parameters."""

import re
from typing import TYPE_CHECKING, Any

from pydantic import Field, create_model, field_validator

from seqloom.settings.base import Names, Paths, Settings
from seqloom.settings.data import (
    Context,
    Device,
    Normalization,
    Reading,
    SplitSettings,
    StatisticsSettings,
    SubwordSettings,
    Task,
    VocabularySettings,
)
from seqloom.settings.datasets import redacted
from seqloom.settings.language_models import MixSettings
from seqloom.settings.memory import Memory, working_bytes
from seqloom.settings.models import MODELS
from seqloom.settings.schedule import Scheduled
from seqloom.settings.sweep import SweepSettings

NO_SPLIT = ["none"]
_SERVICES_BYTES = 900_000_000  # Prefect with its server, MLflow and the other libraries
NOT_IN_NAMES = r"""[/\\:@%#?'"\x00-\x1f]"""  # they would break a reference, or MLflow's addresses and queries


def _with_model_settings(plain: type[Settings]) -> type[Settings]:
    """Adds a group of settings under the name of each model that can be trained."""
    groups: dict[str, Any] = {
        name.replace("-", "_"): (entry.settings, Field(entry.settings(), alias=name))
        for name, entry in MODELS.items()
        if entry.settings
    }
    whole = create_model(plain.__name__, __base__=plain, __module__=__name__, __doc__=plain.__doc__, **groups)
    whole.__annotations__ = plain.__annotations__ | whole.__annotations__  # they order Prefect's run form
    return whole


@_with_model_settings
class Config(Scheduled, Reading):
    """Everything that decides a training run."""

    source: Paths = Field([], description="Training files, folders, globs, URLs or named datasets.")
    dev: Paths = Field([], description="Data that selects models, or 'none'. Unset: held out from the source.")
    test: Paths = Field([], description="Data that is only reported, or 'none'. Unset: held out from the source.")
    task: Task | None = Field(None, description="What to learn. Unset: picked from the data.")
    models: Names = Field([], description="Models to train. Unset: the task's defaults.")
    name: str | None = Field(
        None,
        min_length=1,
        max_length=200,
        description="The experiment and the registered model. Unset: the source's name, and nothing is registered.",
    )
    tokenizer: str | None = Field(
        None,
        description="whitespace, word, char, subword, learned, or a segmenter's folder. Unset: picked from the data.",
    )
    context: Context = Field("sentence", description="What a language model sees: the sentence, or all text before.")
    device: Device = Field(
        "auto", description="Where models train. auto takes CUDA when present; triton adds untried kernels."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seed of everything random in training.")
    refit: bool = Field(False, description="After scoring, fit each model again on train, dev and test together.")
    force: bool = Field(False, description="Recompute every stage, stored or not.")
    keep: int | None = Field(None, ge=1, description="After each run, free what this name's last N runs do not need.")
    memory: Memory = Field(None, description="What the run may take on each machine, such as 2GB. Unset: half of all.")
    ray: str | None = Field(None, description="A Ray cluster to run on: its head's HOST:PORT, or 'local'.")
    store: str | None = Field(
        None, pattern="^s3://[^@?]+$", description="s3://BUCKET/PREFIX for the artifacts. Unset: the home."
    )
    processes: int = Field(1, ge=1, le=64, description="Processes, or GPUs, that train each network together.")

    sweep: SweepSettings = SweepSettings()
    normalize: Normalization = Normalization()
    split: SplitSettings = SplitSettings()
    subword: SubwordSettings = SubwordSettings()
    vocabulary: VocabularySettings = VocabularySettings()
    statistics: StatisticsSettings = StatisticsSettings()

    if TYPE_CHECKING:  # the one model's group that a plan reads by name
        mix: MixSettings = MixSettings()

    @field_validator("name")
    @classmethod
    def _fits_a_reference(cls, name: str | None) -> str | None:
        if name and (re.search(NOT_IN_NAMES, name) or not name.strip(". ")):
            raise ValueError("a name holds none of / \\ : @ % # ? and no quotes")
        return name

    def working_bytes(self) -> int:
        return working_bytes(self.memory, _SERVICES_BYTES)

    def shown(self) -> "Config":
        """For the record: an address's query may be a signature."""
        return self.but(**{key: [*map(redacted, getattr(self, key))] for key in ("source", "dev", "test")})

    def settings_of(self, model: str) -> Settings:
        settings: Settings = getattr(self, model.replace("-", "_"))
        return settings
