"""Finds and loads models. Classes are imported on first use, so that only neural models cost the import of torch."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from seqloom.settings.data import RULES
from seqloom.settings.errors import InputError
from seqloom.settings.memory import MemoryLimit, working_bytes
from seqloom.settings.models import MODELS as MODELS

if TYPE_CHECKING:
    from seqloom.predictors.base import Predictor
    from seqloom.predictors.saved import Bundle

DEFAULT_MODELS = {
    "lm": ["kneser-ney", "gru", "mix"],
    "tag": ["hmm", "crf", "bigru-crf"],
    "segment": ["hmm", "crf"],
    "forecast": ["window", "rnn", "gru"],
}
_LIBRARY_BYTES = 400_000_000
_KINDS = {
    "lm": ("a language model", "score or generate"),
    "tag": ("a tagger", "tag"),
    "forecast": ("a forecaster", "forecast"),
}


def model_class(name: str, task: str) -> "type[Predictor[Any]]":
    found: type[Predictor[Any]] = resolve_name(f"seqloom.predictors.{MODELS[name].classes[task]}")
    return found


def from_bundle(bundle: "Bundle") -> Any:
    return model_class(bundle.facts["model"], bundle.facts["recipe"]["task"]).from_bundle(bundle)


def load(path: str | PathLike[str], functions: Sequence[Callable[..., float]] = (), *, encoding: str = "utf-8") -> Any:
    """Opens a model's folder, or an ARPA file in this encoding. A model with feature `functions` needs them again."""
    from seqloom.predictors import saved

    if (folder := Path(path).expanduser()).is_file():
        from seqloom.predictors.language.backoff import Arpa

        return Arpa.open(folder, encoding)
    bundle = saved.read(folder)
    if (name := str(bundle.facts.get("model"))) not in MODELS:
        raise InputError.at(folder, None, f"this seqloom has no model '{name}'. Upgrade seqloom.")
    try:
        model = from_bundle(bundle)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise saved.damaged(folder, f"{saved.MANIFEST} does not fit its files ({error})") from None
    model.attach(functions)
    return model


def load_for(
    task: str | None,
    purpose: str,
    path: str | PathLike[str],
    tokenizer: str | None = None,
    memory: int | str | None = None,
    device: str | None = None,
) -> Any:
    """A model of this task, or of any, that cuts text with another tokenizer if one is given."""
    model = load(path)
    if task and (own := model.recipe.task.replace("segment", "tag")) != task:
        raise InputError.at(
            path,
            None,
            f"this {model.name} model is {_KINDS[own][0]}, and cannot {purpose}. Use it with {_KINDS[own][1]}.",
        )
    if tokenizer:
        model.use_tokenizer(tokenizer)
    if device:
        model.use_device(device)
    if memory is not None:
        model.limit_memory(working_bytes(MemoryLimit.parse({"memory": memory}).memory, _LIBRARY_BYTES))
    return model


def load_segmenter(path: str) -> Any:
    if not Path(path).expanduser().exists():
        raise InputError(
            f"There is no tokenizer '{path}'. Choose from {', '.join(RULES)}, or give a segmenter's folder."
        )
    if (model := load(path)).recipe.task != "segment":
        raise InputError.at(path, None, "this model is no segmenter. Train one with --task segment.")
    return model
