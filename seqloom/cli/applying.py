"""Commands that apply a saved model."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from seqloom.cli import options


def _load(path: str, typed: dict[str, Any], task: str | None = None) -> Any:
    from seqloom.api import locate
    from seqloom.predictors import registry

    tokenizer = typed.pop("tokenizer", None)
    return registry.load_for(
        task,
        str(click.get_current_context().info_name),
        locate(path),
        tokenizer and locate(tokenizer),
        typed.pop("memory", None),
        typed.pop("device", None),
    )


def _stream(pieces: Iterable[str]) -> None:
    for piece in pieces:
        sys.stdout.write(_for_terminal(piece))
        sys.stdout.flush()


def _for_terminal(text: str) -> str:
    if not sys.stdout.isatty():
        return text
    from seqloom.tasks.reports.display import plain

    return "\t".join(map(plain, text.split("\t")))


@click.command()
@click.argument("model")
@click.argument("source", nargs=-1, required=True)
@options.memory()
@options.device()
@options.reading()
@options.as_json()
def evaluate(model: str, source: tuple[str, ...], as_json: bool, **typed: Any) -> None:
    """Score a model against gold data.

    A language model gets its perplexity. A tagger gets accuracy, span and per-label scores, and its commonest errors.
    """
    from seqloom import api

    found = api.evaluate(_load(model, typed), source, **options.given(typed))
    if as_json:
        return click.echo(
            json.dumps(
                found.scores | {name: table.to_dicts() for name, table in found.tables.items() if name != "forecasts"}
            )
        )
    from seqloom.tasks.reports import display

    screen = display.console()
    if "labels" in found.tables:
        labels, errors = found.tables["labels"], found.tables["errors"].head(10)
        screen.print(display.table("By label", labels.columns, labels.rows()))
        screen.print(
            display.table(
                "Commonest errors", errors.columns, [(*row[:-1], "\n".join(row[-1])) for row in errors.rows()]
            )
        )
    return screen.print(display.table("Scores", ["", ""], found.scores.items()))


@click.command()
@click.argument("model")
@click.argument("file", default="-")
@click.option(
    "--to",
    type=click.Choice(["jsonl", "conll", "conllu", "slash", "segmented"]),
    default="jsonl",
    help="The output format.",
)
@click.option(
    "--dictionary", metavar="FILE", help="Phrases that always get their label: an entry, a tab and the label."
)
@click.option("--marginals", is_flag=True, help="Add the probability of every label at every token.")
@click.option("--n-best", type=click.IntRange(0, 1000), default=0, metavar="N", help="Add the N likeliest taggings.")
@click.option("--uncertain-first", is_flag=True, help="List the least certain inputs first, for labelling.")
@options.device()
@options.reading("Keep the labels in this column, and predict only those that are _ or ?.")
def tag(
    model: str,
    file: str,
    to: str,
    dictionary: str | None,
    marginals: bool,
    n_best: int,
    uncertain_first: bool,
    **typed: Any,
) -> None:
    """Tag or segment text.

    Each line of raw text, or each sentence of a CoNLL or CoNLL-U file, gives one output. Without FILE, standard input
    is read.

    \b
      echo "The dog barks." | seqloom tag MODEL --to slash
      seqloom tag MODEL new.conllu --to conllu > tagged.conllu
    """
    from seqloom.predictors.files import TagOptions, tag_file
    from seqloom.settings.data import Reading

    tagger = _load(model, typed, "tag")
    asked = TagOptions(to, dictionary, marginals, n_best, uncertain_first)
    _stream(tag_file(tagger, Path(file), Reading.parse(options.given(typed)), asked))


@click.command()
@click.argument("model")
@click.argument("file", default="-")
@click.option("--per-token", is_flag=True, help="Add each token with its log-probability.")
@options.memory()
@options.device()
@options.reading()
def score(model: str, file: str, per_token: bool, **typed: Any) -> None:
    """Give each line a log-probability and a perplexity.

    Prints a JSON object per line. Logarithms are natural, and tokens include one end mark. Without FILE, standard
    input is read.
    """
    from seqloom.predictors.files import score_lines
    from seqloom.settings.data import Reading

    _stream(score_lines(_load(model, typed, "lm"), Path(file), Reading.parse(options.given(typed)), per_token))


@click.command()
@click.argument("model")
@click.option("--prompt", default="", metavar="TEXT", help="The text to continue.")
@click.option("--max-tokens", type=int, metavar="N", help="Most tokens to add. Default: 60.")
@click.option(
    "--temperature", type=float, metavar="T", help="Below 1 is safer and above 1 bolder; 0 takes the likeliest."
)
@click.option("--top-k", type=int, metavar="K", help="Draw among the K likeliest tokens.")
@click.option("--top-p", type=float, metavar="P", help="Draw among the likeliest tokens that hold this much mass.")
@click.option("--seed", type=int, metavar="N", help="Makes the text repeatable.")
@click.option("--next", "listed", type=click.IntRange(1), metavar="N", help="List the N likeliest next tokens instead.")
def generate(model: str, prompt: str, listed: int | None, **typed: Any) -> None:
    """Continue a prompt with a language model, to the end of the sentence."""
    language_model = _load(model, typed, "lm")
    if listed:
        _stream(f"{token}\t{probability:.6g}\n" for token, probability in language_model.next_tokens(prompt, listed))
    else:
        _stream([language_model.generate(prompt, **options.given(typed)) + "\n"])


@click.command()
@click.argument("model")
@click.argument("file", default="-")
@click.option("--steps", type=int, default=1, metavar="N", help="How many values to forecast. Default: 1.")
@options.reading("The column to forecast. Default: the one that the model learnt.")
def forecast(model: str, file: str, steps: int, **typed: Any) -> None:
    """Continue a series of numbers.

    FILE holds the history: CSV, Parquet, or a number a line. Without it, standard input is read. Prints a JSON object
    per step.
    """
    from seqloom.corpus.series import read_series
    from seqloom.settings.data import Reading

    forecaster = _load(model, typed, "forecast")
    history = read_series(Path(file), Reading.parse(options.given(typed)), forecaster.recipe.layout.label_column)
    values = enumerate(forecaster.forecast(history.values, steps), 1)
    _stream(json.dumps({"step": step, "value": value}) + "\n" for step, value in values)
