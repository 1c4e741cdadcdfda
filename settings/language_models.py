"""Settings of the n-gram models, and of mixing."""

from typing import Annotated

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, field_validator

from seqloom.settings.base import Names, Settings, as_list


class LaplaceSettings(Settings):
    order: int = Field(2, ge=1, le=64, description="Length of the n-grams.")
    k: float | None = Field(None, gt=0, description="Added to every count. Unset: the best on dev.")


class KneserNeySettings(Settings):
    order: int | None = Field(None, ge=1, le=64, description="Length of the n-grams. Unset: 5, or 7 for an alphabet.")
    prune: Annotated[list[NonNegativeInt], BeforeValidator(as_list)] = Field(
        [],
        description="Per order, drop n-grams seen this often or less, as in 0,0,1. The last holds for higher orders.",
    )
    max_ngrams: int | None = Field(None, ge=1, description="Prune by relative entropy to this many n-grams.")

    @field_validator("prune")
    @classmethod
    def _keeps_contexts(cls, thresholds: list[int]) -> list[int]:
        if thresholds != sorted(thresholds) or any(thresholds[:1]):
            raise ValueError("start with 0 and never fall, as in 0,0,1; vocabulary.min_count drops rare words")
        return thresholds


class MixSettings(Settings):
    models: Names = Field([], description="The models to mix. Unset: the run's others.")
    weights: Annotated[list[NonNegativeFloat], BeforeValidator(as_list)] | None = Field(
        None, description="One per model. Unset: fitted on dev."
    )

    @field_validator("weights")
    @classmethod
    def _not_all_zero(cls, weights: list[float] | None) -> list[float] | None:
        if weights and not any(weights):
            raise ValueError("some weight must be above 0")
        return weights
