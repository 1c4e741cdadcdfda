"""Every model by name. Classes are imported on first use, so that only neural models cost the import of torch."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from seqloom.settings.data import RULES
from seqloom.settings.errors import InputError

if TYPE_CHECKING:
    from seqloom.predictors.base import Predictor


class Entry(NamedTuple):
    location: str
    tasks: tuple[str, ...]
    is_neural: bool = False
    version: int = 1  # raise it when the same data and settings would give another model


_LANGUAGE, _TAGGING = ("lm",), ("tag", "segment")
MODELS = {
    "laplace": Entry("language.laplace:Laplace", _LANGUAGE),
    "gru": Entry("language.gru:Gru", _LANGUAGE, is_neural=True),
    "hmm": Entry("tagging.hmm:Hmm", _TAGGING),
    "maxent": Entry("tagging.crf:MaxEnt", _TAGGING),
    "crf": Entry("tagging.crf:Crf", _TAGGING),
    "bigru-crf": Entry("tagging.bigru_crf:BigruCrf", _TAGGING, is_neural=True),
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


def load_segmenter(path: str) -> Any:
    if not Path(path).expanduser().exists():
        raise InputError(
            f"There is no tokenizer '{path}'. Choose from {', '.join(RULES)}, or give a segmenter's folder."
        )
    if (model := load(path)).recipe.task != "segment":
        raise InputError.at(path, None, "this model is no segmenter. Train one with --task segment.")
    return model
