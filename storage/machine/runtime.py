"""What a stage may use: memory, threads, a device and a progress display."""

import ctypes
import gc
import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Protocol

import psutil

from hopstream.storage.errors import BudgetError
from hopstream.storage.machine.libraries import MIB, Libraries, still_to_load
from hopstream.storage.machine.speeds import Speeds

# The interpreter with NumPy and hopstream loaded.
INTERPRETER_BYTES = 72 * MIB
# Python objects, thread stacks and the allocator's slack, which no stage counts.
SLACK_BYTES = 24 * MIB
# A plan allows for this much growth, so that a later stage does not refuse a budget that the plan accepted.
DRIFT_BYTES = 8 * MIB
# An allowance for CUDA torch, its context and Triton's compiler. Once they are loaded, they are measured.
GPU_LIBRARY_BYTES = 1536 * MIB
# On the card. An allowance, not a measurement: the context, compiled kernels and the allocator's rounding.
GPU_CONTEXT_BYTES = 768 * MIB
# Below this share of the budget, giving freed memory back would gain little, and it costs a millisecond.
ROOMY_SHARE = 1 / 4
M_ARENA_MAX = -8  # glibc's `mallopt` parameter

_planned_resident = 0
_process = cache(psutil.Process)


class Advance(Protocol):
    def __call__(self, done: int = 0, *, skipped: int = 0) -> None:
        """Count work as `done`, or take it off the total: it was done earlier, or is not needed."""


Progress = Callable[[str, int, str], AbstractContextManager[Advance]]


@contextmanager
def no_progress(title: str, total: int, unit: str) -> Iterator[Advance]:
    yield lambda done=0, skipped=0: None


@dataclass(frozen=True)
class Runtime:
    """`with runtime.progress(title, total, unit) as advance` shows a bar; `advance(n)` moves it on by n."""

    memory: int  # the budget of resident bytes
    threads: int = 1
    device: str = "cpu"
    device_memory: int | None = None
    scheduler: str | None = None
    progress: Progress = no_progress
    memory_limit: float = math.inf  # of the container or batch job, in which the page cache counts too
    speeds: Speeds = field(default_factory=Speeds, compare=False)

    @property
    def may_use_gpu(self) -> bool:
        """`auto` uses the GPU only if the budget is at least twice torch's own memory, which stays loaded."""
        return self.memory >= 2 * GPU_LIBRARY_BYTES if self.device == "auto" else self.device != "cpu"

    def working_memory(
        self, task: str = "this stage", least: int = 0, libraries: Libraries | None = None, advice: str = ""
    ) -> int:
        """Bytes that may still be allocated beside `libraries`. Refuses to give less than `least`."""
        held = held_bytes(resident_bytes(), libraries or {})
        if held + least > ROOMY_SHARE * self.memory:
            held = held_bytes(settled_bytes(), libraries or {})
        if self.memory - held < least:
            raise too_little_memory(task, held + least, self.memory, advice)
        return self.memory - held


def held_bytes(resident: int, libraries: Libraries) -> int:
    """Bytes that a process now of `resident` bytes holds once `libraries` load, before a stage allocates."""
    return SLACK_BYTES + max(INTERPRETER_BYTES + sum(libraries.values()), resident + still_to_load(libraries))


def too_little_memory(task: str, needed: int, budget: int, alternative: str = "") -> BudgetError:
    error = BudgetError(
        f"resources.memory is {show_bytes(budget)}, but {task} needs {show_bytes(needed)}. "
        f"Set resources.memory={enough_mib(needed)}MiB or more. {alternative}".rstrip()
    )
    error.needed = needed
    return error


def enough_mib(needed: float) -> int:
    """`needed` bytes in MiB, rounded up to a multiple of 16."""
    return math.ceil(needed / (16 * MIB)) * 16


def resident_bytes() -> int:
    return _process(os.getpid()).memory_info().rss


def peak_resident_bytes() -> int | None:
    """This process's peak so far; None outside Linux. `getrusage` would include the parent's peak."""
    with suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return None


def planned_resident_bytes() -> int:
    """Resident bytes, rounded up and unchanged by small drifts, so that `plan` and a later `run` agree."""
    global _planned_resident
    if not 0 <= _planned_resident - (resident := settled_bytes()) < 2 * DRIFT_BYTES:
        _planned_resident = math.ceil(resident / DRIFT_BYTES + 0.5) * DRIFT_BYTES
    return _planned_resident


def settled_bytes() -> int:
    """Resident memory, once what has been freed is given back to the system."""
    gc.collect(1)
    with suppress(AttributeError):  # only glibc keeps freed pages, and only it has these calls
        libc = ctypes.CDLL(None)
        # Each new thread would get an arena of its own, whose end `malloc_trim` never gives back.
        libc.mallopt(M_ARENA_MAX, 1)
        libc.malloc_trim(0)
    return resident_bytes()


def show_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.{1 if unit == 'GiB' else 0}f} {unit}"
        count /= 1024
    return f"{count:.2f} TiB"
