"""How much memory a job may take."""

from typing import Annotated

from pydantic import ByteSize, Field

from seqloom.settings.base import Settings

Memory = Annotated[ByteSize, Field(ge=100_000)] | None


class MemoryLimit(Settings):
    """Of a command that applies a model. Unset, the system pages a large model in and out as it likes."""

    memory: Memory = None


def working_bytes(memory: int | None, reserved: int) -> int:
    """What is left for data. Without a setting, the limit is half of the machine's or the container's memory."""
    if memory is None:
        from contextlib import suppress
        from pathlib import Path

        import psutil

        memory = psutil.virtual_memory().total // 2
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()) // 2)
    return max(memory - reserved, memory // 4)
