"""The life cycle that every model shares: typed settings, fit, save and load."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, get_args

import polars as pl
from typing_extensions import TypeVar

from seqloom.corpus.lines import plain_suffix
from seqloom.corpus.sentences import Sentences
from seqloom.corpus.vocabulary import Vocabulary
from seqloom.models.progress import Checkpoint, Report, silent
from seqloom.predictors import registry, saved
from seqloom.predictors.evaluation import Evaluation
from seqloom.predictors.saved import Bundle
from seqloom.settings.base import Settings, suggest
from seqloom.settings.data import GPU_DEVICES, RULES, TOKENIZERS, Device, Recipe
from seqloom.settings.errors import InputError

if TYPE_CHECKING:
    from seqloom.predictors.tagging.characters import Cutting

OwnSettings = TypeVar("OwnSettings", bound=Settings)
Data = TypeVar("Data", default=Sentences)


def check_device(name: str) -> str:
    """Imports torch only for a GPU that is asked for by name."""
    if name not in get_args(Device):
        raise InputError(f"There is no device '{name}'. {suggest(name, [*get_args(Device)])}")
    if name in GPU_DEVICES:
        from seqloom.models.devices import pick_device

        pick_device(name)
    return name


@dataclass(frozen=True)
class Job(Generic[Data]):
    """All that a fit needs besides the model's own settings."""

    recipe: Recipe
    train: Data
    dev: Data | None = None  # None: nothing is selected, and settings stay fixed
    vocabulary: Vocabulary | None = None  # shared by a run's language models
    cutter: "Cutting | None" = None  # cuts raw text, where no rule does
    device: str = "auto"
    seed: int = 0
    report: Report = silent
    checkpoint: Checkpoint | None = None
    memory: int | None = None  # bytes to work in; what needs more goes through files in `scratch`
    scratch: Path | None = None
    components: Sequence[Any] = ()  # the models that a mix is made of
    # What only a call from Python can give:
    functions: Sequence[Callable[..., float]] = ()
    parent: "Predictor[Any] | None" = None
    unlabelled: Sequence[Any] = ()

    def __post_init__(self) -> None:
        check_device(self.device)


class Predictor(ABC, Generic[OwnSettings]):
    name: ClassVar[str]
    settings_class: type[OwnSettings]
    fused = False  # its chain runs on the GPU

    def __init__(self, recipe: Recipe, settings: OwnSettings) -> None:
        self.recipe, self.settings = recipe, settings
        self.tuned: dict[str, Any] = {}  # the settings that training chose, by name
        self.notes: list[str] = []  # what training has to tell
        self.cutter: Cutting | None = None
        self.insights: dict[str, pl.DataFrame] = {}

    @classmethod
    @abstractmethod
    def learn(cls, job: Job[Any], settings: OwnSettings) -> Self:
        """Trains on prepared data. `fit` is the way in from plain Python values."""

    @abstractmethod
    def evaluate(self, gold: Any) -> Evaluation: ...

    @abstractmethod
    def _pack(self) -> Bundle:
        """What this kind of model has learnt."""

    @abstractmethod
    def _unpack(self, bundle: Bundle) -> None: ...

    def _unpack_shared(self, bundle: Bundle) -> None:
        """Reads what all models of a task store."""

    def to_bundle(self) -> Bundle:
        facts = {
            "model": self.name,
            "recipe": self.recipe.model_dump(mode="json"),
            "settings": self.settings.model_dump(mode="json"),
            "tuned": self.tuned,
            "notes": self.notes,
        }
        tables = {f"insight_{name}": table for name, table in self.insights.items()}
        parts = {"cutter": self.cutter.to_bundle()} if self.cutter else {}
        return Bundle(facts, tables=tables, parts=parts) | self._pack()

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        model = cls(Recipe.parse(bundle.facts["recipe"]), cls.settings_class.parse(bundle.facts["settings"]))
        model.tuned, model.notes = bundle.facts["tuned"], bundle.facts["notes"]
        model.insights = {
            name.removeprefix("insight_"): own for name, own in bundle.tables.items() if name.startswith("insight_")
        }
        if part := bundle.parts.get("cutter"):
            model.cutter = registry.from_bundle(part)
        model._unpack_shared(bundle)
        model._unpack(bundle)
        return model

    def attach(self, functions: Sequence[Callable[..., float]]) -> None:
        """Gives a loaded model back its feature functions."""
        if functions:
            raise InputError(f"This {self.name} model has no feature functions. Load it without them.")

    def limit_memory(self, size: int) -> None:
        """A loaded model that is larger than about this many bytes then keeps only part of itself in memory."""

    def use_device(self, device: str) -> None:
        """From now on, answers there. A model is on the CPU after training and after loading."""
        self.fused = check_device(device) == "triton"

    def explain(self) -> dict[str, pl.DataFrame]:
        """Tables that show what the model has learnt."""
        return self.insights

    def use_tokenizer(self, tokenizer: str) -> None:
        """From now on, cuts raw text by this rule or with the segmenter in this folder."""
        if tokenizer in RULES:
            self.recipe, self.cutter = self.recipe.but(tokenizer=tokenizer), None
        elif tokenizer in TOKENIZERS and tokenizer != self.recipe.tokenizer:
            raise InputError(f"The tokenizer '{tokenizer}' is made in training, and this model was trained without it.")
        elif tokenizer != self.recipe.tokenizer:
            self.recipe = self.recipe.but(tokenizer="segmenter")
            self.cutter = registry.load_segmenter(tokenizer)

    def save(self, path: str | PathLike[str]) -> None:
        if plain_suffix(Path(path)) == ".arpa":
            raise InputError(f"Only n-gram language models have an ARPA form. Save this {self.name} model as a folder.")
        saved.write(self.to_bundle(), Path(path).expanduser())

    @classmethod
    def load(cls, path: str | PathLike[str], functions: Sequence[Callable[..., float]] = ()) -> Self:
        model = registry.load(path, functions)
        if not isinstance(model, cls):
            raise InputError.at(path, None, f"this {model.name} model is no {cls.__name__}. Give the path of one.")
        return model

    def __repr__(self) -> str:
        return f"<seqloom {self.name} model, task {self.recipe.task}>"
