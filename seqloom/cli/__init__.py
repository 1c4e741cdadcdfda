"""The command line. Each command imports what it needs when it runs, so `--help` is instant."""

import gc
import os
import signal
import sys
from typing import Any

import click

from seqloom.cli import applying, building, demo, operating, refining
from seqloom.settings.errors import SeqloomError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (SeqloomError, OSError) as error:
            from seqloom.tasks.reports.display import say

            say(f"Error: {error}")
            ctx.exit(getattr(error, "exit_code", 1))
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="seqloom")
def cli() -> None:
    """Turn a corpus into small, fast language models, taggers, segmenters and forecasters.

    Start with `seqloom demo`, or `seqloom train FILE`. State lives in $SEQLOOM_HOME, by default ./.seqloom.
    """


for command in (
    demo.demo,
    building.train,
    building.inspect,
    applying.evaluate,
    applying.tag,
    applying.score,
    applying.generate,
    applying.forecast,
    refining.filter,
    refining.mix,
    refining.export,
    operating.up,
    operating.promote,
    operating.clean,
):
    cli.add_command(command)


def main() -> None:
    from seqloom.tasks.state.home import home_path

    if not os.environ.get("PREFECT_API_URL"):
        os.environ["PREFECT_HOME"] = str(home_path() / "prefect")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # lets a run record that it was stopped
    gc.set_threshold(200_000, 20, 100)  # imports and results make many objects, and hardly any garbage
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        cli()
    finally:
        if "torch" not in sys.modules:  # whose extensions would report what is left as leaks
            gc.freeze()  # spares the exit a last search for garbage
