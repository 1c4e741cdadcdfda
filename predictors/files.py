"""Applies a model to files, a block at a time."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from seqloom.corpus import layouts, reading, table_layout, tables, writers
from seqloom.corpus.lines import STDIN, display_name, is_blank, plain_suffix, read_lines
from seqloom.corpus.sentences import Column, Sentences
from seqloom.corpus.series import read_series
from seqloom.corpus.sources import find_files
from seqloom.corpus.survey import SPAN_FAULTS
from seqloom.predictors import preparing
from seqloom.predictors.base import Predictor
from seqloom.predictors.evaluation import Evaluation
from seqloom.settings.data import Layout, Reading
from seqloom.settings.errors import InputError

if TYPE_CHECKING:
    from seqloom.predictors.language.base import LanguageModel
    from seqloom.predictors.tagging.base import Tagger
    from seqloom.predictors.tagging.results import Tagged

_BLOCK_BYTES = 1 << 20
_ENOUGH_LINES = 20  # to tell columns or word/TAG from lines of text that happen to look like them


def require_labels(settled: dict[Path, Layout]) -> None:
    for path, layout in settled.items():
        if layout.shape and not layout.label_column:
            raise InputError.at(
                path, None, "a tagger needs labels, and no column looks like them. Name one with --label-column."
            )
        if layout.is_text:
            remedy = "Name its --format if it has any, or use --task segment for words separated by spaces."
            raise InputError.at(path, None, f"a tagger needs labels, and this reads as plain text. {remedy}")


def evaluate_files(model: Predictor[Any], sources: Iterable[str], asked: Reading) -> Evaluation:
    if (recipe := model.recipe).task == "forecast":
        parts = [read_series(path, asked, recipe.layout.label_column).values for path in find_files(sources).found]
        return model.evaluate(np.concatenate(parts))
    found = model.evaluate(read_gold(model, sources, asked, faults := Counter[str]()))
    return replace(found, scores=found.scores | +faults)


def read_gold(
    model: Predictor[Any], sources: Iterable[str], asked: Reading, faults: Counter[str] | None = None
) -> Sentences:
    """Files as this model's training data was read, unless asked otherwise. `faults` counts spans that did not fit."""
    recipe, segment = model.recipe, model.cutter.segment if model.cutter else None
    asked = asked.but(keep_blank_lines=asked.keep_blank_lines or recipe.layout.keep_blank_lines)
    asked = asked if "sentences" in asked.model_fields_set else asked.but(sentences=recipe.layout.sentences)
    settled = layouts.settle_all(find_files(sources).found, asked, recipe.task == "tag", recipe.layout)
    if recipe.task == "tag":
        require_labels(settled)
    blocks = (block for path, layout in settled.items() for block in reading.read_sentences(path, layout))
    frames, parts = zip(*(preparing.cut(block, recipe, segment) for block in blocks), strict=True)
    rows = pl.concat(frames, how="diagonal")
    if faults is not None:
        faults.update({name: int(rows[name].sum()) for name in SPAN_FAULTS if name in rows})
    return Sentences.from_frame(rows, Column.joined(parts))


def _open(
    path: Path, asked: Reading, like: Layout, in_columns: bool = False
) -> tuple[Layout, Iterator[tuple[pl.DataFrame, pl.DataFrame]]]:
    """Input is raw text unless it is clearly something else. Blank lines count, so that outputs match inputs."""
    if kind := layouts.table_format(path, asked):
        return _open_table(path, kind, asked, like)
    if asked.sentences != "line":
        layout = Layout.parse(asked.subset(Reading) | {"format": "text"})
        return layout, ((own, own) for own in reading.read_sentences(path, layout, _BLOCK_BYTES))
    blocks, head = read_lines(path, asked.encoding, _BLOCK_BYTES), []
    for block in blocks:
        head.append(block)
        if not block.select(is_blank().all()).item():
            break
    layout = Layout(format="text")
    if head and not head[-1].select(is_blank().all()).item():
        layout = _layout_of(head[-1], path, asked, like, in_columns)
    elif asked.format not in (None, "text") or plain_suffix(path) == ".conllu":
        head = []
    layout = layout.but(keep_blank_lines=True, unlabelled=asked.unlabelled or layout.unlabelled or "_")
    return layout, reading.parse_blocks(chain(head, blocks), layout, display_name(path), Counter())


def _open_table(
    path: Path, kind: str, asked: Reading, like: Layout
) -> tuple[Layout, Iterator[tuple[pl.DataFrame, pl.DataFrame]]]:
    """Each row gives an output, or where a row is one token, each sentence."""
    layout, skipped = Layout.parse(asked.subset(Reading) | {"format": kind}), Counter[str]()
    blocks = filter(len, tables.read_blocks(path, kind, asked.encoding, table_layout.header_names(asked), skipped))
    if (first := next(blocks, None)) is None:
        return layout, iter(())
    layout = table_layout.settle(first, path, layout, bool(asked.label_column), like)
    layout = layout.but(unlabelled=layout.unlabelled or "_")
    found = reading.parse_table(chain([first], blocks), layout, display_name(path), skipped)
    if layout.is_text and asked.sentences != "line":
        found = (reading.as_sentences(own, layout) for own in found)
    return layout, ((own, own) for own in found)


def _layout_of(sample: pl.DataFrame, path: Path, asked: Reading, like: Layout, in_columns: bool) -> Layout:
    is_told = any([in_columns, asked.format, asked.text_column, asked.label_column, asked.feature_columns])
    found = layouts.settle_on(sample, path, asked, bool(asked.label_column), like)
    if is_told or found.format == "conllu" or plain_suffix(path) in layouts.COLUMN_SUFFIXES:
        return found
    filled = len(sample.filter(~is_blank()))
    is_likely = filled < len(sample) <= 1.5 * filled if found.format == "conll" else found.format == like.format
    return found if is_likely and filled >= _ENOUGH_LINES else Layout(format="text")


def score_lines(model: "LanguageModel[Any]", path: Path, asked: Reading, per_token: bool = False) -> Iterator[str]:
    """The output, in pieces."""
    _, blocks = _open(path, asked, model.recipe.layout)
    for block in model.score_blocks((sentences for _, sentences in blocks), per_token=per_token):
        yield "".join(json_line(line.to_dict()) for line in block)


@dataclass(frozen=True)
class TagOptions:
    to: str = "jsonl"
    dictionary: str | None = None
    marginals: bool = False
    n_best: int = 0
    uncertain_first: bool = False


def tag_file(
    model: "Tagger[Any]", path: Path = STDIN, asked: Reading | None = None, options: TagOptions | None = None
) -> Iterator[str]:
    """The output, in pieces. Labels in the `label_column`, if one is asked for, are kept as pins."""
    options = options or TagOptions()
    if options.to != "jsonl" and (options.marginals or options.n_best):
        raise InputError(f"--marginals and --n-best need JSON Lines. Leave out --to {options.to}.")
    blocks = _tagged_blocks(model, path, asked or Reading(), options)
    if options.uncertain_first:
        ranked = [
            (result.probability, text) for results, texts in blocks for result, text in zip(results, texts, strict=True)
        ]
        yield from (text for _, text in sorted(ranked, key=lambda pair: pair[0]))
    else:
        yield from ("".join(texts) for _, texts in blocks)


def _tagged_blocks(
    model: "Tagger[Any]", path: Path, asked: Reading, options: TagOptions
) -> Iterator[tuple[list["Tagged"], list[str]]]:
    dictionary = model.dictionary(options.dictionary) if options.dictionary else None
    layout, blocks = _open(path, asked, model.recipe.layout, bool(model.feature_count))
    place = (
        None if model.segments else writers.conllu_place(model.labels, model.recipe.layout, bool(model.tagset.scheme))
    )
    for lines, sentences in blocks:
        inputs = Sentences.from_frame(sentences) if "tokens" in sentences else sentences["text"].to_list()
        pins = sentences["labels"].to_list() if asked.label_column and "labels" in sentences else None
        results = model.tag(inputs, pins=pins, dictionary=dictionary)
        if options.to == "jsonl":
            records = (
                {**own.to_dict(options.marginals, options.n_best), "line": line}
                for own, line in zip(results, sentences["line"], strict=True)
            )
            yield results, list(map(json_line, records))
        elif options.to == layout.format and layout.width and not model.segments:
            yield results, writers.rewrite(lines, layout, [result.tags for result in results], place)
        else:
            yield results, [_written(result, options.to, place) for result in results]


_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)


def json_line(record: dict[str, Any]) -> str:
    """Characters that some readers take for line ends are escaped."""
    line = _ENCODER.encode(record)
    for character in "" if line.isascii() else "\x85\u2028\u2029":
        line = line.replace(character, f"\\u{ord(character):04x}")
    return line + "\n"


def _written(result: "Tagged", to: str, place: int | None) -> str:
    """Line formats keep a line per input; column formats have a block per sentence."""
    parts = [slice(*bounds) for bounds in result.sentences] if to.startswith("conll") else [slice(None)]
    offsets = result.offsets if to == "conllu" else []
    return "".join(
        writers.WRITERS[to](
            writers.Sentence(result.tokens[own], result.tags[own], result.text if offsets else "", offsets[own]), place
        )
        for own in parts
    )
