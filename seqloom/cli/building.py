"""Commands that read a corpus."""

import json
from typing import TYPE_CHECKING, Any

import click

from seqloom.cli import options

if TYPE_CHECKING:
    from seqloom.tasks.results import RunResult


@click.command()
@click.argument("source", nargs=-1)
@options.splits()
@click.option(
    "--models",
    metavar="A,B",
    help="lm: laplace, kneser-ney, window, rnn, gru, mix. tag and segment: hmm, maxent, crf, bigru-crf. "
    "forecast: window, rnn, gru.",
)
@click.option("--name", metavar="NAME", help="Register the best model under this name. It also names the experiment.")
@options.configured()
@options.device("Where models train. Default: auto, which takes a GPU for networks if there is one.")
@options.memory()
@click.option("--force", is_flag=True, help="Recompute every stage, stored or not.")
@options.reading()
@options.as_json()
def train(config: str | None, assignments: tuple[str, ...], as_json: bool, **typed: Any) -> None:
    """Train models on a corpus, and compare them.

    SOURCE is a file, folder, glob, URL or named dataset. The format, task, tokenizer and models are picked from the
    data unless given. Whatever an earlier run has already computed is reused.

    \b
      seqloom train news.txt --models kneser-ney,gru --set gru.epochs=3
      seqloom train train.conllu --dev dev.conllu --test test.conllu
    """
    from seqloom import api
    from seqloom.settings.loading import load_config

    result = api.train(config=load_config(config, options.given(typed), assignments))
    click.echo(json.dumps(result.to_dict())) if as_json else show_leaderboard(result)


def show_leaderboard(result: "RunResult") -> None:
    from seqloom.tasks import results
    from seqloom.tasks.reports import display

    screen = display.console()
    screen.print(display.table(f"Leaderboard: {result.name}", *results.leaderboard(result.models, result.headline)))
    for name, model in result.models.items():
        screen.print(display.plain(f"{name}: {model.path}"), soft_wrap=True)
    screen.print(display.plain(f"report: {result.report}"), soft_wrap=True)


@click.command()
@click.argument("source", nargs=-1)
@options.splits()
@options.configured()
@options.reading()
@options.as_json()
def inspect(config: str | None, assignments: tuple[str, ...], as_json: bool, **typed: Any) -> None:
    """Show what a corpus holds, and what looks wrong.

    Reads and splits SOURCE as `train` would. Nothing is trained or started.
    """
    from seqloom import api
    from seqloom.settings.loading import load_config

    found = api.inspect(config=load_config(config, options.given(typed), assignments))
    if as_json:
        return click.echo(json.dumps(found))
    from seqloom.tasks.reports import data, display

    screen = display.console()
    top, notes, splits = map(found.pop, ("top", "notes", "splits"))
    screen.print(
        display.table(
            "Corpus",
            ["", ""],
            [(key.replace("_", " "), own) for key, own in found.items() if isinstance(own, str | int | float)],
        )
    )
    for table in data.tables(found | {"splits": splits}) if splits else ():
        screen.print(display.table(*table))
    header = [name for order in top for name in (f"{order}-gram", "count")]
    rows = (
        [cell for own in top.values() for cell in (own[rank] if rank < len(own) else ("", None))]
        for rank in range(len(top.get("1", ())))
    )
    if top:
        screen.print(display.table("Commonest n-grams", header, rows))
    return screen.print(display.plain("\n".join(notes)), soft_wrap=True, end="\n" * bool(notes))
