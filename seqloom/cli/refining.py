"""Commands that make new files from saved models."""

import json
from typing import Any

import click

from seqloom.cli import options


@click.command()
@click.argument("model")
@click.argument("source", nargs=-1, required=True)
@click.option("--out", required=True, metavar="DIR", help="Gets kept/, rejected/, histogram.png and summary.json.")
@click.option("--max-perplexity", type=float, metavar="P", help="Keep the documents at or below this.")
@click.option("--keep", type=float, metavar="SHARE", help="Keep this share of all documents. Default: 0.5.")
@options.memory()
@options.reading()
@options.as_json()
def filter(model: str, source: tuple[str, ...], out: str, as_json: bool, **typed: Any) -> None:
    """Keep the documents that a language model finds fluent.

    SOURCE has a document per line of text, JSON Lines object or Parquet row. Unknown words pay for their spelling, so
    gibberish does not pass. Run it again to resume, or to cut elsewhere without scoring again.
    """
    from seqloom import api
    from seqloom.tasks.reports import display

    summary = api.filter(model, source, out, **options.given(typed))
    if as_json:
        return click.echo(json.dumps(summary))
    return display.console().print(display.table(f"Filtered into {out}", ["", ""], summary.items()))


@click.command()
@click.argument("model", nargs=-1, required=True)
@click.option("--dev", metavar="SOURCE", multiple=True, help="Text to fit the weights on, and to report perplexity on.")
@click.option("--out", required=True, metavar="OUT", help="A folder, or an ARPA file if it ends in .arpa.")
@click.option("--max-ngrams", type=click.IntRange(1), metavar="N", help="Prune by relative entropy to this size.")
@click.option("--weights", metavar="A,B", help="Use these weights instead of fitting them.")
@options.reading()
@options.as_json()
def mix(model: tuple[str, ...], out: str, as_json: bool, **typed: Any) -> None:
    """Interpolate language models, then prune.

    Each MODEL is a folder or an ARPA file. One MODEL is only pruned.

    \b
      seqloom mix domain/ general.arpa --dev dev.txt --out both.arpa --max-ngrams 2000000
    """
    from seqloom import api
    from seqloom.tasks.reports import display

    found = api.mix(model, out, **options.given(typed))
    if as_json:
        return click.echo(json.dumps(found))
    found["models"] = [own | {"path": typed_as} for own, typed_as in zip(found["models"], model, strict=True)]
    keys = ["path", "weight", "perplexity", "bits_per_character", "tokens", "oov_rate"]
    rows = [[*map(own.get, keys), own["ngrams"] and sum(own["ngrams"])] for own in [*found["models"], found]]
    return display.console().print(display.table("On dev; the last row is the written model", [*keys, "n-grams"], rows))


@click.command()
@click.argument("model")
@click.argument("out")
def export(model: str, out: str) -> None:
    """Copy a model to a folder, or write it as an ARPA file.

    OUT is an ARPA file if it ends in .arpa, or .arpa.gz for a compressed one. MODEL may be one too.
    """
    from seqloom import api

    api.load(model).save(out)
