"""Decides what a run will do: its files and splits, task, tokenizer and models. It writes nothing."""

import re
import zlib
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from seqloom.corpus import layouts as picking
from seqloom.corpus import paragraphs, reading, splits, table_layout, tables, tokenizers
from seqloom.corpus.lines import compression
from seqloom.corpus.phrases import read_phrases
from seqloom.corpus.series import read_series
from seqloom.corpus.sources import find_files, named_splits
from seqloom.corpus.splits import SPLITS
from seqloom.corpus.vectors import read_vectors
from seqloom.predictors import registry
from seqloom.predictors.base import check_device
from seqloom.predictors.files import require_labels
from seqloom.settings.base import Settings, suggest
from seqloom.settings.config import NO_SPLIT, NOT_IN_NAMES, Config
from seqloom.settings.data import TOKENIZERS, Layout, Recipe, Task
from seqloom.settings.datasets import is_s3, is_url
from seqloom.settings.errors import InputError
from seqloom.settings.loading import load_config
from seqloom.settings.sweep import Range
from seqloom.tasks.arrivals import corpus_files, listed
from seqloom.tasks.state.digests import content_digest
from seqloom.tasks.state.store import Store, digest_of
from seqloom.tasks.tracking.registry import path_of

SHARD_BYTES, _CHECKED_BYTES = 8 << 20, 1 << 20


class NothingToTrainOn(InputError):
    """All files are dev or test data."""


class Source(NamedTuple):
    path: Path
    layout: Layout
    digest: str


class Shard(NamedTuple):
    split: str
    sources: tuple[Source, ...]

    @property
    def label(self) -> str:
        return self.sources[0].path.name + (f" and {len(self.sources) - 1} more" if len(self.sources) > 1 else "")


@dataclass
class Plan:
    config: Config
    name: str
    recipe: Recipe
    models: list[str]
    files: dict[str, list[Path]]  # by split
    shards: list[Shard]
    held_out: list[str]  # the splits to take from the training files
    digests: dict[str, Any]  # of what the tokenizer and each model read besides the corpus
    notes: list[str] = field(default_factory=list)

    def holdout(self, characters: int) -> splits.Holdout:
        """For training files of this size."""
        share, in_blocks = (
            splits.held_out_share(characters, self.config.split),
            self.recipe.task == "lm" and self.recipe.context == "stream",
        )
        return splits.Holdout(
            share * ("dev" in self.held_out), share * ("test" in self.held_out), in_blocks and bool(self.held_out)
        )

    def parts_of(self, model: str) -> list[str]:
        """The models that this one is made of."""
        return (self.config.mix.models or self.models[:-1]) if model == "mix" else []


def make_plan(config: Config, store: Store | None = None, like: Plan | None = None) -> Plan:
    """`like` is a plan whose files are kept, whatever has arrived since."""
    notes: list[str] = []
    config, files = _located(config, store), like.files if like else _split_files(config, notes)
    task, by_split = _settle(config, files)
    every = {path: layout for own in by_split.values() for path, layout in own.items()}
    notes += [f"Skipped {path}: it is empty." for own in files.values() for path in own if path not in every]
    if task == "tag":
        by_split = {split: _labelled(own, config, notes) for split, own in by_split.items()}
        every = {path: layout for own in by_split.values() for path, layout in own.items()}
        require_labels(every)
    if task != "forecast":  # what is wrong at the start of the data shows before anything is started
        next(reading.read_sentences(*next(iter(every.items())), _CHECKED_BYTES), None)
    recipe = make_recipe(config, task, every, notes)
    models = list(dict.fromkeys(config.models)) or registry.DEFAULT_MODELS[task]
    models = _with_components(models, config)
    _check_models(models, task, config)
    for model in models:
        config.settings_of(model).check_columns(len(recipe.layout.feature_columns))
        _check_word_lists(config.settings_of(model))
    digests: dict[str, Any] = {
        model: {
            key: [content_digest(path) for path in _inputs(key, own)]
            for key, own in config.settings_of(model).input_paths().items()
        }
        for model in models
    }
    if config.vocabulary.words:
        digests["vocabulary"] = content_digest(Path(config.vocabulary.words).expanduser())
    if recipe.tokenizer == "segmenter":
        digests["tokenizer"] = content_digest(Path(str(config.tokenizer)).expanduser())
    shards = [shard for split, own in by_split.items() for shard in _group(split, own)]
    held_out = [split for split in SPLITS[1:] if not files[split] and getattr(config, split) != NO_SPLIT]
    plan = Plan(
        config, name_of(config), recipe, models, files, shards, held_out, digests, [describe(recipe, models), *notes]
    )
    if config.sweep.space and not like:
        swept_model(plan)
    return plan


def swept_model(plan: Plan) -> str:
    """The model whose settings a sweep names, or else the last. A search that could not be judged is refused."""
    fixed = {"source", "dev", "test", "task", "models", "name", "label_column", "split", "sweep", "schedule", "keep"}
    fixed |= {"context", "normalize"} if plan.recipe.task == "lm" else set()
    groups = dict.fromkeys(key.replace("-", "_").partition(".")[0] for key in plan.config.sweep.space)
    for key, values in plan.config.sweep.space.items():
        if key.replace("-", "_").partition(".")[0] in fixed:
            raise InputError(f"Trials with another '{key}' would not be scored on the same data. Compare runs instead.")
        for value in bounds[:2] if (bounds := Range.of(values)) else values:
            load_config(plan.config, {key: value})
    named = [model for model in registry.MODELS if model.replace("-", "_") in groups]
    if absent := [model for model in named if model not in plan.models]:
        raise InputError(f"The sweep names settings of {absent[0]}, which is not trained. Add it to --models.")
    if len(named) > 1 and "mix" not in plan.models:
        raise InputError(f"A sweep tunes one model, and this one names {' and '.join(named)}. Sweep them in turn.")
    return named[0] if len(named) == 1 else plan.models[-1]


def _labelled(layouts: dict[Path, Layout], config: Config, notes: list[str]) -> dict[Path, Layout]:
    """Plain text that lies in a folder beside labelled files is a stray, as in a treebank's release."""
    named = {Path(source).expanduser() for source in (*config.source, *config.dev, *config.test)}
    strays = [
        path
        for path, layout in layouts.items()
        if layout.format != "slash" and not layout.label_column and path not in named
    ]
    if len(strays) in (0, len(layouts)):
        return layouts
    notes.append(f"Skipped, as they hold no labels: {listed(strays)}.")
    return {path: layout for path, layout in layouts.items() if path not in strays}


def _located(config: Config, store: Store | None) -> Config:
    """With the folders of the registered models that it names."""
    if config.tokenizer and config.tokenizer not in TOKENIZERS:
        config = config.but(tokenizer=path_of(config.tokenizer, store))
    for group, own in config:
        if parent := getattr(own, "warm_start", None):
            config = config.but(**{group: own.but(warm_start=path_of(parent, store))})
    return config


def _settle(config: Config, files: dict[str, list[Path]]) -> tuple[Task, dict[str, dict[Path, Layout]]]:
    task, layouts = settle_task(config, files["train"])
    first = next(iter(layouts.values()))
    others = {split: files[split] for split in SPLITS[1:] if files[split]}
    if task == "forecast":
        return task, {"train": layouts} | {
            split: _settle_series(config, own, first.label_column) for split, own in others.items()
        }
    return task, {"train": layouts} | {
        split: picking.settle_all(own, config, task == "tag", first) for split, own in others.items()
    }


def _settle_series(config: Config, files: list[Path], column: str | None = None) -> dict[Path, Layout]:
    layouts = {}
    for path in files:
        column = read_series(path, config, column).column
        kind = config.format or tables.format_of(path).replace("text", "csv")
        layouts[path] = Layout.parse({"format": kind, "encoding": config.encoding, "label_column": column})
    return layouts


def _with_components(models: list[str], config: Config) -> list[str]:
    """A mix comes after the models that it is made of."""
    if "mix" not in models:
        return models
    others = [
        model for model in dict.fromkeys([*models, *config.mix.models]) if model != "mix"
    ] or registry.DEFAULT_MODELS["lm"][:-1]
    if (
        len(mixed := config.mix.models or others) < 2
        or "mix" in mixed
        or len(config.mix.weights or mixed) != len(mixed)
    ):
        raise InputError(
            "A mix needs two or more other models, and a weight for each if any: --models kneser-ney,gru,mix."
        )
    return [*others, "mix"]


def _check_word_lists(settings: Settings) -> None:
    paths = settings.input_paths()
    for path in paths.get("gazetteers", ()):
        read_phrases(path)
    for path in paths.get("vectors", ()):
        read_vectors(Path(path).expanduser(), 1, (), only_the_start=True)


def _inputs(key: str, paths: list[str]) -> list[Path]:
    """A warm start is a model's whole folder."""
    return [Path(own).expanduser() for own in paths] if key == "warm_start" else find_files(paths).found


def _split_files(config: Config, notes: list[str]) -> dict[str, list[Path]]:
    """Files of the source that are named dev or test take those roles, and are never trained on unless told."""
    if not config.source:
        raise InputError("There is nothing to train on. Give a file, folder or glob, or a config with 'source:'.")
    source = corpus_files(config.source, config.encoding, config.quiet_seconds, notes)
    given = {
        split: corpus_files(own, config.encoding, config.quiet_seconds, notes)
        for split in SPLITS[1:]
        if (own := getattr(config, split)) != NO_SPLIT
    }
    taken = {path.resolve() for own in given.values() for path in own}
    named = {path: split for path, split in named_splits(source).items() if split in given}
    files = {"train": [path for path in source if path not in named and path.resolve() not in taken]}
    for split in SPLITS[1:]:
        own = [path for path in named if named[path] == split and path.resolve() not in taken]
        files[split] = given.get(split) or own
        if own:
            names = ", ".join(path.name for path in own[:10])
            notes.append(f"{'Left out' if given[split] else 'Taken'} as {split} data, by name: {names}.")
    if not files["train"]:
        raise NothingToTrainOn("Every file of the source is dev or test data. Give other files to train on.")
    return files


def settle_task(config: Config, files: list[Path]) -> tuple[Task, dict[Path, Layout]]:
    known = [name for name, entry in registry.MODELS.items() if entry.tasks]
    for model in [*config.models, *config.mix.models]:
        if model not in known:
            raise InputError(f"There is no model '{model}'. {suggest(model, known)}")
    options = (
        [config.task] if config.task else registry.MODELS[config.models[0]].tasks if config.models else ["tag", "lm"]
    )
    may_forecast = "forecast" in options or not (config.task or config.models)
    if config.task == "forecast" or (may_forecast and _is_series(config, files)):
        return "forecast", _settle_series(config, files)
    options = [own for own in options if own != "forecast"]
    layouts = picking.settle_all(files, config, labelled="tag" in options)
    is_text = all(layout.is_text or (layout.shape and not layout.label_column) for layout in layouts.values())
    task: Task = options[-1] if is_text else options[0]  # type: ignore[assignment]
    return task, layouts


def _is_series(config: Config, files: list[Path]) -> bool:
    kind = config.format or tables.format_of(files[0])
    if kind not in ("csv", "parquet") and not (kind == "tsv" and picking.table_format(files[0], config)):
        return False
    if config.sentence_column or (config.text_column and config.label_column):
        return False
    try:
        return not table_layout.holds_text(picking.first_rows(files, kind, config)[1])
    except InputError:  # a series may be written in ways that a table of text cannot, as with decimal commas
        return not table_layout.header_names(config).intersection(picking.first_cells(files[0], config.encoding))


def make_recipe(config: Config, task: Task, layouts: dict[Path, Layout], notes: list[str]) -> Recipe:
    texts = {path: layout for path, layout in layouts.items() if layout.is_text}
    tokenizer = config.tokenizer
    if tokenizer and tokenizer not in TOKENIZERS:
        registry.load_segmenter(tokenizer)
        tokenizer = "segmenter"
    if task == "lm" and texts:
        if tokenizer == "learned":
            raise InputError.at(
                next(iter(texts)), None, "plain text has no gold tokens to learn from. Choose another --tokenizer."
            )
        sample = (
            reading.sample_text(texts).to_frame("text").select(tokenizers.normalize(pl.col("text"), config.normalize))
        )
        tokenizer = tokenizer or tokenizers.guess_tokenizer(sample["text"])
        if config.sentences == "line" and (advice := paragraphs.advice(sample["text"])):
            notes.append(advice)
    if tokenizer == "subword" and task != "lm":
        raise InputError("Only language models take --tokenizer subword. A tagger labels its corpus's own tokens.")
    layout = next(iter(layouts.values()))
    tokenizer = {"segment": "char", "forecast": "whitespace"}.get(task, tokenizer or "learned")
    return Recipe(
        task=task, tokenizer=tokenizer, normalize=config.normalize, context=config.context, layout=layout
    ).settled()


def describe(recipe: Recipe, models: list[str]) -> str:
    if recipe.task == "forecast":
        return f"Task forecast; column {recipe.layout.label_column}; models {', '.join(models)}."
    labels = f", text from column {recipe.layout.text_column}" if recipe.layout.shape else ""
    labels += f", labels from column {recipe.layout.label_column}" if recipe.layout.label_column else ""
    picked = f"Format {recipe.layout.format}{labels}; task {recipe.task}; tokenizer {recipe.tokenizer}"
    return f"{picked}; models {', '.join(models)}."


def _check_models(models: list[str], task: Task, config: Config) -> None:
    for model in models:
        if task not in registry.MODELS[model].tasks:
            fitting = ", ".join(name for name, entry in registry.MODELS.items() if task in entry.tasks)
            raise InputError(f"The model '{model}' cannot do the task '{task}'. Choose from: {fitting}.")
    if config.ray and not find_spec("prefect_ray"):
        raise InputError("Ray is not installed. In seqloom's folder, run: pip install '.[ray]'")
    if not config.ray:
        check_device(config.device)


def _group(split: str, layouts: dict[Path, Layout]) -> list[Shard]:
    """Whether a file closes its shard depends on its own name and size alone, so a new file disturbs one shard."""
    shards: list[list[Source]] = [[]]
    for path, layout in layouts.items():
        if shards[-1] and shards[-1][-1].layout != layout:
            shards.append([])
        shards[-1].append(Source(path, layout, content_digest(path)))
        size = path.stat().st_size * (4 if compression(path) else 1)
        if zlib.crc32(path.name.encode(errors="replace")) / 2**32 < size / SHARD_BYTES:
            shards.append([])
    return [Shard(split, tuple(sources)) for sources in shards if sources]


def name_of(config: Config) -> str:
    """Without one of its own, the source's, less the characters that a name cannot hold."""
    source = "".join(config.source[:1])
    path = Path(re.split(r"[*?\[]" + "|#" * is_url(source), source)[0] or ".").expanduser().resolve()
    own = path.name.partition(".")[0] if path.is_file() or is_url(source) or is_s3(source) else path.name
    return config.name or re.sub(NOT_IN_NAMES, "_", own).strip(". ")[:200] or "seqloom"


def identity_of(config: Settings) -> str:
    """The same for a config that is run by hand and by its schedule."""
    values = config.model_dump(
        mode="json", exclude={"force", "keep", "schedule", "quiet_seconds", "memory", "ray", "store"}
    )
    paths = {
        key: [str(Path(own).expanduser().absolute()) for own in paths if [own] != NO_SPLIT]
        for key, paths in config.input_paths().items()
    }
    return digest_of(values | paths)
