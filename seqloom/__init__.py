"""Turn a corpus into small, fast sequence models, and keep them current.

Every name is imported on first use, so `import seqloom` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqloom.api import apply, clean, evaluate, filter, inspect, load, mix, promote, train, up
    from seqloom.models.chain.layer import CrfLayer
    from seqloom.predictors.forecasting import GruForecaster, RnnForecaster, WindowForecaster
    from seqloom.predictors.language.backoff import KneserNey
    from seqloom.predictors.language.laplace import Laplace
    from seqloom.predictors.language.mix import Mix
    from seqloom.predictors.language.neural import Gru, Rnn, Window
    from seqloom.predictors.tagging.bigru_crf import BigruCrf
    from seqloom.predictors.tagging.crf import Crf, MaxEnt
    from seqloom.predictors.tagging.hmm import Hmm
    from seqloom.settings.errors import InputError, SeqloomError

__all__ = [
    "BigruCrf",
    "Crf",
    "CrfLayer",
    "Gru",
    "GruForecaster",
    "Hmm",
    "InputError",
    "KneserNey",
    "Laplace",
    "MaxEnt",
    "Mix",
    "Rnn",
    "RnnForecaster",
    "SeqloomError",
    "Window",
    "WindowForecaster",
    "apply",
    "clean",
    "evaluate",
    "filter",
    "inspect",
    "load",
    "mix",
    "promote",
    "train",
    "up",
]

_MODULES = {"CrfLayer": "models.chain.layer", "InputError": "settings.errors", "SeqloomError": "settings.errors"}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("seqloom")
    if name in _MODULES or (name in __all__ and name.islower()):
        return getattr(import_module(f"seqloom.{_MODULES.get(name, 'api')}"), name)
    if name[:1].isupper():
        registry = import_module("seqloom.predictors.registry")
        for model, entry in registry.MODELS.items():
            for task, location in entry.classes.items():
                if location.endswith(f":{name}"):
                    return registry.model_class(model, task)
    raise AttributeError(f"module 'seqloom' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
