"""A child process that ends when its parent does."""

import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

_STOP_SECONDS = 15


class Child:
    """`module` must end when its standard input closes, and may answer on standard output."""

    def __init__(
        self,
        title: str,
        module: str,
        arguments: list[str],
        environment: Mapping[str, str],
        log: Path,
        answers: bool = False,
    ) -> None:
        self.command, self.environment, self.log = [sys.executable, "-P", "-m", module, *arguments], environment, log
        self.title, self.answers = title, answers
        log.write_bytes(b"")
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            # In a session of its own, it outlives Ctrl-C long enough to record how a run ended.
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if self.answers else log,
                stderr=log,
                cwd=self.log.parent,
                env=self.environment,
                start_new_session=True,
            )
        self.started = time.monotonic()

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def stop(self) -> None:
        try:
            self.process.communicate(timeout=_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()


def tethered(
    title: str, module: str, arguments: list[str], environment: Mapping[str, str], log: Path, answers: bool = False
) -> Child:
    """Any module's command line, as such a child."""
    return Child(
        title,
        "seqloom.tasks.servers.tether",
        [sys.executable, "-P", "-m", module, *arguments],
        environment,
        log,
        answers,
    )
