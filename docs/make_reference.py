"""Writes settings.md from the settings' own descriptions, and commands.md from the commands' own help."""

import inspect
from collections import Counter
from pathlib import Path
from textwrap import dedent
from typing import Literal, get_args, get_origin

import click

from seqloom.cli import cli, options
from seqloom.settings.base import Settings
from seqloom.settings.config import Config

SETTINGS = """# Settings

Options, `--set KEY=VALUE`, a `--config` file's keys, the keywords of `seqloom.train` and the flow's parameters are the
same settings. `--set` wins over options, and options over the file. Paths in a file are relative to it. Write a list as
`a,b` or `[a, b]`; a list of paths needs the brackets.

```yaml
source: corpus/
models: [kneser-ney, gru]
gru:
  epochs: 3 # the same as --set gru.epochs=3
```
"""
GROUPS = dict.fromkeys(("maxent", "crf"), "`maxent` and `crf`") | dict.fromkeys(
    ("window", "rnn", "gru"), "`window`, `rnn` and `gru`"
)
COMMANDS = """# Commands

`SOURCE` is a [file, folder, glob, URL or named dataset](data.md#sources). `MODEL` is a model's folder, an ARPA file,
or a registered model: `NAME@champion` or `NAME/3`. `seqloom COMMAND --help` prints a command's part of this page.

Results go to standard output, and progress to standard error. Bad input exits 2 with one message, and from Python
raises `seqloom.InputError`.
"""
FUNCTIONS = {
    "train": "seqloom.train(source, **settings)",
    "inspect": "seqloom.inspect(source, **settings)",
    "evaluate": "seqloom.evaluate(model, source)",
    "tag": "seqloom.load(model).tag(inputs)",
    "score": "seqloom.load(model).score(lines)",
    "generate": "seqloom.load(model).generate(prompt)",
    "forecast": "seqloom.load(model).forecast(history, steps)",
    "filter": "seqloom.filter(model, source, out)",
    "mix": "seqloom.mix(models, out, dev=source)",
    "export": "seqloom.load(model).save(out)",
    "up": "seqloom.up(*configs)",
    "promote": "seqloom.promote(name, version)",
    "clean": "seqloom.clean(keep)",
}


def cell(text):
    return text.replace("|", "\\|")


def table(header, rows):
    lines = [f"| {' | '.join(map(cell, row))} |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def describe(field):
    literal = next((own for own in (field.annotation, *get_args(field.annotation)) if get_origin(own) is Literal), None)
    choices = f" One of {', '.join(get_args(literal))}." if literal else ""
    value = str(field.default).lower() if isinstance(field.default, bool) else field.default
    return (
        f"| {'' if value in (None, [], {}) else f'`{value}`'} | {field.description.replace('|', '&#124;')}{choices} |"
    )


def settings_page():
    sections = {}
    for key, field in Config.all_fields():
        if not isinstance(field.default, Settings):
            group, _, name = key.rpartition(".")
            title = GROUPS.get(group, f"`{group}`" if group else "The run")
            sections.setdefault(title, {}).setdefault((name, describe(field)), []).append(group)
    text = SETTINGS
    for title, rows in sections.items():
        text += f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n"
        for (name, rest), groups in rows.items():
            only = f" ({', '.join(groups)})" if len(groups) < max(map(len, rows.values())) else ""
            text += f"| `{name}`{only} {rest}\n"
    return text


def option_rows(command):
    context = click.Context(command)
    records = (own.get_help_record(context) for own in command.params if isinstance(own, click.Option))
    return [(f"`{usage}`", " ".join(meaning.split())) for usage, meaning in filter(None, records)]


def paragraph(text):
    """Click does not wrap a paragraph that opens with a backspace. Those are examples."""
    mark, _, example = text.partition("\n")
    return f"```\n{dedent(example)}\n```" if mark == "\b" else text


def command_section(name, command, reading, shared):
    context, rows = click.Context(command), option_rows(command)
    usage = " ".join(["seqloom", name, *(piece for own in command.params for piece in own.get_usage_pieces(context))])
    parts = [f"## {name}", f"`{usage}`", *map(paragraph, inspect.cleandoc(command.help).split("\n\n"))]
    if own := [row for row in rows if row not in reading + shared]:
        parts.append(table(("Option", "Meaning"), own).rstrip())
    others = [usage.split()[0].rstrip("`") + "`" for usage, meaning in rows if (usage, meaning) in shared]
    if others := others + ["all for reading"] * (reading[0] in rows):
        parts.append(f"[Shared options](#shared-options): {', '.join(others)}.")
    return "\n\n".join(parts) + "\n"


def commands_page():
    reading = option_rows(click.command()(options.reading()(lambda: None)))
    uses = Counter(row for command in cli.commands.values() for row in option_rows(command))
    shared = [row for row, count in uses.items() if count > 1 and row not in reading]
    functions = [(f"[`{name}`](#{name})", f"`{call}`") for name, call in FUNCTIONS.items()]
    return "\n".join(
        [
            COMMANDS,
            table(("Command", "In Python"), functions),
            *(command_section(name, command, reading, shared) for name, command in cli.commands.items()),
            "## Shared options\n",
            table(("Option", "Meaning"), shared),
            "These are for [reading a corpus](data.md#sources). What is not given is picked from the data.\n",
            table(("Option", "Meaning"), reading),
        ]
    )


PAGES = {"settings.md": settings_page, "commands.md": commands_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), "utf-8")
