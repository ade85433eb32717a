"""What a stage may use: memory, threads, a device and a progress display."""

import ctypes
import gc
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from hopstream.storage.errors import BudgetError

MIB = 1 << 20
# The interpreter with NumPy and Numba loaded, while a kernel compiles.
STARTUP_BYTES = 232 * MIB
# Python objects, thread stacks and the allocator's slack, which no stage counts.
SLACK_BYTES = 24 * MIB

Advance = Callable[[int], None]
Progress = Callable[[str, int, str], AbstractContextManager[Advance]]


@contextmanager
def no_progress(title: str, total: int, unit: str) -> Iterator[Advance]:
    yield lambda done: None


@dataclass(frozen=True)
class Runtime:
    """`with runtime.progress(title, total, unit) as advance` shows a bar; `advance(n)` moves it on by n."""

    memory: int
    threads: int = 1
    device: str = "cpu"
    device_memory: int | None = None
    scheduler: str | None = None
    progress: Progress = no_progress

    def working_memory(self, task: str = "this step", least: int = 0) -> int:
        """Bytes that may still be allocated. Refuses a budget that leaves less than `least`."""
        release_freed_memory()
        held = max(STARTUP_BYTES, resident_bytes()) + SLACK_BYTES
        if self.memory - held < least:
            raise too_little_memory(task, held + least, self.memory)
        return self.memory - held


def too_little_memory(task: str, needed: int, budget: int) -> BudgetError:
    error = BudgetError(
        f"resources.memory is {show_bytes(budget)}, but {task} needs {show_bytes(needed)}. "
        f"Set resources.memory={enough_mib(needed)}MiB or more."
    )
    error.needed = needed
    return error


def enough_mib(needed: float) -> int:
    return math.ceil(needed / (16 * MIB)) * 16


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def peak_resident_bytes() -> int | None:
    """This process's high-water mark, where the system keeps one that a child does not inherit."""
    with suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return None


def release_freed_memory() -> None:
    gc.collect(1)
    with suppress(AttributeError):  # only glibc keeps freed pages, and only it has the call
        ctypes.CDLL(None).malloc_trim(0)


def show_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.{1 if unit == 'GiB' else 0}f} {unit}"
        count /= 1024
    return f"{count:.2f} TiB"
