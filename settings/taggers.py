"""Settings of the taggers."""

from pydantic import Field

from seqloom.settings.base import Settings
from seqloom.settings.neural import NeuralSettings


class HmmSettings(Settings):
    smoothing: float = Field(0.1, gt=0, description="Added to every transition count.")
    suffix_length: int = Field(5, ge=0, description="Longest suffix that describes an unknown word.")
    rare_count: int = Field(10, ge=1, description="Words seen at most this often teach the unknown-word model.")


class BigruCrfSettings(NeuralSettings):
    word_size: int = Field(96, ge=1, description="Size of the word vectors.")
    character_size: int = Field(128, ge=0, description="Filters of the character encoder; 0 leaves it out.")
    hidden: int = Field(160, ge=1, description="Size of the state in each direction.")
    layers: int = Field(1, ge=1, description="Stacked bidirectional layers.")
    dropout: float = Field(0.4, ge=0, lt=1, description="Dropout before and after each layer.")
    word_dropout: float = Field(1.0, ge=0, description="A word seen n times is hidden with probability d / (d + n).")
    batch_tokens: int = Field(512, ge=1, description="Tokens per update, padding included.")
