"""Trains one network in several processes of this machine. Each runs the same `learn`, and the first one reports."""

import json
import os
import pickle
import socket
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from seqloom.models.progress import Progress, silent
from seqloom.predictors import registry
from seqloom.predictors.base import Job, Predictor
from seqloom.settings import errors
from seqloom.settings.base import Settings
from seqloom.tasks.servers.addresses import HOST
from seqloom.tasks.servers.children import tethered


def learn_together(kind: type[Predictor[Any]], job: Job[Any], settings: Settings, processes: int) -> Predictor[Any]:
    assert job.scratch and job.checkpoint
    order = job.scratch / "job.pickle"  # read only by the processes started here
    order.write_bytes(pickle.dumps((Path.cwd(), kind, replace(job, report=silent), settings)))
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [
        f"--nproc-per-node={processes}",
        f"--master-addr={HOST}",
        f"--master-port={port}",
        "-m",
        __name__,
        str(order),
    ]
    own = {"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // processes, 1))}
    own |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    team = tethered(
        "torchrun",
        "torch.distributed.run",
        arguments,
        own | dict(os.environ),
        job.scratch / "torchrun.log",
        answers=True,
    )
    try:
        for line in team.process.stdout or ():
            message = json.loads(line) if line.startswith(b"{") else {}
            if "done" in message:
                job.report(Progress(**message))
            elif "error" in message:
                raise getattr(errors, message["kind"])(message["error"])
            elif "earlier_seconds" in message:
                job.checkpoint.earlier_seconds = message["earlier_seconds"]
                model: Predictor[Any] = registry.load(job.scratch / "model")
                return model
    finally:
        team.stop()
    last = [line for line in team.log.read_text(errors="replace").splitlines() if "Error" in line][:1]
    raise errors.SeqloomError(f"A training process has died. {''.join(last)}")


def _tell(**message: Any) -> None:
    print(json.dumps(message), flush=True)


def _learn(order: Path) -> None:
    folder, kind, job, settings = pickle.loads(order.read_bytes())
    os.chdir(folder)
    is_first, scratch = os.environ["RANK"] == "0", job.scratch / os.environ["RANK"]
    scratch.mkdir()
    try:
        model = kind.learn(
            replace(job, scratch=scratch, report=(lambda step: _tell(**asdict(step))) if is_first else silent), settings
        )
    except errors.SeqloomError as error:
        _tell(error=str(error), kind="InputError" if isinstance(error, errors.InputError) else "SeqloomError")
        raise
    if is_first:
        model.save(job.scratch / "model")
        _tell(earlier_seconds=job.checkpoint.earlier_seconds)


if __name__ == "__main__":
    _learn(Path(sys.argv[1]))
