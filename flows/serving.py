"""`seqloom up`: both web UIs, a worker, and the configs' schedules."""

import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import httpx

from seqloom.settings.batch import BatchConfig
from seqloom.settings.config import Config
from seqloom.settings.errors import InputError
from seqloom.settings.loading import load_job
from seqloom.tasks.reports import display
from seqloom.tasks.servers import addresses, deployments, services
from seqloom.tasks.servers.deployments import Deployment
from seqloom.tasks.state.home import home_path
from seqloom.tasks.state.store import digest_of

_WATCH_SECONDS = 2


def serve(files: Sequence[Path], prefect_port: int | None = None, mlflow_port: int | None = None) -> None:
    """Runs until it is interrupted."""
    configs = _read(files)
    with services.servers(prefect_port, mlflow_port) as running:
        from prefect.settings import get_current_settings

        from seqloom.flows.applying import apply
        from seqloom.flows.training import train
        from seqloom.tasks.orchestration import connected

        jobs = [Deployment(name, train if isinstance(own, Config) else apply, own) for name, own in configs.items()]
        # On a shared server, each home needs a pool of its own: a worker can run only its own machine's paths.
        pool = "seqloom" if running.prefect else f"seqloom-{digest_of([socket.gethostname(), str(home_path())])[:8]}"
        with connected(running.prefect):
            _settle(quietly=True)
            spare = [Deployment("any-folder", apply, None)] if running.prefect and "any-folder" not in configs else []
            behind = deployments.register(pool, jobs + spare)
            try:
                with running.worker(pool):
                    mlflow = running.mlflow.address if running.mlflow else addresses.mlflow_ui()
                    secret = f" (its password is in {services.secret_file()})" if running.prefect else ""
                    print(f"Prefect: {get_current_settings().ui_url}{secret}")
                    print(f"MLflow:  {mlflow or 'at MLFLOW_TRACKING_URI'}", flush=True)
                    for name, config in configs.items():
                        when = (
                            "{cron}, {timezone}".format_map(vars(config.schedule))
                            if config.schedule.cron
                            else "from the UI"
                        )
                        display.say(f"{name}: runs {when}." + " It missed a run, and runs now." * (name in behind))
                    while True:
                        time.sleep(_WATCH_SECONDS)
                        running.revive()
                        _settle()
            finally:
                _settle()


def _settle(quietly: bool = False) -> None:
    from seqloom.tasks.state.recovery import settle_ended

    with suppress(httpx.HTTPError, OSError):  # the next round tries again
        for record in settle_ended(with_tracking=not os.environ.get("MLFLOW_TRACKING_URI") or quietly):
            if not quietly:
                display.say(f"{record.title}: {record.outcome}. {record.summary}".strip())


def _read(files: Sequence[Path]) -> dict[str, Config | BatchConfig]:
    """By each file's name. A model without a name takes its source's, so that it is registered."""
    from seqloom.tasks.plan import name_of

    configs: dict[str, Config | BatchConfig] = {}
    for file in files:
        if file.stem in configs:
            raise InputError.at(file, None, "another config has this name, which names the deployment. Rename one.")
        config = load_job(file.expanduser().absolute())
        if not config.source:
            raise InputError.at(file, None, "there is nothing to train on. Add 'source:'.")
        deployments.cron_of(config.schedule)
        configs[file.stem] = config.but(name=name_of(config)) if isinstance(config, Config) else config
    return configs
