"""Decides what a run will do: its files and splits, task, tokenizer and models. It writes nothing."""

import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from seqloom.corpus import documents, reading, tokenizers
from seqloom.corpus.lines import compression, plain_suffix
from seqloom.corpus.series import read_series
from seqloom.corpus.sources import find_files, named_splits
from seqloom.corpus.splits import SPLITS
from seqloom.predictors import registry
from seqloom.predictors.files import require_labels
from seqloom.settings.base import suggest
from seqloom.settings.config import NO_SPLIT, Config
from seqloom.settings.data import TOKENIZERS, Layout, Recipe, Task
from seqloom.settings.errors import InputError
from seqloom.tasks.home import home_path
from seqloom.tasks.store import content_digest

SHARD_BYTES = 8 << 20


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
    shards: list[Shard]
    held_out: list[str]  # the splits to take from the training files
    digests: dict[str, Any]  # of what the tokenizer and each model read besides the corpus
    notes: list[str] = field(default_factory=list)


def make_plan(config: Config) -> Plan:
    notes: list[str] = []
    files = _split_files(config, notes)
    task, by_split = _settle(config, files)
    every = {path: layout for own in by_split.values() for path, layout in own.items()}
    if task == "tag":
        require_labels(every)
    notes += [f"Skipped {path}: it is empty." for own in files.values() for path in own if path not in every]
    recipe = make_recipe(config, task, every)
    models = list(dict.fromkeys(config.models)) or registry.DEFAULT_MODELS[task]
    models = _with_components(models, config)
    _check_models(models, task, config)
    for model in models:
        config.settings_of(model).check_columns(len(recipe.layout.feature_columns))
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
    name = config.name or _name_of(config.source[0])
    return Plan(config, name, recipe, models, shards, held_out, digests, [describe(recipe, models), *notes])


def _settle(config: Config, files: dict[str, list[Path]]) -> tuple[Task, dict[str, dict[Path, Layout]]]:
    task, layouts = settle_task(config, files["train"])
    first = next(iter(layouts.values()))
    others = {split: files[split] for split in SPLITS[1:] if files[split]}
    if task == "forecast":
        return task, {"train": layouts} | {
            split: _settle_series(config, own, first.label_column) for split, own in others.items()
        }
    return task, {"train": layouts} | {
        split: reading.settle_all(own, config, task == "tag", first) for split, own in others.items()
    }


def _settle_series(config: Config, files: list[Path], column: str | None = None) -> dict[Path, Layout]:
    layouts = {}
    for path in files:
        column = read_series(path, config, column).column
        kind = config.format or documents.format_of(path).replace("text", "csv")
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


def _inputs(key: str, paths: list[str]) -> list[Path]:
    """A warm start is a model's whole folder."""
    return [Path(own).expanduser() for own in paths] if key == "warm_start" else find_files(paths).found


def corpus_files(sources: list[str], encoding: str, notes: list[str]) -> list[Path]:
    files, home = find_files(sources), home_path()
    if files.skipped:
        notes.append(f"Skipped {', '.join(map(str, files.skipped[:10]))}{' and more' * (len(files.skipped) > 10)}.")
    named = {Path(source).expanduser() for source in sources}
    for path in named.intersection(files.found):
        if documents.format_of(path) != "parquet":
            reading.sample_lines([path], encoding)  # refuses an empty one
    kept = [path for path in files.found if path in named or not _is_state(path.resolve(), home)]
    if sources and not kept:
        raise InputError.at(sources[0], None, "there are no corpus files here. Check the path.")
    return kept


def _is_state(path: Path, home: Path) -> bool:
    return any(path.is_relative_to(home / folder) for folder in ("artifacts", "mlflow", "prefect"))


def _split_files(config: Config, notes: list[str]) -> dict[str, list[Path]]:
    """Files of the source that are named dev or test take those roles, and are never trained on unless told."""
    if not config.source:
        raise InputError("There is nothing to train on. Give a file, folder or glob, or a config with 'source:'.")
    source = corpus_files(config.source, config.encoding, notes)
    given = {
        split: corpus_files(own, config.encoding, notes)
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
        raise InputError("Every file of the source is dev or test data. Give other files to train on.")
    return files


def settle_task(config: Config, files: list[Path]) -> tuple[Task, dict[Path, Layout]]:
    known = [name for name, entry in registry.MODELS.items() if entry.tasks]
    for model in [*config.models, *config.mix.models]:
        if model not in known:
            raise InputError(f"There is no model '{model}'. {suggest(model, known)}")
    options = (
        [config.task] if config.task else registry.MODELS[config.models[0]].tasks if config.models else ["tag", "lm"]
    )
    is_table = config.format in ("csv", "tsv") or (not config.format and plain_suffix(files[0]) == ".csv")
    if config.task == "forecast" or (is_table and ("forecast" in options or not (config.task or config.models))):
        return "forecast", _settle_series(config, files)
    options = [own for own in options if own != "forecast"]
    layouts = reading.settle_all(files, config, labelled="tag" in options)
    is_text = all(layout.is_text for layout in layouts.values())
    task: Task = options[-1] if is_text else options[0]  # type: ignore[assignment]
    return task, layouts


def make_recipe(config: Config, task: Task, layouts: dict[Path, Layout]) -> Recipe:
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
    layout = next(iter(layouts.values()))
    tokenizer = {"segment": "char", "forecast": "whitespace"}.get(task, tokenizer or "learned")
    return Recipe(
        task=task, tokenizer=tokenizer, normalize=config.normalize, context=config.context, layout=layout
    ).settled()


def describe(recipe: Recipe, models: list[str]) -> str:
    if recipe.task == "forecast":
        return f"Task forecast; column {recipe.layout.label_column}; models {', '.join(models)}."
    labels = f", labels from column {recipe.layout.label_column}" if recipe.layout.label_column else ""
    picked = f"Format {recipe.layout.format}{labels}; task {recipe.task}; tokenizer {recipe.tokenizer}"
    return f"{picked}; models {', '.join(models)}."


def _check_models(models: list[str], task: Task, config: Config) -> None:
    for model in models:
        if task not in registry.MODELS[model].tasks:
            fitting = ", ".join(name for name, entry in registry.MODELS.items() if task in entry.tasks)
            raise InputError(f"The model '{model}' cannot do the task '{task}'. Choose from: {fitting}.")
    if config.device == "cuda":
        from seqloom.models.neural.training import pick_device

        pick_device(config.device)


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


def _name_of(source: str) -> str:
    path = Path(re.split(r"[*?\[]", source)[0] or ".").expanduser().resolve()
    return (path.name.partition(".")[0] if path.is_file() else path.name) or "seqloom"
