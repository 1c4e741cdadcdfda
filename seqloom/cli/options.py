"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def _stacked(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def reading(label_help: str = "The column to predict: a name, or a number from 1.") -> Callable[[Command], Command]:
    return _stacked(
        click.option(
            "--format", metavar="FORMAT", help="text, jsonl, csv, tsv, parquet, conllu, conll or slash (word/TAG)."
        ),
        click.option("--encoding", metavar="NAME", help="The files' text encoding. Default: utf-8."),
        click.option("--tokenizer", metavar="NAME", help="whitespace, word, char, subword, or a segmenter's folder."),
        click.option("--text-column", metavar="COLUMN", help="The column of words: a name, or a number from 1."),
        click.option("--label-column", metavar="COLUMN", help=label_help),
        click.option("--feature-columns", metavar="A,B", help="Further columns that a tagger may look at."),
        click.option("--sentence-column", metavar="COLUMN", help="In a table with a token per row, the sentence's id."),
        click.option("--label-names", metavar="A,B", help="What the labels 0, 1, 2... stand for."),
        click.option("--sentences", metavar="HOW", help="line (the default), split, or wrapped to join lines first."),
    )


def splits() -> Callable[[Command], Command]:
    return _stacked(
        click.option(
            "--dev", metavar="SOURCE", multiple=True, help="Data that selects models, or 'none'. Default: held out."
        ),
        click.option(
            "--test", metavar="SOURCE", multiple=True, help="Data that is only reported, or 'none'. Default: held out."
        ),
    )


def configured() -> Callable[[Command], Command]:
    return _stacked(
        click.option("--task", metavar="TASK", help="lm, tag, segment or forecast. Default: from the data."),
        click.option("--config", metavar="FILE.yaml", help="Settings to start from. Paths in it are relative to it."),
        click.option(
            "--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Any setting, as in gru.epochs=3."
        ),
    )


def memory() -> Callable[[Command], Command]:
    return click.option("--memory", metavar="SIZE", help="The most memory to take, such as 2GB.")


def device(help: str = "Where the model runs. Default: cpu.") -> Callable[[Command], Command]:
    return click.option("--device", metavar="auto|cpu|cuda|triton", help=help)


def as_json() -> Callable[[Command], Command]:
    return click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Only what was typed, so that the rest keeps its value from the config."""
    return {key: value for key, value in options.items() if value is not None and value is not False and value != ()}
