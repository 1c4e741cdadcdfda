"""Commands that keep models current."""

import json
from contextlib import suppress

import click

from seqloom.cli import options

_PORT = click.IntRange(1, 65535)


@click.command()
@click.argument("config", nargs=-1)
@click.option("--prefect-port", type=_PORT, metavar="N", help="Default: the last one used, at first 4200.")
@click.option("--mlflow-port", type=_PORT, metavar="N", help="Default: the last one used, at first 5000.")
def up(config: tuple[str, ...], prefect_port: int | None, mlflow_port: int | None) -> None:
    """Start both web UIs and a worker, and run each CONFIG on its schedule.

    Both servers listen on this machine only. Ctrl-C stops everything.

    \b
      name: pos
      source: corpus/
      schedule: {cron: "0 3 * * *", timezone: Europe/Oslo}
    """
    from seqloom import api

    with suppress(KeyboardInterrupt, SystemExit):  # Ctrl-C and SIGTERM are how it is meant to end
        api.up(*config, prefect_port=prefect_port, mlflow_port=mlflow_port)


@click.command()
@click.argument("name")
@click.argument("version", type=click.IntRange(1))
def promote(name: str, version: int) -> None:
    """Make a version the champion. This is also how to roll back."""
    from seqloom import api

    found = api.promote(name, version)
    before = f", after {name}/{found['previous']}" * (found["previous"] not in (None, version))
    click.echo(f"{name}/{version} is champion{before}.")


@click.command()
@click.option("--keep", type=click.IntRange(1), metavar="N", help="Default: each name's own keep setting, or 10.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@options.as_json()
def clean(keep: int | None, dry_run: bool, as_json: bool) -> None:
    """Free what no kept run or model needs.

    Of each name, the last N finished runs keep their models and reports, and the last of each config all that the next
    run can reuse. Versions with an alias, N earlier champions and live runs are kept too. MLflow keeps all scores.
    """
    from seqloom import api

    freed = api.clean(keep, dry_run=dry_run)
    what = f"old runs: {freed['runs']:,}; versions: {len(freed['versions']):,}; artifacts: {freed['artifacts']:,}"
    click.echo(
        json.dumps(freed)
        if as_json
        else f"{'Would free' if dry_run else 'Freed'} {freed['bytes'] / 1e6:,.1f} MB ({what})."
    )
