"""A tour on real data that needs no download."""

from pathlib import Path

import click

from seqloom.cli.building import show_leaderboard
from seqloom.settings.errors import InputError

_SENTENCE = "Yarın sabah İstanbul'a giden ilk trene bineceğiz."
_PROMPTS = ("If the", "A class", "The value of")


@click.command()
def demo() -> None:
    """Train taggers and language models on real data, and try them.

    Takes two to three minutes on two cores. The taggers learn from the Turkish Web Treebank, and the language models
    from Python's reference text.
    """
    from seqloom import api
    from seqloom.predictors.registry import load
    from seqloom.tasks.reports import display

    treebank = _treebank()
    display.say("Taggers, on Google's Turkish Web Treebank (Apache-2.0)")
    taggers = api.train(treebank, name="demo-turkish", models=["hmm", "maxent", "crf", "bigru-crf"])
    display.say("\nLanguage models, on Python's reference text")
    language_models = api.train(
        _reference_text(), name="demo-python", tokenizer="word", models="laplace,kneser-ney,gru,mix"
    )

    show_leaderboard(taggers)
    (tagged,) = load(next(iter(taggers.models.values())).path).tag([_SENTENCE])
    rows = zip(tagged.tokens, tagged.tags, tagged.confidences, strict=True)
    display.console().print("", display.table(_SENTENCE, ["token", "tag", "probability"], rows))
    show_leaderboard(language_models)
    writer = load(next(iter(language_models.models.values())).path)
    click.echo(f"\nText from {writer.name}:")
    for prompt in _PROMPTS:
        click.echo(f"  {writer.generate(prompt, temperature=0.7, max_tokens=30, seed=0)}")
    click.echo("\nNow try your own data: seqloom train FILE")


def _treebank() -> list[Path]:
    from importlib import metadata

    try:
        files = metadata.files("turkish-treebanks") or []
    except metadata.PackageNotFoundError:
        raise InputError("The demo's data is not installed. In seqloom's folder, run: pip install '.[demo]'") from None
    return sorted(Path(str(file.locate())) for file in files if file.suffix == ".conllu")


def _reference_text() -> Path:
    """The prose of `help()`'s topics, a sentence a line."""
    import re
    from pydoc_data.topics import topics

    from seqloom.tasks.state.home import home_folder

    paragraphs = (" ".join(own.split()) for _, text in sorted(topics.items()) for own in text.split("\n\n"))
    prose = (
        own.replace("*", "")
        for own in paragraphs
        if re.match(r"[A-Z].*[a-z\")][.:]$", own) and not re.search(r"::=|>>>|[=*-]{4}", own)
    )
    sentences = dict.fromkeys(sentence for own in prose for sentence in re.split(r"(?<=[a-z\")]\.) (?=[A-Z])", own))
    path = home_folder("demo") / "python-reference.txt"
    path.write_text("\n".join(sentences) + "\n", "utf-8")
    return path
