import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress

import psutil
import pytest


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


class Process:
    """A real command, with its output gathered as it comes."""

    def __init__(self, arguments, environment, folder):
        self.process = psutil.Popen(
            [*map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=environment,
            cwd=folder,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.out, self.err, self.family = [], [], {self.process}
        self.readers = [
            threading.Thread(target=lambda stream=stream, lines=lines: [*map(lines.append, stream)])
            for stream, lines in ((self.process.stdout, self.out), (self.process.stderr, self.err))
        ]
        for reader in self.readers:
            reader.start()

    @property
    def said(self):
        return "".join(self.out + self.err)

    def until(self, condition):
        """Waits for a text in its output, or for a function to hold."""

        def holds():
            has_ended = not any(reader.is_alive() for reader in self.readers)
            found = condition in self.said if isinstance(condition, str) else condition()
            assert found or not has_ended, self.said
            return found

        found = wait_for(holds)
        with suppress(psutil.NoSuchProcess):
            self.family |= set(self.process.children(recursive=True))
        return found

    def end(self, number=None):
        """Its exit code, once it and all its children are gone."""
        if number:
            self.until(lambda: True)
            self.process.send_signal(number)
        code = self.process.wait(30 if number else 300)
        wait_for(lambda: not self.survivors(), 30)
        for reader in self.readers:
            reader.join()
        return code

    def survivors(self):
        alive = []
        for own in self.family:
            with suppress(psutil.NoSuchProcess):
                alive += [own] * (own.is_running() and own.status() != psutil.STATUS_ZOMBIE)
        return alive

    def result(self):
        assert self.end() == 0 and len(self.out) == 1, self.said
        return json.loads("".join(self.out))


class Site:
    """A folder with a home of its own, and the processes started in it."""

    wait_for = staticmethod(wait_for)

    def __init__(self, folder):
        self.folder, self.home, self.started = folder, folder / ".seqloom", []
        self.environment = {
            name: value for name, value in os.environ.items() if name not in ("SEQLOOM_HOME", "PREFECT_HOME")
        }
        self.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120

    def python(self, *arguments, **environment):
        return self.start(sys.executable, "-P", *arguments, **environment)

    def start(self, *arguments, **environment):
        self.started.append(Process(arguments, self.environment | environment, self.folder))
        return self.started[-1]

    def seqloom(self, *arguments, **environment):
        return self.python("-m", "seqloom", *arguments, **environment)

    def query(self, server, sql, *values):
        with closing(sqlite3.connect(self.home / server / f"{server}.db", timeout=30)) as database:
            return [row if len(row) > 1 else row[0] for row in database.execute(sql, values)]

    def states(self):
        """Of the flow runs that have started, and of MLflow's parent runs, oldest first."""
        flows = "select state_type from flow_run where start_time is not null order by start_time"
        parents = (
            "select status from runs where run_uuid not in (select run_uuid from tags where key = 'mlflow.parentRunId')"
        )
        return self.query("prefect", flows), self.query("mlflow", f"{parents} order by start_time")

    def unfinished(self):
        tasks = self.query("prefect", "select name from task_run where state_type in ('PENDING', 'RUNNING')")
        return tasks + self.query("mlflow", "select name from runs where status = 'RUNNING'")

    @staticmethod
    def free_ports(count):
        with ExitStack() as stack:
            return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]

    def free_port(self):
        return self.free_ports(1)[0]

    def close(self):
        for process in self.started:
            with suppress(psutil.NoSuchProcess):
                process.family |= set(process.process.children(recursive=True))
            for own in process.survivors():
                with suppress(psutil.NoSuchProcess):
                    own.kill()


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as made:
        yield made


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("site"))) as made:
        yield made
