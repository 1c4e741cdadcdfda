"""Every model by name: its settings, and where its classes are. `Config` gets a group of settings for each."""

from typing import NamedTuple

from seqloom.settings import language_models, networks, taggers
from seqloom.settings.base import Settings


class Entry(NamedTuple):
    settings: type[Settings] | None  # None: it can be saved and loaded, but is no choice for `--models`
    classes: dict[str, str]  # by task, as `module:Class` inside `predictors`
    is_neural: bool = False
    version: int = 1  # raise it when the same data and settings would give another model

    @property
    def tasks(self) -> tuple[str, ...]:
        """Those that it can be trained for."""
        return tuple(self.classes) if self.settings else ()


def _tagger(location: str) -> dict[str, str]:
    return dict.fromkeys(("tag", "segment"), f"tagging.{location}")


def _network(name: str) -> dict[str, str]:
    return {"lm": f"language.neural:{name}", "forecast": f"forecasting:{name}Forecaster"}


# Where dev does not rank a run's models, the later one here leads.
MODELS = {
    "laplace": Entry(language_models.LaplaceSettings, {"lm": "language.laplace:Laplace"}),
    "kneser-ney": Entry(language_models.KneserNeySettings, {"lm": "language.backoff:KneserNey"}, version=2),
    "window": Entry(networks.WindowSettings, _network("Window"), is_neural=True, version=2),
    "rnn": Entry(networks.RnnSettings, _network("Rnn"), is_neural=True, version=2),
    "gru": Entry(networks.GruSettings, _network("Gru"), is_neural=True, version=2),
    "mix": Entry(language_models.MixSettings, {"lm": "language.mix:Mix"}),
    "arpa": Entry(None, {"lm": "language.backoff:Arpa"}),
    "hmm": Entry(taggers.HmmSettings, _tagger("hmm:Hmm")),
    "maxent": Entry(taggers.LinearSettings, _tagger("crf:MaxEnt")),
    "crf": Entry(taggers.LinearSettings, _tagger("crf:Crf")),
    "bigru-crf": Entry(taggers.BigruCrfSettings, _tagger("bigru_crf:BigruCrf"), is_neural=True, version=2),
    "subwords": Entry(None, {"lm": "language.subwords:Subwords"}),
    "cutter": Entry(None, dict.fromkeys(("lm", "tag"), "tagging.cutter:Cutter")),
}
