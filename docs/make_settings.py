"""Writes settings.md from the settings' own descriptions."""

from pathlib import Path
from typing import Literal, get_args, get_origin

from seqloom.settings.base import Settings
from seqloom.settings.config import Config

INTRODUCTION = """# Settings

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


def describe(field):
    literal = next((own for own in (field.annotation, *get_args(field.annotation)) if get_origin(own) is Literal), None)
    choices = f" One of {', '.join(get_args(literal))}." if literal else ""
    value = str(field.default).lower() if isinstance(field.default, bool) else field.default
    return (
        f"| {'' if value in (None, [], {}) else f'`{value}`'} | {field.description.replace('|', '&#124;')}{choices} |"
    )


def page():
    sections = {}
    for key, field in Config.all_fields():
        if not isinstance(field.default, Settings):
            group, _, name = key.rpartition(".")
            title = GROUPS.get(group, f"`{group}`" if group else "The run")
            sections.setdefault(title, {}).setdefault((name, describe(field)), []).append(group)
    text = INTRODUCTION
    for title, rows in sections.items():
        text += f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n"
        for (name, rest), groups in rows.items():
            only = f" ({', '.join(groups)})" if len(groups) < max(map(len, rows.values())) else ""
            text += f"| `{name}`{only} {rest}\n"
    return text


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), "utf-8")
