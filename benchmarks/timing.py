"""What the benchmarks share. Both sides of a ratio are measured in one run, turn about."""

import argparse
import lzma
import multiprocessing
import os
import platform
import re
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path


def best_of(rounds, *works):
    """The least seconds that each takes, after one round to warm up."""
    seconds = [[] for _ in works]
    for _ in range(rounds + 1):
        for own, work in zip(seconds, works, strict=True):
            started = time.perf_counter()
            work()
            own.append(time.perf_counter() - started)
    return [min(own[1:]) for own in seconds]


def _measured(work, arguments):
    started = time.perf_counter()
    result = work(*arguments)
    seconds = time.perf_counter() - started
    return result, seconds, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def in_new_process(work, *arguments):
    """The result, the seconds with the imports that `work` makes, and the peak memory in MB (Linux)."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, work, arguments).result()


def watched(*words, **options):
    """Standard output, seconds, and the peak resident MB of the command with all its child processes."""
    import psutil

    def sample():
        while not ended.wait(0.1):
            with suppress(psutil.Error):
                family = [root := psutil.Process(process.pid), *root.children(recursive=True)]
                peaks.append(sum(own.memory_info().rss for own in family))

    started, peaks, ended = time.perf_counter(), [0], threading.Event()
    process = subprocess.Popen([*map(str, words)], **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options})
    threading.Thread(target=sample).start()
    out, errors = process.communicate()
    ended.set()
    assert process.returncode == 0, (words, errors[-2000:])
    return out, time.perf_counter() - started, max(peaks) / 1e6


def row(work, ours, peer, theirs, note=""):
    print(f"| {work} | {ours:.3g} s | {peer}: {theirs:.3g} s | {theirs / ours:.1f}x | {note} |", flush=True)


class Data:
    """Corpora stored as NAME/FILE.xz, unpacked into a scratch folder so that no side pays for that."""

    def __init__(self, folder, scratch):
        self.folder, self.scratch = folder, scratch

    def __call__(self, name):
        path = self.scratch / name.replace("/", "-")
        if not path.exists():
            path.write_bytes(lzma.decompress((self.folder / f"{name}.xz").read_bytes()))
        return path


def main(description, parts, header="| Work | seqloom | Peer | Ratio | Notes |\n|---|---|---|---|---|"):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder of corpora, as NAME/FILE.xz")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print(header)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        data = Data(arguments.data, Path(scratch))
        for name in arguments.parts or parts:
            parts[name](data)
