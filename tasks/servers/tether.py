"""Runs a command until standard input closes, then ends it and all it has started.

The parent holds the other end of that pipe, so nothing outlives it, even after SIGKILL.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

_GRACE_SECONDS = 6


def _end(members: set[psutil.Process]) -> None:
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for member in members:
            with suppress(psutil.NoSuchProcess):
                end(member)
        members = set(psutil.wait_procs(members, _GRACE_SECONDS)[1])


def _run(command: list[str]) -> int:
    closed, family = threading.Event(), set[psutil.Process]()

    def wait_for_parent() -> None:
        os.read(0, 1)
        closed.set()

    threading.Thread(target=wait_for_parent, daemon=True).start()
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    while True:
        is_over = closed.wait(1) or process.poll() is not None
        family = {*filter(psutil.Process.is_running, family), *psutil.Process().children(recursive=True)}
        if is_over:
            break
    # Runs first, so that each can still tell its worker and the server that it was stopped.
    _end({member for member in family if member.pid != process.pid})
    _end(set(psutil.Process().children(recursive=True)))
    return process.returncode or 0


if __name__ == "__main__":
    os._exit(_run(sys.argv[1:]))
