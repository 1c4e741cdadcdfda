"""Every model by name. Classes are imported on first use, so that only neural models cost the import of torch."""

from collections.abc import Callable, Sequence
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
    "maxent": Entry("tagging.crf:MaxEnt", _TAGGING),
    "crf": Entry("tagging.crf:Crf", _TAGGING),
    "bigru-crf": Entry("tagging.bigru_crf:BigruCrf", _TAGGING),
    "cutter": Entry("tagging.cutter:Cutter", ()),  # only ever part of another model
}
DEFAULT_MODELS = {"lm": ["laplace", "gru"], "tag": ["hmm", "crf", "bigru-crf"], "segment": ["hmm", "crf"]}


def model_class(name: str) -> "type[Predictor[Any]]":
    found: type[Predictor[Any]] = resolve_name(f"seqloom.predictors.{MODELS[name].location}")
    return found


def load(path: str | PathLike[str], functions: Sequence[Callable[..., float]] = ()) -> Any:
    """Opens a saved model: a `Tagger` or a `LanguageModel`. One trained with feature `functions` needs them again."""
    from seqloom.predictors import saved

    folder = Path(path).expanduser()
    bundle = saved.read(folder)
    if (name := str(bundle.facts.get("model"))) not in MODELS:
        raise InputError.at(folder, None, f"this seqloom has no model '{name}'. Upgrade seqloom.")
    try:
        model = model_class(name).from_bundle(bundle)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise saved.damaged(folder, f"{saved.MANIFEST} does not fit its files ({error})") from None
    model.attach(functions)
    return model
