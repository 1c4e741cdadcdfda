"""Every model by name. Classes are imported on first use, so that only neural models cost the import of torch."""

from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from seqloom.settings.errors import InputError

if TYPE_CHECKING:
    from seqloom.predictors.base import Predictor


class Entry(NamedTuple):
    location: str
    tasks: tuple[str, ...]


_LANGUAGE, _TAGGING = ("lm",), ("tag", "segment")
MODELS = {
    "laplace": Entry("language.laplace:Laplace", _LANGUAGE),
    "gru": Entry("language.gru:Gru", _LANGUAGE),
    "hmm": Entry("tagging.hmm:Hmm", _TAGGING),
    "bigru-crf": Entry("tagging.bigru_crf:BigruCrf", _TAGGING),
}
DEFAULT_MODELS = {"lm": ["laplace", "gru"], "tag": ["hmm", "bigru-crf"], "segment": ["hmm", "bigru-crf"]}


def model_class(name: str) -> "type[Predictor[Any]]":
    found: type[Predictor[Any]] = resolve_name(f"seqloom.predictors.{MODELS[name].location}")
    return found


def load(path: str | PathLike[str]) -> Any:
    """Opens a saved model: a `Tagger` or a `LanguageModel`."""
    from seqloom.predictors import saved

    folder = Path(path).expanduser()
    bundle = saved.read(folder)
    if (name := str(bundle.facts.get("model"))) not in MODELS:
        raise InputError.at(folder, None, f"this seqloom has no model '{name}'. Upgrade seqloom.")
    try:
        return model_class(name).from_bundle(bundle)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise saved.damaged(folder, f"{saved.MANIFEST} does not fit its files ({error})") from None
